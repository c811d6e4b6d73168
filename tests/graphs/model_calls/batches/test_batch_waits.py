"""A long wait for a batch leaves no trace, and whatever a person does meanwhile is paid once."""

import asyncio
import json
import time

import pytest
from batch_server import EXPIRED, MODELS, Error, queued, task_of, work_until
from support import store_of

from jitney import Agent, Model, Price, workflow
from jitney.graphs.model_calls.batches import collector, resting, sender

MODEL = Model(MODELS["anthropic"], batch=True, price=Price(0, 1_000), max_output=100)
AGENT = Agent("a", model=MODEL, builtin_tools=[])


def cursor(runtime, run):
    return store_of(runtime).summary(run.id).cursor


def test_a_look_adds_no_event(runtime, server, job, name):
    server.is_held = True
    run = queued(runtime, job(2, name))
    work_until(run, lambda: server.looks)
    before = cursor(runtime, run)
    work_until(run, lambda: server.looks > 6)
    assert cursor(runtime, run) == before

    server.is_held = False
    assert run.wait().status == "done"


def test_nor_does_a_wait_for_the_room_that_another_run_holds(runtime, server, job, monkeypatch):
    monkeypatch.setattr(sender, "ROOM_SECONDS", 0.02)
    monkeypatch.setattr(resting, "ROOM_SECONDS", 0.02)
    runtime.set_budget("acme", 0.15)
    server.is_held = True
    first, second = (queued(runtime, job(1), tenant="acme") for _ in "ab")
    work_until(first, lambda: server.batches)
    work_until(second, lambda: second.reason)
    before = cursor(runtime, second)
    looks = iter(range(5))
    work_until(second, lambda: next(looks, None) is None)
    assert cursor(runtime, second) == before

    runtime.set_budget("acme", 1)
    work_until(second, lambda: len(server.batches) == 2)


def test_a_family_is_not_replayed_for_its_looks(runtime, server):
    passes = []
    seen = []

    @workflow
    async def parent(ctx):
        passes.append(ctx)
        both = [ctx.child("child", AGENT, "TASK child"), ctx.run("own", AGENT, "TASK own")]
        return (await asyncio.gather(*both))[0]

    async def watch(run):
        for looks in (8, 20):
            while server.looks < looks:
                await asyncio.sleep(0.01)
            seen.append((len(passes), cursor(runtime, run), run.reason))
        server.is_held = False

    async def main():
        run = queued(runtime, parent)
        return (await asyncio.gather(asyncio.to_thread(run.wait, 30), watch(run)))[0]

    server.is_held = True
    assert asyncio.run(main()).answer == "Answer child"
    assert seen[0] == seen[1] and "a child run. It also waits for the batch" in seen[0][2]


@pytest.mark.parametrize(
    ("status", "patience"), [(500, "LISTING_SECONDS"), (504, "SENDING_SECONDS")]
)
def test_a_batch_that_is_listed_late_is_not_bought_again(
    runtime, server, job, name, monkeypatch, status, patience
):
    def take_in_slowly(batch):
        late.append(batch)
        return Error(status, "api_error")

    late = []
    monkeypatch.setattr(collector, patience, 600)
    server.before_create = take_in_slowly
    run = queued(runtime, job(2, name))
    work_until(run, lambda: server.listings > 1)
    before = cursor(runtime, run)
    work_until(run, lambda: server.listings > 5)
    assert cursor(runtime, run) == before

    [batch] = late
    server.batches[batch.id] = batch
    assert run.wait().status == "done" and server.billed_tasks == ["0", "1"]


def test_a_batch_that_is_never_listed_is_sent_again_in_time(runtime, server, job, monkeypatch):
    monkeypatch.setattr(collector, "SENDING_SECONDS", 0.3)
    errors = [Error(504, "api_error")]
    server.before_create = lambda batch: errors.pop() if errors else None
    began = time.time()
    assert runtime.run(job(1)).status == "done"
    assert server.batches["batch_0"].created >= began + 0.3


def test_a_failed_upload_leaves_no_batch_in_doubt(runtime, server, job, monkeypatch):
    monkeypatch.setattr(collector, "LISTING_SECONDS", 600)
    server.upload_errors = [Error(500, "server_error")]
    assert runtime.run(job(1, MODELS["openai"])).status == "done" and not server.listings


def test_a_batch_that_outlasts_the_cancel_is_unconfirmed_cost(
    runtime, server, job, monkeypatch, cli
):
    monkeypatch.setattr(collector, "CANCEL_SECONDS", 0)
    server.is_held = True
    server.minds_cancels = False
    run = queued(runtime, job(2))
    work_until(run, lambda: server.batches)
    assert run.unconfirmed_cost == 0
    assert (run.cancel().cost, run.unconfirmed_cost) == (0, pytest.approx(0.2))
    [listed] = json.loads(cli("runs", "--json", "--store", "store").stdout)
    assert listed["unconfirmed_cost"] == pytest.approx(0.2)

    server.is_held = False
    assert (run.cancel().cost, run.unconfirmed_cost) == (pytest.approx(0.02), 0)


@pytest.mark.parametrize("old", ["Old.", EXPIRED])
def test_a_retry_during_a_batch_takes_no_old_answer_and_buys_none(runtime, server, job, old):
    server.is_held = True
    run = queued(runtime, job(2))
    work_until(run, lambda: server.batches)
    run.retry("all/t0")
    work_until(run, lambda: len(server.batches) == 2)
    server.answer = lambda body: old if task_of(body) == "0" else "Kept."
    server.end(server.batches["batch_0"])
    work_until(run, lambda: run.agents[1].status == "done")

    server.answer = lambda body: "New."
    server.is_held = False
    assert run.wait().answer == ["New.", "Kept."] and server.sizes == [2, 1]
    assert run.cost == pytest.approx(0.01 * len(server.billed))


def test_a_retry_does_not_wait_for_the_old_batch(runtime, server, job):
    server.is_held = True
    run = queued(runtime, job(2))
    work_until(run, lambda: server.batches)
    run.retry("all/t0")
    work_until(run, lambda: len(server.batches) == 2)
    server.end(server.batches["batch_1"])
    work_until(run, lambda: run.agents[0].status == "done")


def test_a_cancelled_agents_expired_call_is_not_sent_again(runtime, server, job):
    server.is_held = True
    run = queued(runtime, job(2))
    work_until(run, lambda: server.batches)
    run.cancel(agent="all/t0")
    server.answer = lambda body: EXPIRED if task_of(body) == "0" else "Kept."
    server.is_held = False
    assert run.wait().answer[1] == "Kept." and server.sizes == [2]


def test_each_yields_an_agent_that_a_person_has_cancelled(runtime, server):
    @workflow
    async def each(ctx):
        briefs = {name: f"TASK {name}" for name in "ab"}
        return {name: found.status async for name, found in ctx.each("all", AGENT, briefs)}

    server.is_held = True
    run = queued(runtime, each)
    work_until(run, lambda: server.batches)
    run.cancel(agent="all/a")
    server.is_held = False
    assert run.wait().answer == {"a": "partial", "b": "done"}
