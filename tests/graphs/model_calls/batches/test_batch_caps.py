"""A batch is reserved before it is sent, and what it finished is paid for whatever ends the run."""

import asyncio
import time

import pytest
from batch_server import MODELS, queued, work_until
from support import Strict, eventually, store_of

from jitney import Agent, Model, Price, Runtime, workflow
from jitney.graphs.model_calls import admission
from jitney.graphs.model_calls.batches import collector, resting, sender


def held(runtime, server, target, **options):
    """A run that has sent a batch which does not end, and that no process works on."""
    server.is_held = True
    before = len(server.batches)
    run = queued(runtime, target, **options)
    work_until(run, lambda: len(server.batches) > before and run.status == "queued")
    return run


def test_as_much_is_sent_as_fits_and_the_rest_in_further_batches(runtime, server, job):
    run = runtime.run(job(12), max_cost=0.55)
    assert run.status == "done" and server.sizes == [5, 5, 2]
    assert run.cost == pytest.approx(0.12)


def test_at_the_cap_the_first_agents_have_ended_and_a_resume_buys_only_the_rest(
    runtime, server, job
):
    run = runtime.run(job(12), max_cost=0.155)
    assert run.status == "stopped" and "Raise max_cost" in run.reason
    assert [agent.status == "done" for agent in run.agents] == [True] * 6 + [False] * 6

    assert run.resume(max_cost=1).wait().status == "done"
    assert server.billed_tasks == sorted(map(str, range(12)))


def test_the_last_reply_is_shortened_to_fit(runtime, server, job):
    run = runtime.run(job(1, max_output=16_000), max_cost=2)
    assert run.status == "done" and 1_990 < server.billed[0]["max_tokens"] <= 2_000


def test_a_cap_in_tokens_bounds_a_model_with_no_price(runtime, server, job):
    run = runtime.run(job(4, "anthropic:unlisted", price=None), max_tokens=4_500)
    assert run.status == "done" and max(server.sizes) < 4


def test_a_tenants_budget_holds_across_runs_with_no_process(runtime, server, job, monkeypatch):
    monkeypatch.setattr(sender, "ROOM_SECONDS", 0.05)
    monkeypatch.setattr(resting, "ROOM_SECONDS", 0.05)
    runtime.set_budget("acme", 0.35)
    target = job(3)
    first = held(runtime, server, target, tenant="acme")
    second = queued(runtime, target, tenant="acme")
    work_until(second, lambda: second.reason)
    assert second.reason == "It waits for 3 requests to be sent in a batch."
    assert server.sizes == [3]

    server.is_held = False
    assert first.wait().status == second.wait().status == "done"
    assert runtime.spent("acme") == pytest.approx(0.06)


def test_a_live_call_waits_for_the_room_that_a_batch_takes_up(runtime, server, monkeypatch):
    monkeypatch.setattr(admission, "NOTABLE_SECONDS", 0.05)
    dear = {"price": Price(0, 1_000), "max_output": 100}
    batched = Agent("batched", model=Model(MODELS["anthropic"], batch=True, **dear))
    live = Agent("live", model=Model(Strict(["Live."]), **dear))

    @workflow
    async def both(ctx):
        first = asyncio.create_task(ctx.run("batched", batched, "TASK 1"))
        await ctx.sleep("nap", 0.2)
        return [each.status for each in [await ctx.run("live", live, "Go."), await first]]

    run = held(runtime, server, both, max_cost=0.15)
    work_until(
        run,
        lambda: (
            "wait" in [event.kind for event in store_of(runtime).record(run.id).journals.after(0)]
        ),
    )
    record = store_of(runtime).record(run.id)
    record.batches.note(record.batches.open()[0], time=time.time() - 86_400)
    work_until(run, lambda: (record.batches.resting().until or 0) > time.time() + 1_000)
    server.is_held = False
    assert run.wait(10).answer == ["done", "done"]


def test_a_cancel_pays_for_what_had_finished_and_keeps_it(runtime, server, job, name, tmp_path):
    run = held(runtime, server, job(6, name))
    with Runtime(tmp_path / "store") as elsewhere:
        elsewhere.get(run.id).cancel()
    assert (run.status, run.cost, run.unconfirmed_cost) == ("cancelled", pytest.approx(0.03), 0)

    server.is_held = False
    assert run.resume().wait().status == "done"
    assert server.sizes == [6, 3] and server.billed_tasks == list("012345")


def test_a_worker_pays_for_a_batch_that_outlasts_the_cancel(runtime, server, job, monkeypatch):
    monkeypatch.setattr(collector, "CANCEL_SECONDS", 0)
    server.minds_cancels = False
    run = held(runtime, server, job(2)).cancel()
    assert (run.status, run.cost) == ("cancelled", 0)

    server.is_held = False
    eventually(lambda: runtime.work(until_idle=True) or run.cost)
    assert (run.status, run.cost) == ("cancelled", pytest.approx(0.02))


def test_a_workflow_that_ends_without_its_agents_cancels_their_batch(runtime, server):
    server.is_held = True
    model = Model(MODELS["anthropic"], batch=True, price=Price(0, 1_000), max_output=100)

    @workflow
    async def impatient(ctx):
        briefs = {name: f"TASK {name}" for name in "abcd"}
        work = asyncio.create_task(ctx.map("all", Agent("a", model=model), briefs))
        await ctx.receive("enough")
        work.cancel()

    run = runtime.run(impatient).signal("enough").wait()
    assert (run.status, run.cost) == ("done", pytest.approx(0.02))


@pytest.mark.parametrize(("minds_cancels", "spent"), [(True, 0.01), (False, 0.2)])
def test_a_deleted_runs_batch_is_cancelled_and_counts_for_its_tenant(
    runtime, server, job, monkeypatch, minds_cancels, spent
):
    monkeypatch.setattr(collector, "CANCEL_SECONDS", 2 * minds_cancels)
    server.minds_cancels = minds_cancels
    held(runtime, server, job(2), tenant="acme").delete()
    assert runtime.spent("acme") == pytest.approx(spent)


def test_a_run_that_is_moved_takes_its_batch_along(runtime, server, job, cli, tmp_path):
    target = job(2)
    held(runtime, server, target, id="r")
    assert cli("export", "r", "--store", "store", "--out", "moved").returncode == 0
    assert cli("import", "moved", "--store", "other").returncode == 0

    server.is_held = False
    with Runtime(tmp_path / "other") as other:
        assert other.run(target, id="r").cost == pytest.approx(0.02) and server.sizes == [2]


def test_a_fork_asks_anew_and_holds_no_reservation(runtime, server, job):
    fork = held(runtime, server, job(2), max_cost=0.25).fork(key="all", id="b")
    server.is_held = False
    assert fork.resume().wait().status == "done" and server.sizes == [2, 2]


def test_a_cancelled_agent_ends_without_waiting_and_its_reply_is_still_paid(runtime, server, job):
    run = held(runtime, server, job(2))
    run.cancel(agent="all/t0")
    work_until(run, lambda: run.agents[0].status == "partial")
    server.is_held = False
    assert run.wait().answer[1] == "Answer 1" and run.cost == pytest.approx(0.02)
