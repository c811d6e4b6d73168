"""`ctx.each`: findings as they end, the same on every pass, from briefs that are taken lazily."""

import asyncio
import itertools
from contextlib import suppress

import pytest
from support import call, delegate, reply

from jitney import Agent, AgentFailed, Model, Price, ScriptedModel, tool, workflow


def briefs(count):
    return ((f"n{n}", f"Item {n}.") for n in range(count))


def asked(model):
    return sorted(request.agent for request in model.requests)


def test_findings_come_as_they_end_and_in_that_order_after_a_pause(runtime):
    passes = []

    async def slowest_first(request):
        while len(passes[0]) < 2 - int(request.agent[-1]):
            await asyncio.sleep(0.005)
        return request.agent[-1]

    model = ScriptedModel(slowest_first)

    @workflow
    async def sort(ctx):
        passes.append(seen := [])
        async for name, finding in ctx.each("s", Agent(model=model, output=int), dict(briefs(3))):
            seen.append([name, finding.value])
        await ctx.approve("go", "Go on?")
        return seen

    run = runtime.run(sort).approve("go").wait()
    assert passes == [[["n2", 2], ["n1", 1], ["n0", 0]]] * 2
    assert (run.answer, len(model.requests)) == (passes[0], 3)


def test_briefs_are_taken_at_the_same_moments_whatever_max_parallel_has_become(runtime, caplog):
    passes = []
    model = ScriptedModel(["Done."])

    @workflow
    async def sort(ctx):
        passes.append(log := [])
        taken = (log.append(name) or (name, brief) for name, brief in briefs(40))
        async for name, _ in ctx.each("s", Agent(model=model), taken):
            log.append(f"ended {name}")
            if name == "n20":
                await ctx.approve("go", "Go on?")

    run = runtime.run(sort, id="a", max_parallel=2).approve("go")
    assert runtime.run(sort, id="a", max_parallel=1).status == "done"
    assert passes[0][16].startswith("ended") and passes[1][: len(passes[0])] == passes[0]
    assert len(passes[1]) == 80 and len(model.requests) == len(run.findings) == 40
    assert not caplog.records


def test_leaving_the_loop_stops_the_others_of_endless_briefs(runtime):
    async def only_the_first(request):
        await asyncio.sleep(0 if request.agent == "s/0" else 60)
        return "Found."

    model = ScriptedModel(only_the_first)

    @workflow
    async def first(ctx):
        endless = ((str(n), "Look.") for n in itertools.count())
        async for name, _ in ctx.each("s", Agent(model=model), endless, concurrency=2):  # noqa: B007
            break
        await ctx.approve("go", "Go on?")
        return name

    run = runtime.run(first)
    before = asked(model)
    assert run.approve("go").wait().answer == "0"
    assert asked(model) == before and len(before) <= 3 and len(run.findings) == 4


def test_an_error_in_the_loop_lets_the_calls_in_flight_end_and_none_is_bought_twice(runtime):
    async def slow_but_the_first(request):
        await asyncio.sleep(0 if request.agent == "s/n0" else 0.05)
        return "Done."

    model = ScriptedModel(slow_but_the_first)
    faults = [ValueError("a bug")]

    @workflow
    async def sort(ctx):
        count = 0
        async for _ in ctx.each("s", Agent(model=model), briefs(20)):
            if faults:
                raise faults.pop()
            count += 1
        return count

    assert runtime.run(sort, id="a").status == "failed"
    run = runtime.run(sort, id="a")
    assert (run.answer, len(model.requests), run.unconfirmed_cost) == (20, 20, 0)


def test_a_timeout_cancels_the_agents_and_every_pass_sees_the_same(runtime):
    async def stuck_but_the_first(request):
        await asyncio.sleep(0 if request.agent == "s/n0" else 60)
        return "Done."

    model = ScriptedModel(stuck_but_the_first)

    @workflow
    async def sort(ctx):
        names = []
        with suppress(TimeoutError):
            async with asyncio.timeout(None) as limit:
                async for name, _ in ctx.each("s", Agent(model=model), briefs(3)):
                    names.append(name)
                    limit.reschedule(asyncio.get_running_loop().time() + 0.05)
        await ctx.approve("go", "Go on?")
        return names

    assert runtime.run(sort).approve("go").wait().answer == ["n0"]
    assert len(model.requests) == 3


