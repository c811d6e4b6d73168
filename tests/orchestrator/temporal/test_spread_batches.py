"""Batched agents on a fleet."""

import json
import os
import signal
from collections import Counter

import pytest
from batch_server import MODELS, Call, serving, task_of
from support import Strict, delegate

from jitney import Agent, Model, Price, tool, workflow

MODEL = Model(MODELS["anthropic"], batch=True, price=Price(0, 1_000), max_output=100)
passes = []
SERVED = """
import os, pathlib
from jitney import Agent, Model, Price, tool, workflow
from jitney.graphs.model_calls.batches import collector
from jitney.memory_store.run import batches, leases
from jitney.orchestrator.hosting import watch
from jitney.orchestrator.temporal import run_workflow

run_workflow.HEARTBEAT_SECONDS = leases.LEASE_SECONDS = watch.LEASE_SECONDS = 2
collector.LOOK_SECONDS = (0.05, 0.05)
collector.PAGE = 2
settle = batches.Batches.settle

def settle_and_die(*arguments):
    settle(*arguments)
    if not os.path.exists("paid"):
        pathlib.Path("paid").touch()
        os.kill(os.getpid(), 9)

batches.Batches.settle = settle_and_die

@tool(read_only=True)
def fetch() -> str:
    return "Fetched."

model = Model("anthropic:claude-sonnet-5-6", batch=True, price=Price(0, 1_000), max_output=100)

@workflow
async def answer_all(ctx):
    agent = Agent("a", model=model, tools=[fetch], builtin_tools=[])
    found = await ctx.map("all", agent, {f"t{n}": f"TASK {n}" for n in range(4)})
    return [each.text.strip() for each in found.values()]
"""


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
    before = (len(passes), fleet.store.summary(run.id).cursor)
    looks = server.looks
    fleet.until(lambda: server.looks > looks + 3)
    assert (len(passes), fleet.store.summary(run.id).cursor) == before

    run.cancel()
    fleet.until(lambda: run.status == "cancelled" and run.cost == pytest.approx(0.02))
    server.is_held = False
    assert run.resume().wait().answer == [f"Answer {n}" for n in range(4)]
    assert server.sizes == [4, 2]


def test_workers_are_killed_as_a_batch_is_made_and_half_way_through_its_results(
    fleet, server, spawn, tmp_path
):
    def kill_once(batch):
        if len(server.batches) == 1:
            os.kill(first.pid, signal.SIGKILL)

    server.answer = lambda b: task_of(b) if "Fetched." in json.dumps(b) else Call("fetch", {})
    server.after_create = kill_once
    (tmp_path / "served.py").write_text(SERVED)
    first = spawn("worker", "served", *fleet.flags)
    run = fleet.client.submit(answer_all, max_cost=0.5)
    assert first.wait(60) == -signal.SIGKILL
    assert spawn("worker", "served", *fleet.flags).wait(60) == -signal.SIGKILL
    assert run.cost == pytest.approx(0.02)

    fleet.serve(answer_all)
    assert run.wait(60).answer == [*"0123"] and server.sizes == [4, 4]
    assert Counter(server.billed_tasks) == dict.fromkeys("0123", 2)
    assert (run.cost, run.unconfirmed_cost) == (pytest.approx(0.08), 0)


def test_an_answer_reaches_an_agent_below_one_that_is_parked(fleet, server):
    script = {"mid": [delegate(low="TASK low"), "Up."]}
    mid = Agent("mid", model=Strict(script), sub_model=MODEL)

    @workflow
    async def nested(ctx):
        return (await ctx.run("mid", mid, "Pass it on.")).text.strip()

    fleet.serve(nested)
    assert fleet.client.run(nested).answer == "Up." and server.billed_tasks == ["low"]
