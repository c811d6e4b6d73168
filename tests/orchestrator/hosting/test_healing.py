"""A fleet goes on by itself, whatever one run holds and whatever the store does meanwhile."""

import asyncio
import threading
from contextlib import contextmanager, suppress

import pytest
from postgres_server import shared
from support import eventually, own_cache, store_of

from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.memory_store.codec import pack
from jitney.memory_store.db import connections
from jitney.memory_store.db.database import Unavailable
from jitney.memory_store.run import leases
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.store import Store
from jitney.orchestrator.hosting import watch, worker


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")


@workflow
async def quick(ctx):
    return "served"


@contextmanager
def working(runtime, *targets):
    async def work():
        task = asyncio.create_task(runtime.awork(*targets))
        await asyncio.to_thread(leave.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    leave = threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(work()))
    thread.start()
    try:
        yield
    finally:
        leave.set()
        thread.join()


def held_workflow():
    """A workflow, the runs of it that are in their step, and the event that lets them end."""
    inside = []
    may_end = threading.Event()

    async def hold(name):
        inside.append(name)
        while not may_end.is_set():
            await asyncio.sleep(0.02)

    @workflow
    async def held(ctx, name):
        await ctx.step("hold", hold, name)

    return held, inside, may_end


@pytest.mark.parametrize(
    "spec", [b"\0\x11", pack({"target": "quick"}), pack([]), None], ids=range(4)
)
def test_a_damaged_run_is_stopped_listed_and_removed_and_blocks_no_other(runtime, cli, spec):
    for id in ("deleted", "purged", "sound"):
        runtime.submit(quick, id=id, tenant=id)
    store_of(runtime).db.execute("UPDATE runs SET spec = ? WHERE id <> 'sound'", spec)

    runtime.work(quick, until_idle=True)

    assert [run.status for run in runtime.runs()] == ["done", "stopped", "stopped"]
    assert "the spec is damaged" in runtime.get("deleted").reason
    assert "purged" in cli("runs", "--store", "store").stdout
    assert cli("delete", "deleted", "--store", "store").returncode == 0
    runtime.purge("purged")
    assert [run.id for run in runtime.runs()] == ["sound"]


def test_runs_that_a_worker_cannot_serve_hide_no_other_however_many(runtime):
    namesakes = [runtime.submit(Agent("quick", model="offline"), "Go") for _ in range(10)]
    odd = runtime.submit(Agent(model="offline"), "Go")
    spec = store_of(runtime).get(odd.id).spec.to_json() | {"agent": {"unknown": 1}}
    store_of(runtime).record(odd.id).scope.update_run(spec=pack(spec))
    last = runtime.submit(quick)

    runtime.work(quick, concurrency=1, until_idle=True)

    assert last.status == "done"
    assert {run.status for run in [*namesakes, odd]} == {"queued"} and odd.reason


def test_a_busy_worker_takes_new_runs_and_one_run_at_a_time_that_saw_two_deaths(runtime):
    held, inside, may_end = held_workflow()
    runtime.submit(held, "long")
    with working(runtime, held, quick):
        eventually(lambda: inside)
        with store_of(runtime).db.transaction():
            for name in ("first", "second"):
                record = store_of(runtime).record(runtime.submit(held, name).id)
                record.scope.update_run(status="running", crashes=1)
        eventually(lambda: len(inside) > 1)
        assert runtime.submit(quick).wait(60).answer == "served"
        assert inside == ["long", "first"]
        may_end.set()
        eventually(lambda: {run.status for run in runtime.runs()} == {"done"})


def test_polling_reads_no_runs_arguments(runtime, monkeypatch):
    held, inside, may_end = held_workflow()
    runtime.submit(held, "large")
    runtime.submit(Agent("held", model="offline"), "A namesake, which is passed over.")
    with working(runtime, held):
        eventually(lambda: inside)
        looks = []
        read = []
        unowned = Store.unowned
        from_json = RunSpec.from_json
        monkeypatch.setattr(Store, "unowned", lambda *args: looks.append(1) or unowned(*args))
        eventually(lambda: looks)
        monkeypatch.setattr(RunSpec, "from_json", lambda data: read.append(1) or from_json(data))
        eventually(lambda: len(looks) > 3)
        assert read == []
        may_end.set()


def test_runs_go_on_by_themselves_after_an_outage_too_long_to_wait_out(monkeypatch, caplog):
    monkeypatch.setattr(connections, "RESTART_SECONDS", 0.1)
    for module in (leases, watch, worker):
        monkeypatch.setattr(module, "LEASE_SECONDS", 1.0)
    held, inside, may_end = held_workflow()
    with Runtime(shared().clean_database()) as runtime:
        runs = [runtime.submit(held, name) for name in "ab"]
        with working(runtime, held):
            eventually(lambda: len(inside) == 2)
            shared().stop()
            try:
                may_end.set()
                eventually(lambda: caplog.text.count("run stopped") == 2)
            finally:
                shared().start()
            eventually(lambda: [run.status for run in runs] == ["done", "done"])


def test_after_an_outage_a_worker_gives_owners_time_to_renew_their_leases(runtime, monkeypatch):
    def fail_once(store, *args):
        if not failed:
            failed.append(1)
            raise Unavailable("It is away.")
        return unowned(store, *args)

    failed = []
    unowned = Store.unowned
    monkeypatch.setattr(Store, "unowned", fail_once)
    monkeypatch.setattr(worker, "LEASE_SECONDS", 3600)
    begun = runtime.submit(quick)
    store_of(runtime).record(begun.id).scope.update_run(status="running")
    with working(runtime, quick):
        assert runtime.submit(quick).wait(60).status == "done"
        assert begun.status == "running"


def test_a_run_whose_every_write_is_cut_off_fails_in_the_end(runtime, monkeypatch):
    def cut_off(*_):
        raise Unavailable("The connection was lost.")

    monkeypatch.setattr(Record, "record_reply", cut_off)
    run = runtime.run(Agent(model=ScriptedModel(["Done."])), "Go")
    assert (run.status, "lost the store" in run.reason) == ("failed", True)


@pytest.mark.parametrize("status", ["done", "waiting"])
def test_a_settled_run_stays_so_if_its_caller_is_cancelled_while_the_deps_close(tmp_path, status):
    @workflow
    async def job(ctx):
        if status == "waiting":
            await ctx.receive("signed")

    async def main():
        async def connect(_):
            yield
            closing.set()
            await asyncio.Future()

        closing = asyncio.Event()
        async with Runtime(tmp_path / "store", deps=connect) as runtime:
            caller = asyncio.create_task(runtime.arun(job, id="r"))
            await closing.wait()
            caller.cancel()
            await asyncio.wait([caller])
            return (await runtime.aget("r")).status

    assert asyncio.run(main()) == status