def test_an_agent_that_waits_for_a_person_holds_up_no_other(runtime):
    @tool(approval=True)
    def refund() -> str:
        """Pay it back."""
        return "Paid."

    model = ScriptedModel({"s/n0": [call("refund"), "Refunded."], "*": ["Done."]})
    seen = []

    @workflow
    async def sort(ctx):
        seen.clear()
        agent = Agent(model=model, tools=[refund])
        async for name, _ in ctx.each("s", agent, briefs(6), concurrency=1):
            seen.append(name)

    run = runtime.run(sort)
    assert (run.status, len(seen)) == ("waiting", 5)
    assert run.approve(run.approvals[0].id).wait().status == "done"
    assert seen == ["n1", "n2", "n3", "n4", "n5", "n0"]


def collecting(agent, count=4, **options):
    @workflow
    async def sort(ctx):
        found = ctx.each("s", agent, briefs(count), **options)
        return {name: finding.text.strip() or finding.status async for name, finding in found}

    return sort


def test_failures_are_raised_once_all_have_ended_and_a_retry_redoes_only_those(runtime):
    scripts = {"s/n1": [], "*": ["Done."]}
    model = ScriptedModel(scripts)
    seen = []

    @workflow
    async def sort(ctx):
        seen.clear()
        try:
            async for name, _ in ctx.each("s", Agent(model=model), briefs(4), retries=1):
                seen.append(name)
        except AgentFailed as error:
            assert [finding.agent for finding in error.findings] == ["s/n1"]
            raise

    run = runtime.run(sort)
    assert (run.status, sorted(seen)) == ("failed", ["n0", "n2", "n3"])
    assert "s/n1 failed" in run.reason
    scripts["s/n1"] = ["Done."]
    assert run.retry().wait().status == "done" and len(seen) == 4
    assert asked(model) == ["s/n0", "s/n1", "s/n1", "s/n1", "s/n2", "s/n3"]


def test_failures_can_be_kept(runtime):
    agent = Agent(model=ScriptedModel({"s/n1": [], "*": ["Done."]}))
    answer = runtime.run(collecting(agent, on_failure="keep")).answer
    assert answer.pop("n1").startswith("[failed") and list(answer.values()) == ["Done."] * 3


def priced(model):
    return Model(model, price=Price(1, 0))


def test_new_instructions_half_way_are_refused_and_a_retry_redoes_all_across_a_stop(runtime):
    def version(word):
        model = ScriptedModel([reply(word, input=100_000)])
        return collecting(Agent(model=priced(model), instructions=word), 12, concurrency=1)

    assert runtime.run(version("Old"), id="a", max_cost=0.6).status == "stopped"
    run = runtime.run(version("New"), id="a", max_cost=0.8)
    assert "instructions of 's' have changed, and 6 of its agents" in run.reason
    assert run.retry().wait().status == "stopped"
    assert [*runtime.run(version("New"), id="a", max_cost=5).answer.values()] == ["New"] * 12


def test_an_iterator_that_an_earlier_pass_used_up_is_refused(runtime):
    once = briefs(3)

    @workflow
    async def sort(ctx):
        found = [name async for name, _ in ctx.each("s", Agent(model=ScriptedModel(["A"])), once)]
        await ctx.approve("go", "Go on?")
        return found

    assert "lack 3 that the last attempt had" in runtime.run(sort).approve("go").wait().reason


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("Sort it.", "an iterable of such pairs"),
        (None, "an iterable of such pairs"),
        (["ab"], "is a pair, (name, brief)"),
        ([(1, "Sort it.")], "must be strings"),
        ([("a", " ")], "'a' in 's' has an empty task"),
        ([("a", {"text": "x"})], "must be a string"),
        ([("a", "One."), ("a", "Two.")], "Two briefs of 's' are named 'a'"),
        (range(2_000_000), "1,000,000"),
    ],
)
def test_bad_briefs_are_refused_before_anything_is_bought(runtime, given, cause):
    model = ScriptedModel(["Done."])

    @workflow
    async def sort(ctx):
        return [name async for name, _ in ctx.each("s", Agent(model=model), given)]

    assert cause in runtime.run(sort).reason and not model.requests


def test_no_briefs_give_no_findings(runtime):
    assert runtime.run(collecting(Agent(model=ScriptedModel([])), 0)).answer == {}


def test_a_finding_costs_what_its_agent_and_sub_agents_did(runtime):
    scripts = {"s/n0/*": ["Part."], "s/n0": [delegate(a="A", b="B"), "Done."], "*": ["Done."]}
    agent = Agent(model=priced(ScriptedModel(scripts)))

    @workflow
    async def sort(ctx):
        return {name: finding.cost async for name, finding in ctx.each("s", agent, briefs(2))}

    run = runtime.run(sort)
    own = run.cost_by_agent
    assert len(own) == 4 and own["s/n1"] > 0
    assert run.answer == pytest.approx({"n0": run.cost - own["s/n1"], "n1": own["s/n1"]})
