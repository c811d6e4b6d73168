import asyncio
import gc
import operator
import os
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from support import Strict, call, delegate, eventually, reply, store_of

from jitney import (
    Agent,
    JitneyError,
    Model,
    Price,
    Runtime,
    ScriptedModel,
    StoreError,
    UsageError,
    tool,
    workflow,
)
from jitney.agents.models.protocol import ModelError


def deploying():
    deployed = []

    @tool(approval=True)
    def deploy(target: str) -> str:
        deployed.append(target)
        return f"deployed {target}"

    return deploy, deployed


def test_the_same_id_is_one_run_and_another_task_under_it_is_an_error(runtime, tmp_path):
    model = Strict(["Answer."])
    agent = Agent("named", model=model)

    runs = [runtime.submit(agent, "Go", id="r"), runtime.submit(agent, "Go", id="r")]
    assert [run.status for run in runs] == ["queued", "queued"] and len(runtime.runs()) == 1
    assert [runtime.run(agent, "Go", id="r").answer for _ in range(2)] == ["Answer."] * 2
    assert len(model.requests) == 1

    for start in (runtime.run, runtime.submit):
        with pytest.raises(UsageError, match="exists, with another task"):
            start(agent, "Other", id="r")
    with pytest.raises(UsageError, match="another workspace"):
        runtime.run(agent, "Go", id="r", dir=tmp_path)
    with pytest.raises(UsageError, match="another set of uploads\\. To resume it, give files="):
        runtime.run(agent, "Go", id="r", files={"a.txt": "a"})
    with pytest.raises(UsageError, match="Code is never stored"):
        runtime.submit(Agent(model=model), "Go")


def test_a_keyword_that_belongs_elsewhere_is_told_where(runtime):
    @workflow
    async def refund(ctx, order: int):
        return order

    with pytest.raises(UsageError, match="Give 'order' to refund by position"):
        runtime.run(refund, order=7)
    with pytest.raises(UsageError, match=r"Agent\(model=\.\.\.\)"):
        runtime.run(Agent(), "Go", model="offline")
    with pytest.raises(UsageError, match="There is no option 'odrer'"):
        runtime.run(refund, odrer=7)


def test_a_deadline_and_a_wait_may_be_timedeltas(runtime):
    hour = timedelta(hours=1)
    before = time.time()
    runtime.submit(Agent(model="offline"), "Go", id="r", deadline=hour, max_wait=2 * hour)

    stored = store_of(runtime).get("r")
    assert before + 3600 <= stored.deadline <= time.time() + 3600 and stored.max_wait == 7200
    with pytest.raises(UsageError, match="deadline must be a number above zero"):
        runtime.get("r").resume(deadline=-hour)


def test_only_the_sub_agent_that_waited_goes_on_and_from_where_it_stood(runtime):
    deploy, deployed = deploying()
    second = [call("ls"), call("deploy", target="prod"), lambda request: request.results[0]]
    model = Strict({"lead": [delegate(a="Go", b="Go"), "Done."], "a": ["Found."], "b": second})
    agent = Agent("ops", model=model, tools=[deploy])

    run = runtime.run(agent, "Go", id="r")
    [approval] = run.approvals
    assert (run.status, [finding.agent for finding in run.findings]) == ("waiting", ["a"])
    assert (approval.agent, approval.tool, approval.arguments) == (
        "b",
        "deploy",
        {"target": "prod"},
    )
    assert runtime.run(agent, "Go", id="r").approvals == [approval] and not deployed

    with Runtime(store_of(runtime).location) as days_later:
        assert days_later.get("r").approve(approval.id).status == "queued"
        days_later.work(agent, until_idle=True)

    assert (run.answer, deployed, run.findings[1].text) == ("Done.", ["prod"], "deployed prod\n")
    assert [len(model.of(id)) for id in ("lead", "a", "b")] == [2, 1, 3]


def test_each_decision_reaches_its_own_call_and_a_typo_changes_nothing(runtime):
    deploy, deployed = deploying()
    model = Strict([[call("deploy", target=target) for target in "abc"], "Done."])
    run = runtime.run(Agent(model=model, tools=[deploy]), "Go")
    a, b, c = run.approvals

    with pytest.raises(UsageError, match=f"It waits for: {a.id}"):
        run.approve("typo")
    with pytest.raises(UsageError, match="JSON object"):
        run.approve(a.id, edit="z")
    with pytest.raises(UsageError, match="Unknown traget"):
        run.approve(a.id, edit={"traget": "z"})
    assert (run.status, run.approvals) == ("waiting", [a, b, c])

    assert run.approve(c.id, edit={"target": "z"}).wait().status == "waiting"
    run.reject(b.id, reason="Not on a Friday").approve(a.id).wait()
    with pytest.raises(UsageError, match=r"not waiting.*decided already"):
        run.reject(a.id)

    assert deployed == ["a", "z"]
    assert "Not on a Friday" in model.requests[-1].results[1]
    assert '{"target": "z"}' in model.requests[-1].results[2]


