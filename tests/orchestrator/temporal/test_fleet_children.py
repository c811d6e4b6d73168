"""Child runs under Temporal. The sweep is off, so each run must be told of its news."""

import asyncio
import threading

import pytest
from support import call, reply

from jitney import Agent, Model, Price, ScriptedModel, workflow
from jitney.orchestrator.temporal import worker


@pytest.fixture(autouse=True)
def no_sweep(monkeypatch):
    monkeypatch.setattr(worker, "SWEEP_SECONDS", 3600)


@workflow
async def asks(ctx):
    return await ctx.approve("publish", "Publish?")


def test_children_share_one_slot_the_cap_and_the_approvals_of_their_parent(fleet):
    model = ScriptedModel(lambda _: reply("Done.", output=500))
    agent = Agent(model=Model(model, price=Price(0, 2000), max_output=1000))

    @workflow
    async def middle(ctx):
        return await ctx.child("asks", asks)

    @workflow
    async def parent(ctx):
        paid = await asyncio.gather(*(ctx.child(f"c{n}", agent, "Go.") for n in range(5)))
        return [*paid, await ctx.child("middle", middle)]

    fleet.serve(parent, concurrency=1)
    run = fleet.client.submit(parent, max_cost=3).wait(60)
    assert (run.status, run.cost) == ("stopped", 2)
    assert run.resume(max_cost=10).wait(60).status == "waiting"
    assert run.approve("publish", edit="yes").wait(60).answer == ["Done."] * 5 + ["yes"]
    assert run.cost == len(model.requests) == 5


def test_a_child_ends_and_is_cancelled_while_its_parents_agent_is_at_work(fleet):
    has_answer = threading.Event()

    async def play(_):
        await asyncio.sleep(600)

    agent = Agent(model=ScriptedModel(play))

    @workflow
    async def parent(ctx):
        async def children():
            await ctx.child("asks", asks)
            has_answer.set()
            await ctx.child("endless", agent, "Go.")

        await asyncio.gather(ctx.run("own", agent, "Go."), children())

    fleet.serve(parent, workers=2)
    run = fleet.client.submit(parent, id="p")
    fleet.until(lambda: run.approvals and run.children[0].status == "waiting")
    run.approve("publish")
    assert has_answer.wait(30)
    fleet.until(lambda: [child.status for child in run.children] == ["done", "running"])
    assert run.cancel().wait(30).status == run.children[1].wait(30).status == "cancelled"


def test_a_redone_child_makes_no_edit_twice_and_takes_its_failed_parent_along(fleet, tmp_path):
    (tmp_path / "work").mkdir()
    (listed := tmp_path / "work/list.txt").write_text("end\n")
    edit = call("edit", path="list.txt", old="end\n", new="child\nend\n")
    script = [call("read", path="list.txt"), edit]

    @workflow
    async def parent(ctx):
        return await ctx.child("a", Agent(model=ScriptedModel(script)), "Add.", allow=["write"])

    fleet.serve(parent, concurrency=1)
    run = fleet.client.submit(parent, dir=listed.parent).wait(60)
    assert run.status == "failed"
    script.append("Done.")
    run.children[0].retry("lead")
    assert run.wait(60).answer == run.retry("a").wait(60).answer == "Done."
    assert listed.read_text() == "child\nend\n"


def test_the_agents_of_a_child_find_the_deps_of_its_parent_open(fleet):
    def connect(_):
        yield (connection := {"is": "open"})
        connection["is"] = "closed"

    @workflow
    async def parent(ctx):
        def look() -> str:
            """Looks at the connection."""
            return ctx.deps["is"]

        @workflow
        async def child(own):
            model = ScriptedModel([call("look"), lambda request: request.results[0]])
            agent = Agent(model=model, tools=[look])
            found = await own.map("look", agent, {"a": "Go.", "b": "Go."})
            return [finding.text.strip() for finding in found.values()]

        return await ctx.child("a", child)

    fleet.serve(parent, concurrency=1, deps=connect)
    assert fleet.client.submit(parent).wait(60).answer == ["open", "open"]
