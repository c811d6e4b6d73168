"""Agents and workflows on several workers behave as they do on one machine."""

import asyncio
import threading
from collections import Counter

import pytest

from jitney import Agent, Limits, Model, Price, ScriptedModel, workflow
from jitney.agents.models.protocol import Denied, ModelError
from jitney.orchestrator.temporal import activity, ownership

call = ScriptedModel.call


def delegating(*names):
    return call("delegate", tasks=[{"name": name, "brief": f"Do {name}."} for name in names])


def calls_of(model):
    return Counter((request.agent, request.turn) for request in model.requests)


class Gauge:
    """A model's move that takes a while, and counts who is in it. It first waits for `company`."""

    def __init__(self, seconds=0.1, company=1):
        self.company = company
        self.seconds = seconds
        self.inside = set()
        self.most = 0
        self.threads = set()

    async def __call__(self, request):
        self.inside.add(request.agent)
        self.most = max(self.most, len(self.inside))
        self.threads.add(threading.get_ident())
        for _ in range(200):
            await asyncio.sleep(0.05 if self.most < self.company else 0)
        await asyncio.sleep(self.seconds)
        self.inside.remove(request.agent)
        return f"Secret of {request.agent}."


def test_sub_agents_spread_within_max_parallel_and_only_ids_reach_temporal(fleet):
    gauge = Gauge(0.3)
    script = {
        "lead": [delegating(*"abcdef"), "Secret answer."],
        "a": [delegating("x", "y"), "Both ended."],
        "*": gauge,
    }
    model = ScriptedModel(script)
    agent = Agent("boss", model=model, limits=Limits(depth=2))
    fleet.serve(agent, workers=2, concurrency=3)
    run = fleet.client.run(agent, "Secret task.", max_parallel=4)
    assert run.answer == "Secret answer."
    assert {f.agent: f.status for f in run.findings} == dict.fromkeys(
        [*"abcdef", "a/x", "a/y"], "done"
    )
    assert set(calls_of(model).values()) == {1}
    assert (gauge.most, len(gauge.threads)) == (4, 2)
    assert threading.get_ident() not in gauge.threads
    events = [event for history in fleet.histories(run.id) for event in history.events]
    passed = b"".join(event.SerializeToString() for event in events)
    assert b"a/x" in passed and b"Secret" not in passed


def test_a_long_map_of_inline_agents_needs_few_replays_and_one_set_of_deps(fleet):
    passes = []
    steps = []
    deps = []
    model = ScriptedModel([lambda request: request.system[0]["text"].split()[-1]])

    def connect(data):
        deps.append("opened")
        yield data
        deps.append("closed")

    def choose() -> str:
        steps.append(1)
        return "heron"

    @workflow
    async def sweep(ctx):
        passes.append(1)
        word = await ctx.step("choose", choose)
        agent = Agent(instructions=f"Say {word}", model=model)
        found = await ctx.map("each", agent, {f"n{n}": "Go." for n in range(40)})
        return sorted({finding.text for finding in found.values()})

    # Submit first. A worker that starts might find the run before the client has told Temporal of
    # it, and the client's word would then be news, which takes a pass of its own.
    run = fleet.client.submit(sweep, max_parallel=2)
    fleet.serve(sweep, workers=2, concurrency=2, deps=connect)
    assert run.wait().answer == ["heron\n"]
    assert len(model.requests) == 40 and steps == [1]
    executions = len(fleet.histories(run.id))
    assert executions > 1
    assert len(passes) <= executions + 2
    fleet.close()
    assert deps.count("opened") == deps.count("closed") == 2


def test_a_map_keeps_its_concurrency_and_retries_and_names_only_what_fits(fleet, monkeypatch):
    monkeypatch.setattr(activity, "MAX_NEEDED_BYTES", 40)
    gauge = Gauge(0.2, company=2)
    tries = []

    def flaky(request):
        tries.append(1)
        if len(tries) == 1:
            raise ModelError("a 400")
        return "At last."

    agent = Agent(model=ScriptedModel({"each/a": flaky, "*": gauge}))

    @workflow
    async def limited(ctx):
        found = await ctx.map(
            "each", agent, dict.fromkeys("abcdef", "Go."), concurrency=2, retries=1
        )
        return [finding.status for finding in found.values()]

    fleet.serve(limited)
    assert fleet.client.run(limited).answer == ["done"] * 6
    assert (gauge.most, len(tries)) == (2, 2)


def test_a_quick_branch_does_not_wait_for_a_slow_one(fleet):
    second_ran = threading.Event()

    async def slow(request):
        return str(await asyncio.to_thread(second_ran.wait, 20))

    def second(request):
        second_ran.set()
        return "Two."

    agent = Agent(model=ScriptedModel({"slow": slow, "first": ["One."], "second": second}))

    @workflow
    async def branches(ctx):
        async def quick():
            await ctx.run("first", agent, "Go.")
            await ctx.run("second", agent, "Go.")

        return (await asyncio.gather(ctx.run("slow", agent, "Go."), quick()))[0].text

    fleet.serve(branches)
    assert fleet.client.run(branches).answer == "True\n"


