"""Owning a run: take it, work on it until it ends or must stop, and record how it stands."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from jitney.agents.equipment import Equipment
from jitney.errors import LeaseLost, StoreError, UsageError
from jitney.graphs.execution import Execution, Halt
from jitney.log import log
from jitney.memory_store.run.leases import Lease
from jitney.memory_store.run.record import ACTIVE, Record
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.watch import POLL_SECONDS, Signals, Stop, cause_to_stop, watching
from jitney.orchestrator.options import Order, Target

T = TypeVar("T")
MAX_CRASHES = 5


async def drive_or_follow(
    resources: Resources,
    id: str,
    target: Target,
    equipment: Equipment | None = None,
    signals: Signals | None = None,
) -> None:
    """Work on a queued run. While another process holds it, wait; if that one dies, take over."""
    store, has_said = resources.store, False
    while store.record(id).state().status in ACTIVE and not (signals and signals.stop):
        if lease := store.leases.acquire(id):
            with suppress(LeaseLost):
                await drive(resources, lease, target, equipment, signals)
            equipment = None
            continue
        if not has_said:
            log.info("waiting for the process that holds the run", run=id)
        has_said = True
        await asyncio.sleep(POLL_SECONDS)


async def drive(
    resources: Resources,
    lease: Lease,
    target: Target,
    equipment: Equipment | None = None,
    signals: Signals | None = None,
    *,
    gives_up: bool = False,
) -> None:
    """Do the owner's work, and give the lease back. A worker `gives_up` on a run that kills it."""
    record = resources.store.record(lease.run, lease)
    try:
        run = record.state()
        if gives_up and run.crashes_if_taken >= MAX_CRASHES:
            reason = f"{MAX_CRASHES} workers in a row died on it. Find the cause, then resume it."
            record.settle("failed", reason)
        elif record.begin():
            await _work(resources, record, target, equipment, signals)
    except UsageError as error:
        record.settle("stopped", str(error))
    except Halt as halt:
        record.settle(halt.status, halt.reason)
    except BaseException as error:
        with suppress(StoreError):
            is_fault = isinstance(error, Exception)
            record.settle("stopped", str(error) if is_fault else "It was interrupted.")
        raise
    finally:
        with suppress(StoreError):
            resources.store.leases.release(lease)


async def _work(
    resources: Resources,
    record: Record,
    target: Target,
    equipment: Equipment | None,
    signals: Signals | None,
) -> None:
    run = record.state()
    order = Order(run.id, run.name, run.spec, {"max_tokens": run.max_tokens})
    async with resources.runner(
        record, equipment or resources.checked_equipment(target, order)
    ) as runner:
        from jitney.graphs.entry import advance_run

        while True:
            outcome = await until_stopped(runner.execution, advance_run(runner, target), signals)
            if record.settle(*outcome):
                return


async def until_stopped(
    execution: Execution, work: Coroutine[Any, Any, T], signals: Signals | None
) -> T:
    """Do `work`, halting it when there is cause. Raises Halt if it had to be cut short."""
    task = asyncio.create_task(work)
    causes: list[Halt] = []

    def on_stop(stop: Stop) -> None:
        causes[:] = [stop.halt]
        execution.halt(stop.halt)
        if time.time() >= stop.by and not task.cancelling():
            task.cancel()

    try:
        if stop := cause_to_stop(execution.record):
            execution.halt(stop.halt)
        with watching(execution.record, execution.store.leases, signals, on_stop):
            await asyncio.wait([task])
    finally:
        task.cancel()
        await asyncio.wait([task])
    if task.cancelled() and causes:
        raise causes[0]
    return task.result()
