"""Child runs: their answers, caps, approvals and ends, on a folder and on PostgreSQL."""

import asyncio
import threading
from datetime import date
from pathlib import Path

import pytest
from postgres_server import shared
from pydantic import BaseModel
from support import call, eventually, own_cache, reply, store_of

from jitney import (
    Agent,
    JitneyError,
    Model,
    Price,
    Runtime,
    ScriptedModel,
    UsageError,
    workflow,
)
from jitney.graphs.model_calls.caps import caps_to_go_on
from jitney.graphs.workflows import passes
from jitney.memory_store.family import MAX_DEPTH


@pytest.fixture(params=["folder", "postgres"])
def either(request, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    store = tmp_path / "store" if request.param == "folder" else shared().clean_database()
    with Runtime(store) as runtime:
        yield runtime


def a_dollar_a_call():
    """Each call reserves two dollars, and costs one."""

    async def answer(_):
        await asyncio.sleep(0.01)
        return reply("Done.", output=500)

    model = ScriptedModel(answer)
    return Agent(model=Model(model, price=Price(0, 2000), max_output=1000)), model


def statuses(run):
    return [child.status for child in run.children]


@workflow
async def double(ctx, number: int) -> int:
    return 2 * number


@workflow
async def asks(ctx):
    return await ctx.approve("publish", "Publish?")


@workflow
async def nests(ctx, levels: int, inner: str = "double"):
    if levels:
        return await ctx.child("in", nests, levels - 1, inner)
    return await (ctx.child("in", asks) if inner == "asks" else ctx.child("in", double, 21))


class Label(BaseModel):
    day: date


def test_answers_have_their_types_and_are_not_bought_again(runtime):
    model = ScriptedModel(['{"day": "2030-01-02"}'])

    @workflow
    async def days(ctx) -> dict[int, date]:
        return {1: date(2030, 1, 1)}

    @workflow
    async def parent(ctx):
        label = await ctx.child("label", Agent(model=model, output=Label), "Label it.")
        by_number = await ctx.child("My Days/1", days)
        await ctx.receive("go")
        return label == Label(day=date(2030, 1, 2)) and by_number == {1: date(2030, 1, 1)}

    run = runtime.run(parent, id="p")
    assert run.signal("go").wait().answer is True
    assert len(model.requests) == 1
    assert run.children[0].id == "p~label"
    assert run.children[1].id.startswith("p~my-days-1.")
    assert runtime.get("p~label").answer == {"day": "2030-01-02"}


def test_the_parents_cap_holds_for_all_below_it_and_raising_it_resumes_them(either):
    agent, model = a_dollar_a_call()

    @workflow
    async def middle(ctx):
        return await asyncio.gather(*(ctx.child(f"a{n}", agent, "Go.") for n in range(4)))

    @workflow
    async def parent(ctx):
        await ctx.run("own", agent, "Go.")
        return await asyncio.gather(*(ctx.child(f"m{n}", middle) for n in range(3)))

    run = either.run(parent, id="p", max_cost=5, tenant="acme")
    assert (run.status, run.cost, len(model.requests)) == ("stopped", 4, 4)
    assert "Run p, with its children, has used $4.00 of its $5.00" in run.reason
    assert caps_to_go_on(store_of(either).record("p")) == {"max_cost": 12}
    assert run.resume(max_cost=20).wait().answer == [["Done."] * 4] * 3
    assert run.cost == len(model.requests) == either.spent("acme") == 13
    assert run.cost_by_agent == {"own": 1, "p~m0": 4, "p~m1": 4, "p~m2": 4}
    assert run.usage["output"] == 13 * 500
    assert {child.tenant for child in run.children} == {"acme"}


def test_a_childs_own_cap_and_the_tenants_budget_stop_the_parent(runtime):
    agent, _ = a_dollar_a_call()

    @workflow
    async def parent(ctx):
        return await ctx.child("a", agent, "Go.", max_cost=1)

    run = runtime.run(parent, id="p", tenant="acme")
    assert run.status == "stopped" and "p~a is stopped" in run.reason and "$1.00" in run.reason
    runtime.set_budget("acme", 1)
    run.children[0].resume(max_cost=1000)
    assert run.wait().status == "stopped" and "budget" in run.reason
    assert store_of(runtime).get("p~a").max_cost == 10
    runtime.set_budget("acme", None)
    assert run.resume().wait().answer == "Done."


def test_the_children_together_keep_to_max_parallel(runtime):
    live = []
    most = []

    async def answer(_):
        live.append(1)
        most.append(len(live))
        await asyncio.sleep(0.05)
        live.pop()
        return "Done."

    @workflow
    async def fans_out(ctx):
        await ctx.map("m", Agent(model=ScriptedModel(answer)), {"a": "Go.", "b": "Go."})

    @workflow
    async def parent(ctx):
        await asyncio.gather(*(ctx.child(f"c{n}", fans_out) for n in range(3)))

    assert runtime.run(parent, max_parallel=2).status == "done"
    assert (len(most), max(most)) == (6, 2)


def test_approvals_are_shown_and_decided_on_an_ancestor(either):
    @workflow
    async def parent(ctx):
        return await asyncio.gather(ctx.child("a", asks), ctx.child("b", nests, 0, "asks"))

    run = either.run(parent, id="p")
    assert run.status == "waiting" and "approval" in run.reason
    first, second = run.approvals
    assert (first.run_id, second.run_id) == ("p~a", "p~b~in")
    with pytest.raises(UsageError, match="2 child runs"):
        run.approve("publish")
    assert run.approve(second.id, edit="B").wait().status == "waiting"
    assert run.approve("publish", edit="A").wait().answer == ["A", "B"]


def test_an_approval_of_another_family_cannot_be_decided(runtime):
    ours, theirs = (runtime.run(nests, 0, "asks", id=id) for id in ("p", "p2"))
    with pytest.raises(UsageError, match="not waiting"):
        ours.approve(theirs.approvals[0].id)
    assert len(ours.approvals) == len(theirs.approvals) == 1


def test_a_cancel_reaches_all_below_and_a_resume_brings_them_back(either):
    began = threading.Event()
    may_end = threading.Event()

    async def hold():
        began.set()
        while not may_end.is_set():
            await asyncio.sleep(0.02)
        return "held"

    @workflow
    async def holds(ctx):
        return await ctx.step("hold", hold)

    @workflow
    async def parent(ctx):
        return await asyncio.gather(ctx.child("a", holds), ctx.child("b", nests, 0, "asks"))

    running = threading.Thread(target=lambda: either.run(parent, id="p"))
    running.start()
    assert began.wait(30)
    run = either.get("p")
    eventually(lambda: run.approvals)
    run.cancel()
    running.join()
    assert {each.status for each in either.runs()} == {"cancelled"}
    assert not run.approvals
    may_end.set()
    run = either.run(parent, id="p")
    assert run.approve("publish", edit="yes").wait().answer == ["held", "yes"]


def test_the_deadline_holds_for_a_child_that_has_the_only_slot(runtime):
    naps = [600, 0]

    @workflow
    async def slow(ctx):
        await ctx.step("long", nap)

    async def nap():
        await asyncio.sleep(naps.pop(0))

    @workflow
    async def parent(ctx):
        await ctx.child("a", slow, deadline=3600)

    runtime.run(double, 1)  # so that no import uses up the time
    run = runtime.submit(parent, deadline=1.5)
    runtime.work(concurrency=1, until_idle=True)
    assert [run.status, *statuses(run)] == ["stopped", "stopped"] and "deadline" in run.reason
    run.resume(deadline=7200)
    runtime.work(concurrency=1, until_idle=True)
    assert run.status == "done"
    parents, childs = (store_of(runtime).get(each.id).deadline for each in [run, *run.children])
    assert childs < parents - 3000


def test_a_timeout_cancels_a_child_unless_it_had_ended_in_time(runtime, skip):
    @workflow
    async def parent(ctx):
        try:
            async with ctx.timeout("patience", 3600):
                return await ctx.child("a", asks)
        except TimeoutError:
            return "too late"

    late, early = (runtime.run(parent, id=id) for id in ("late", "early"))
    record = store_of(runtime).record("early~a")
    record.status.settle("done", answer="in time")
    skip(hours=2)
    assert (late.wait().answer, statuses(late)) == ("too late", ["cancelled"])
    assert early.wait().answer == "in time"


def test_a_failed_child_raises_and_goes_on_when_the_parent_does(runtime):
    done = []
    is_down = [True]

    def flaky():
        if is_down[0]:
            raise ValueError("it is down")

    @workflow
    async def fails(ctx):
        await ctx.step("first", done.append, ctx.run_id)
        await ctx.step("second", flaky)

    @workflow
    async def parent(ctx):
        try:
            await ctx.child("caught", fails)
        except JitneyError as error:
            caught = str(error)
        await asyncio.gather(ctx.child("asks", asks), ctx.child("uncaught", fails))
        return caught

    run = runtime.run(parent, id="p")
    assert run.status == "failed" and "p~uncaught failed" in run.reason and "down" in run.reason
    assert statuses(run) == ["failed", "stopped", "failed"]
    is_down[0] = False
    assert "p~caught failed" in run.resume().wait().approve("publish").wait().answer
    assert statuses(run) == ["failed", "done", "done"]
    assert done == ["p~caught", "p~uncaught"]


def test_a_retry_redoes_the_failed_agents_of_a_child(runtime):
    script = {"good": ["Fine."], "bad": []}
    model = ScriptedModel(script)

    @workflow
    async def both(ctx):
        return [(await ctx.run(key, Agent(model=model), "Go.")).text.strip() for key in script]

    @workflow
    async def parent(ctx):
        return await ctx.child("a", both)

    run = runtime.run(parent)
    assert run.status == "failed"
    script["bad"].append("Mended.")
    assert run.retry().wait().answer == ["Fine.", "Mended."]
    assert [request.agent for request in model.requests] == ["good", "bad", "bad"]


def test_a_retry_of_its_key_starts_a_new_child_and_a_fork_buys_none_again(runtime):
    agent, model = a_dollar_a_call()

    @workflow
    async def parent(ctx):
        await ctx.child("a", agent, "Go.", files={"a.txt": b"a"}, dir=Path())
        await ctx.child("b", agent, "Go.")
        return await ctx.step("end", str, "ended")

    run = runtime.run(parent, id="p")
    assert (run.retry("b").wait().answer, run.cost) == ("ended", 3)
    assert statuses(run) == ["done"] * 3
    run.fork(key="b", id="copy")
    copy = runtime.run(parent, id="copy")
    assert (copy.answer, copy.cost, len(model.requests)) == ("ended", 1, 4)


def test_an_interrupted_caller_stops_the_whole_family(runtime):
    began = asyncio.Event()

    async def hold():
        began.set()
        await asyncio.sleep(600)

    @workflow
    async def holds(ctx):
        await ctx.step("hold", hold)

    @workflow
    async def parent(ctx):
        await asyncio.gather(*(ctx.child(f"c{n}", holds) for n in range(3)))

    async def interrupt():
        running = asyncio.create_task(runtime.arun(parent, max_parallel=1))
        await began.wait()
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(interrupt())
    assert {run.status for run in runtime.runs()} == {"stopped"}


def test_a_child_ends_while_its_parent_is_at_other_work(runtime):
    @workflow
    async def parent(ctx):
        ended = threading.Event()

        async def children():
            answers = [await ctx.child(f"c{n}", double, n) for n in range(3)]
            ended.set()
            return answers

        return await asyncio.gather(children(), ctx.step("wait", lambda: ended.wait(30)))

    assert runtime.run(parent).answer == [[0, 2, 4], True]


def test_a_child_that_is_not_awaited_is_cancelled_at_the_end(runtime):
    @workflow
    async def parent(ctx):
        left = asyncio.create_task(ctx.child("left", asks))
        return await ctx.child("a", double, 1), left.done()

    run = runtime.run(parent)
    assert (run.answer, statuses(run)) == ([2, False], ["done", "cancelled"])


def test_200_children_finish_on_one_slot_with_few_passes_of_the_parent(runtime, monkeypatch):
    made = []
    make = passes.Pass.__init__
    monkeypatch.setattr(
        passes.Pass, "__init__", lambda *given: made.append(given[1].name) or make(*given)
    )

    @workflow
    async def parent(ctx):
        return await asyncio.gather(*(ctx.child(f"c{n}", double, n) for n in range(200)))

    run = runtime.submit(parent)
    runtime.work(parent, concurrency=1, until_idle=True)
    assert run.answer == [2 * n for n in range(200)]
    assert made.count("double") == 200
    began = [event for event in run.events() if event.data.get("status") == "running"]
    assert len(began) < 100


def test_a_worker_that_never_saw_the_call_learns_the_childs_code_from_the_parent(runtime):
    def tool_for(word):
        def tell() -> str:
            """Tells the word."""
            return word

        return tell

    @workflow
    async def middle(ctx, word: str):
        model = ScriptedModel([call("tell"), lambda request: request.results[0]])
        agent = Agent(model=model, tools=[tool_for(word)], approve=["tell"])
        return await ctx.child("agent", agent, "Tell.")

    @workflow
    async def parent(ctx):
        return await asyncio.gather(*(ctx.child(word, middle, word) for word in ("one", "two")))

    run = runtime.run(parent)
    for approval in run.approvals:
        runtime.get(approval.run_id).approve(approval.id)
    with Runtime(store_of(runtime).location) as other:
        other.work(parent, until_idle=True)
    assert run.answer == ["one", "two"]


def test_a_child_has_only_the_permissions_that_it_is_given(runtime, workspace, tmp_path):
    (tmp_path / "other").mkdir()
    writes = [call("write", path="new.txt", text="new"), call("read", path="db.py")]
    agent = Agent(model=ScriptedModel([writes, lambda request: "|".join(request.results)]))

    @workflow
    async def parent(ctx, options: dict):
        return await ctx.child("a", agent, "Write.", **options)

    assert "POOL" in runtime.run(parent, {"dir": "src"}, dir=workspace, allow=["write"]).answer
    assert not list(workspace.rglob("new.txt"))
    runtime.run(parent, {"dir": str(tmp_path / "other"), "allow": ["write"]}, dir=workspace)
    assert (tmp_path / "other/new.txt").read_text() == "new"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dir": "src/../.."}, "leads out"),
        ({"dir": "missing"}, "not a folder"),
        ({"tenant": "other"}, "parent's tenant"),
        ({"id": "mine"}, "takes no id="),
        ({"max_cost": -1}, "max_cost"),
        ({"colour": 1}, "no option 'colour'"),
    ],
)
def test_a_bad_child_is_refused_and_never_made(runtime, workspace, options, cause):
    @workflow
    async def parent(ctx):
        try:
            await ctx.child("a", double, 1, **options)
        except UsageError as error:
            return str(error)

    run = runtime.run(parent, dir=workspace, tenant="acme")
    assert cause in run.answer and not run.children


