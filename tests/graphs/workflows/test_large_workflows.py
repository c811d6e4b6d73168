"""Costs that grow in line with the work, and the limits on what a workflow is given."""

import asyncio
import threading

import pytest
from support import call, store_of

from jitney import Agent, Hook, ScriptedModel, UsageError, workflow
from jitney.graphs.values import fingerprints
from jitney.memory_store.codec import unpack


def stored_files(runtime, run):
    rows = store_of(runtime).db.query("SELECT data FROM files WHERE run = ?", run.id)
    return [unpack(row["data"], run.id, "a file") for row in rows]


def checking(agent, count=5):
    @workflow
    async def check(ctx):
        briefs = {f"n{n}": "Check." for n in range(count)}
        found = await ctx.map("check", agent, briefs, inputs={"policy": "No refunds."})
        return [each.text for each in found.values()]

    return check


READ = call("read", path="/notes/inputs/1-policy.txt")


def test_the_inputs_of_a_map_are_stored_once_and_each_agent_edits_its_own(runtime):
    edit = call("edit", path="/notes/inputs/1-policy.txt", old="No", new="All")
    script = [READ, lambda request: request.results[0]]
    agent = Agent(model=ScriptedModel({"check/n0": [READ, edit, *script], "*": script}))
    run = runtime.run(checking(agent), max_parallel=1)
    assert ["All refunds." in text for text in run.answer] == [True] + [False] * 4
    assert all("No refunds." in text for text in run.answer[1:])
    assert stored_files(runtime, run).count("No refunds.") == 1


def test_what_a_hook_takes_out_of_shared_inputs_is_not_kept(runtime):
    class Censor(Hook):
        def on_input(self, text, context):
            return text.replace("refunds", "[x]")

    agent = Agent(model=ScriptedModel([READ, "Read."]), hooks=[Censor()])
    files = stored_files(runtime, runtime.run(checking(agent)))
    assert (files.count("No refunds."), files.count("No [x].")) == (0, 1)


def test_the_inputs_of_a_map_are_looked_through_once_a_pass(runtime, monkeypatch):
    seen = []
    canonical = fingerprints._canonical
    monkeypatch.setattr(fingerprints, "_canonical", lambda v: seen.append(v) or canonical(v))
    assert runtime.run(checking(Agent(model=ScriptedModel(["Fine."])))).status == "done"
    assert seen.count("No refunds.") == 1


def test_a_map_past_its_limit_is_refused_with_no_agent_stored(runtime):
    run = runtime.run(checking(Agent(model=ScriptedModel(["Fine."])), 100_001))
    assert "'check' has 100,001 briefs, and a map takes up to 100,000" in run.reason
    assert not run._record.agents.all()


def test_a_delegate_past_its_limit_is_refused_before_its_tasks_are_checked(runtime):
    model = ScriptedModel([call("delegate", tasks=[0] * 100_001), lambda r: r.results[0]])
    assert "up to 100,000 tasks" in runtime.run(Agent(model=model), "Go.").answer


def test_a_decision_reads_no_other_approval(runtime, monkeypatch):
    @workflow
    async def payments(ctx):
        await asyncio.gather(*(ctx.approve(f"pay-{n}", "Pay?") for n in range(50)))

    run = runtime.run(payments)
    last = run.approvals[-1].id
    db = store_of(runtime).db
    query = db.query
    rows = []
    monkeypatch.setattr(db, "query", lambda *words: rows.extend(found := query(*words)) or found)
    run.approve("pay-7").approve(last)
    assert sum("request" in row for row in rows) == 2


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@workflow
async def intake(ctx):
    return [len(await ctx.approve("edit", "Well?")), len(await ctx.receive("text"))]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: "x" * 10_000_001, "up to 10 MB"),
        (lambda: ["文" * 1_000_000] * 4, "up to 10 MB"),
        (lambda: [[[0] * 10_000] * 10_000] * 10_000, "up to 10 MB"),
        (lambda: nested(10_000), "up to 200 deep"),
        (object, "must be JSON"),
    ],
)
def test_a_value_from_outside_that_is_past_a_limit_is_refused(runtime, make, says):
    run = runtime.run(intake)
    value = make()
    with pytest.raises(UsageError, match=says):
        run.approve("edit", edit=value)
    with pytest.raises(UsageError, match=says):
        run.signal("text", value)
    with pytest.raises(UsageError, match=says):
        run.reply("edit", value)
    assert run.status == "waiting"


def test_values_within_the_limits_arrive_in_any_script(runtime):
    run = runtime.run(intake).approve("edit", edit=nested(200)).signal("text", "文" * 3_000_000)
    assert run.wait().answer == [1, 3_000_000]


def test_a_step_that_found_no_thread_runs_when_the_run_is_resumed(runtime):
    async def run_short():
        threading.stack_size(2**50)

    @workflow
    async def job(ctx):
        await ctx.step("short", run_short)
        try:
            return await ctx.step("count", lambda: 7)
        finally:
            threading.stack_size(0)

    try:
        assert runtime.run(job, id="job", deadline=20).status == "stopped"
    finally:
        threading.stack_size(0)
    assert runtime.run(job, id="job", deadline=10).answer == 7