def test_the_cost_cap_holds_across_workers_and_the_run_resumes(fleet):
    script = ScriptedModel({"lead": [delegating(*"abcdefgh"), "Done."], "*": ["word " * 4000]})
    agent = Agent("boss", model=Model(script, price=Price(0, 100)))
    fleet.serve(agent, workers=2, concurrency=4)
    run = fleet.client.run(agent, "Go.", max_cost=4)
    assert run.status == "stopped" and "Raise max_cost" in run.reason
    assert 0 < len(run.findings) < 8 and run.cost <= 4
    assert run.resume(max_cost=20).wait(30).answer == "Done."
    assert set(calls_of(script).values()) == {1} and run.unconfirmed_cost == 0


def test_an_outage_stops_the_run_and_lets_calls_in_flight_be_recorded(fleet):
    key = ["revoked"]
    gauge = Gauge(1.5)

    async def refused(request):
        if key:
            await asyncio.to_thread(fleet.until, lambda: gauge.inside)
            raise Denied("the key is revoked")
        return "Back."

    model = ScriptedModel({"lead": [delegating("a", "b"), "Done."], "a": refused, "b": gauge})
    agent = Agent("boss", model=model)
    fleet.serve(agent)
    run = fleet.client.run(agent, "Go.")
    assert (run.status, run.reason) == ("stopped", "scripted refused: the key is revoked")
    key.clear()
    assert run.resume().wait(30).answer == "Done."
    assert calls_of(model)["b", 1] == 1


def test_cancel_then_resume_then_a_follow_up_then_delete(fleet):
    gauge = Gauge(60)
    model = ScriptedModel({"lead": [delegating("a", "b"), "First.", "Second."], "*": gauge})
    agent = Agent("boss", model=model)
    fleet.serve(agent, workers=2, concurrency=1)
    run = fleet.client.submit(agent, "Go.")
    fleet.until(lambda: len(gauge.inside) == 2)
    assert run.cancel().wait(30).status == "cancelled"
    gauge.seconds = 0
    assert run.resume().wait(30).answer == "First."
    assert run.send("And then?").wait(30).answer == "Second."
    run.delete()
    assert fleet.client.runs() == []


def test_each_decision_reaches_its_own_agent_and_the_workflow(fleet):
    published = []

    def publish(what: str) -> str:
        """Publish it."""
        published.append(what)
        return "Out."

    script = {"each/c": ["No need."], "*": [lambda r: call("publish", what=r.agent), "Ended."]}
    agent = Agent(model=ScriptedModel(script), tools=[publish], approve=["publish"])

    @workflow
    async def release(ctx):
        await ctx.map("each", agent, dict.fromkeys("abc", "Go."))
        return await ctx.approve("all", "Release?")

    fleet.serve(release, workers=2)
    run = fleet.client.run(release)
    asked = {approval.agent: approval.id for approval in run.approvals}
    assert (run.status, sorted(asked)) == ("waiting", ["each/a", "each/b"])
    assert [f.agent for f in run.findings] == ["each/c"]
    run.approve(asked["each/a"]).reject(asked["each/b"]).wait(30)
    [last] = run.approvals
    assert run.approve(last.id, edit="v2").wait(30).answer == "v2"
    assert published == ["each/a"]


def test_retry_runs_only_the_failed_sub_agent_again(fleet):
    script = {"lead": [delegating("a", "b"), "Half.", "Whole."], "a": ["Fine."], "b": []}
    model = ScriptedModel(script)
    agent = Agent("boss", model=model)
    fleet.serve(agent)
    run = fleet.client.run(agent, "Go.")
    assert [f.status for f in run.findings] == ["done", "failed"]
    script["b"] = lambda request: "Mended."
    assert run.retry().wait(30).answer == "Whole."
    assert [f.status for f in run.findings] == ["done", "done"] and calls_of(model)["a", 1] == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_message_that_races_with_the_end_of_the_run_is_answered(fleet, monkeypatch, moment):
    monkeypatch.setattr("jitney.orchestrator.temporal.worker.SWEEP_RUNS", 0)
    moments = [moment]

    def conclude(store, record, outcome):
        def send(now):
            if now in moments:
                moments.clear()
                fleet.client.get(record.id).send("One more thing.")

        send("before")
        is_settled = ownership.conclude(store, record, outcome)
        send("after")
        return is_settled

    monkeypatch.setattr(activity, "conclude", conclude)
    agent = Agent("boss", model=ScriptedModel(["First.", "Second."]))
    fleet.serve(agent)
    run = fleet.client.submit(agent, "Go.")
    fleet.until(lambda: fleet.store.get(run.id).answer == "Second.")
