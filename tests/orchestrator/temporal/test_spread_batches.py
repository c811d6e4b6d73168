"""Batched agents on a fleet."""

import json

import pytest
from batch_server import MODELS, Call, serving, task_of
from support import Strict, delegate

from jitney import Agent, Model, Price, tool, workflow

MODEL = Model(MODELS["anthropic"], batch=True, price=Price(0, 1_000), max_output=100)
passes = []


@tool(read_only=True)
def fetch() -> str:
    return "Fetched."


@workflow
async def answer_all(ctx):
    passes.append(ctx)
    agent = Agent("a", model=MODEL, tools=[fetch], builtin_tools=[])
    found = await ctx.map("all", agent, {f"t{n}": f"TASK {n}" for n in range(4)})
    return [each.text.strip() for each in found.values()]


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


def test_the_workers_calls_share_a_batch_for_each_round_within_the_cap(fleet, server):
    server.answer = lambda b: task_of(b) if "Fetched." in json.dumps(b) else Call("fetch", {})
    fleet.serve(answer_all, workers=2)
    run = fleet.client.run(answer_all, max_cost=0.39)

    assert run.answer == [*"0123"] and run.cost == pytest.approx(0.08)
    assert server.sizes == [3, 3, 1, 1]


def test_a_waiting_run_is_not_replayed_and_a_cancel_pays(fleet, server):
    server.is_held = True
    fleet.serve(answer_all)
    run = fleet.client.submit(answer_all)
    fleet.until(lambda: "the batch batch_0 (4 requests" in (run.reason or ""))
    made, looks = len(passes), server.looks
    fleet.until(lambda: server.looks > looks + 3)
    assert len(passes) == made

    run.cancel()
    fleet.until(lambda: run.status == "cancelled" and run.cost == pytest.approx(0.02))
    server.is_held = False
    assert run.resume().wait().answer == [f"Answer {n}" for n in range(4)]
    assert server.sizes == [4, 2]


def test_an_answer_reaches_an_agent_below_one_that_is_parked(fleet, server):
    script = {"mid": [delegate(low="TASK low"), "Up."]}
    mid = Agent("mid", model=Strict(script), sub_model=MODEL)

    @workflow
    async def nested(ctx):
        return (await ctx.run("mid", mid, "Pass it on.")).text.strip()

    fleet.serve(nested)
    assert fleet.client.run(nested).answer == "Up." and server.billed_tasks == ["low"]