def test_approval_by_name_binds_named_sub_agents_too(runtime, tmp_path):
    editor = Agent("editor", model=Strict([call("write", path="a.txt", text="new"), "Edited."]))
    tasks = [{"name": "a", "brief": "Edit", "agent": "editor"}]
    lead = Agent(
        model=Strict([call("delegate", tasks=tasks), "Done."]), sub_agents=[editor], approve=["wr*"]
    )

    run = runtime.run(lead, "Go", dir=tmp_path, allow=["write"])
    careless = replace(lead, approve=[])
    assert runtime.run(careless, "Go", id=run.id, dir=tmp_path, allow=["write"]).status == "waiting"
    assert not (tmp_path / "a.txt").exists()

    run.approve(run.approvals[0].id).wait()
    assert (tmp_path / "a.txt").read_text() == "new"


def test_a_decision_made_while_others_still_work_is_not_lost(runtime):
    deploy, deployed = deploying()

    async def approver(_):
        run = await runtime.aget("r")
        while not run.approvals:
            await asyncio.sleep(0.01)
        await run.approve(run.approvals[0].id)
        return "Approved."

    scripts = {"a": [call("deploy", target="x"), "Ok."], "b": approver}
    model = Strict({"lead": [delegate(a="Go", b="Go"), "Done."], **scripts})

    assert runtime.run(Agent(model=model, tools=[deploy]), "Go", id="r").answer == "Done."
    assert deployed == ["x"]


def test_cancel_while_sub_agents_are_busy_then_resume(runtime):
    is_stuck = True

    async def busy(request):
        if request.turn == 1:
            return call("ls")
        if is_stuck:
            await asyncio.Future()
        return "Found."

    model = Strict({"lead": [delegate(a="Go", b="Go"), "Done."], "*": busy})
    agent = Agent(model=Model(model, price=Price(2, 10)))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runtime.run, agent, "Go", id="r")
        eventually(lambda: len(model.requests) == 5)
        with pytest.raises(JitneyError, match="live process holds"):
            runtime.get("r").delete()
        with pytest.raises(TimeoutError, match="is running"):
            runtime.get("r").wait(timeout=0.05)
        runtime.get("r").cancel()
        run = running.result(timeout=30)

    assert (run.status, run.findings) == ("cancelled", [])
    assert run.cost > 0 and run.unconfirmed_cost > 0
    is_stuck = False
    assert run.resume().wait().answer == "Done."
    assert (len(model.requests), model.rejected) == (8, [])


def test_a_message_reaches_a_live_run_at_its_next_turn_and_continues_a_finished_one(runtime):
    def sending(text, then):
        return lambda _: runtime.get("r").send(text) and then

    lead = [sending("One", call("ls")), sending("Two", "Too early."), "Answer.", "Follow-up."]
    model = Strict(lead)

    run = runtime.run(Agent(model=model), "Go", id="r")
    assert run.answer == "Answer."
    assert run.send("Three").wait().answer == "Follow-up."

    heard = [request.messages[-1]["content"][-1]["text"] for request in model.of("lead")[1:]]
    assert heard == [f"<message>\n{text}\n</message>" for text in ("One", "Two", "Three")]
    assert not model.rejected


def test_events_carry_the_answer_as_it_arrives_and_go_on_from_a_cursor(runtime):
    class Slow(Strict):
        async def reply(self, request, on_text):
            on_text("")
            for word in ("One ", "two ", "three."):
                await asyncio.sleep(0.12)
                on_text(word)
            while "text" not in [event.kind for event in events]:  # seen before the reply ends
                await asyncio.sleep(0.01)
            return await super().reply(request, lambda _: None)

    agent = Agent("slow", model=Slow(["One two three."]))
    events = []

    async def watch():
        run = await runtime.asubmit(agent, "Go")
        worker = asyncio.create_task(runtime.awork(until_idle=True))
        async for event in run.events():
            events.append(event)
        await worker
        return run

    run = asyncio.run(watch())

    ending = ["reply", "end", "answer", "status"]
    assert [e.kind for e in events] == ["status", "task", *["text"] * 3, *ending]
    assert [e.data["text"] for e in events[2:5]] == ["One ", "two ", "three."]
    assert list(runtime.get(run.id).events(after=events[3].cursor)) == events[4:]