def test_children_nest_to_a_stated_depth_under_the_longest_id(runtime):
    assert runtime.run(nests, MAX_DEPTH - 1, id="x" * 128).answer == 42
    run = runtime.run(nests, MAX_DEPTH, id="deep")
    assert run.status == "failed" and f"nest up to {MAX_DEPTH} deep" in run.reason
    with pytest.raises(UsageError, match="cannot be a run's id"):
        runtime.run(double, 1, id="deep~mine")


def test_a_child_uses_the_model_and_the_deps_of_its_parents_run(tmp_path):
    @workflow
    async def inner(ctx):
        return ctx.deps

    @workflow
    async def parent(ctx):
        return [await ctx.child("a", Agent(), "Go."), await ctx.child("b", inner)]

    with Runtime(tmp_path, model=ScriptedModel(["Ours."]), deps=str.upper) as runtime:
        assert runtime.run(parent, deps="given").answer == ["Ours.", "GIVEN"]


def test_a_family_is_deleted_pruned_and_purged_as_one(either, cli):
    store = store_of(either)
    for id in ("gone", "gone2", "old"):
        either.run(nests, 1, id=id)
    either.run(nests, 1, "asks", id="theirs", tenant="acme")
    with pytest.raises(UsageError, match="Delete gone"):
        either.get("gone~in").delete()
    either.get("gone").delete()
    either.purge("acme")
    assert len(either.runs()) == 6
    store.db.execute("UPDATE runs SET updated = 0 WHERE id <> 'gone2~in~in'")
    assert cli("prune", "--older-than", "1d", "--store", store.location).stdout == "old\n"
    assert {run.id for run in either.runs()} == {"gone2", "gone2~in", "gone2~in~in"}
    left = {row["run"] for row in store.db.query("SELECT DISTINCT run FROM events")}
    assert left == {run.id for run in either.runs()}


def test_a_family_is_exported_as_one_and_goes_on_in_another_store(either, cli, tmp_path):
    either.run(nests, 1, "asks", id="p")
    store = ["--store", store_of(either).location]
    assert "Export p" in cli("export", "p~in", *store).stderr
    assert (
        "approve p 'p~in~in~" in cli("show", "p", *store).stdout + cli("wait", "p", *store).stderr
    )
    assert cli("export", "p", "--out", "out", *store).returncode == 0
    assert cli("import", "out/children/0", "--store", "copy").returncode == 2
    assert cli("import", "out", "--store", "copy").returncode == 0
    with Runtime(tmp_path / "copy") as copy:
        run = copy.run(nests, 1, "asks", id="p")
        assert run.approve("publish", edit="yes").wait().answer == "yes"