def test_delete_removes_the_run_and_its_files_and_frees_its_id(runtime):
    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": ["Found."]})
    run = runtime.run(Agent(model=model), "Go", id="r")
    file = run.findings[0].file

    run.delete()

    assert not file.exists() and not runtime.runs()
    with pytest.raises(UsageError, match="no run 'r'"):
        runtime.get("r")
    assert runtime.run(Agent(model=Strict(["New."])), "Another", id="r").answer == "New."


def test_a_full_disk_stops_the_run_with_its_work_kept(runtime):
    def fill(_):
        pages = store_of(runtime).db.query("PRAGMA page_count")[0]["page_count"]
        store_of(runtime).db.execute(f"PRAGMA max_page_count = {pages}")
        return os.urandom(50_000).hex()

    moves = [call("ls"), fill]
    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": moves})
    with pytest.raises(StoreError, match="disk is full") as failure:
        runtime.run(Agent(model=model), "Go", id="r")
    assert isinstance(failure.value.__cause__, sqlite3.OperationalError)

    runtime.close()
    moves[1] = "Found."
    run = runtime.run(Agent(model=model), "Go", id="r")
    assert (run.answer, run.findings[0].status) == ("Done.", "done")
    assert [request.turn for request in model.of("a")] == [1, 2, 2]


def test_the_sync_api_inside_an_event_loop_says_which_call_to_use(runtime):
    async def mistaken():
        runtime.run(Agent(), "Go")

    with pytest.raises(UsageError, match=r"await runtime.arun"):
        asyncio.run(mistaken())


def small_run(runtime, n):
    model = Strict({"lead": [delegate(a="Go"), f"Done {n}."], "a": [call("ls"), "Found."]})
    return runtime.run(Agent(model=model), "Go", id=f"r{n}").answer


def test_a_runtime_is_safe_across_threads_and_leaks_nothing(runtime):
    def held():
        runtime.close()
        gc.collect()
        return threading.active_count(), len(os.listdir("/dev/fd"))

    small_run(runtime, "warm")
    before = held()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(small_run, [runtime] * 12, range(12)))

    assert answers == [f"Done {n}." for n in range(12)]
    eventually(lambda: all(map(operator.le, held(), before)), 10)  # threads end after `close`


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_runtime_is_safe_after_a_fork(runtime):
    small_run(runtime, "before")
    if (child := os.fork()) == 0:
        try:
            small_run(runtime, "child")
        finally:
            os._exit(0)
    small_run(runtime, "parent")
    os.waitpid(child, 0)

    assert [runtime.get(f"r{n}").answer for n in ("child", "parent")] == [
        "Done child.",
        "Done parent.",
    ]


def test_the_store_grows_in_proportion_to_the_turns(tmp_path):
    def size_after(turns):
        model = ScriptedModel(
            lambda r: "Done." if r.turn > turns else call("ls", path="/notes", pattern=str(r.turn))
        )
        with Runtime(tmp_path / str(turns)) as runtime:
            assert runtime.run(Agent(model=model), "Go").answer == "Done."
        return sum(file.stat().st_size for file in (tmp_path / str(turns)).rglob("*"))

    assert size_after(200) < 10 * size_after(20)


def test_a_decision_takes_effect_while_a_sibling_is_still_at_work(runtime):
    deploy, deployed = deploying()

    async def sibling(_):
        run = await runtime.aget("r")
        while not deployed:
            for approval in run.approvals:
                await run.approve(approval.id)
            await asyncio.sleep(0.01)
        return "Seen."

    scripts = {"a": [call("deploy", target="x"), "Ok."], "b": sibling}
    model = Strict({"lead": [delegate(b="Go", a="Go"), "Done."], **scripts})

    assert (
        runtime.run(Agent(model=model, tools=[deploy]), "Go", id="r", deadline=30).answer == "Done."
    )


@pytest.mark.parametrize("failure", [reply(stop="refusal"), ModelError("400")])
def test_a_message_sent_during_a_call_that_fails_still_reaches_the_lead(runtime, failure):
    def play(request):
        if "Try this" in request.text:
            return "Better."
        runtime.get("r").send("Try this")
        if isinstance(failure, Exception):
            raise failure
        return failure

    assert runtime.run(Agent(model=Strict(play)), "Go", id="r").answer == "Better."


def test_a_wait_that_times_out_wastes_no_call_and_can_be_repeated(runtime):
    async def slow(_):
        await asyncio.sleep(0.6)
        return call("ls")

    model = Strict(["First.", slow, "Second."])
    run = runtime.run(Agent(model=model), "Go").send("More")

    with pytest.raises(TimeoutError, match="is queued"):
        run.wait(timeout=0.2)
    assert (run.wait().answer, len(model.requests)) == ("Second.", 3)
