"""The batches of runs that are at rest. What they finished is still paid for, and kept."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from cachetools import TTLCache

from jitney.agents.models.endpoints import Endpoints
from jitney.errors import JitneyError, StoreError
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.batches.collector import Collector, until_ended
from jitney.log import log
from jitney.memory_store.run.batches import left_with_batches, with_open_batches
from jitney.memory_store.run.state import AT_REST
from jitney.memory_store.store import Store
from jitney.orchestrator.sync import run_sync

SWEEP_SECONDS = 5.0
RECONSIDER_SECONDS = 600
"""How long a worker passes over a run whose batches it cannot reach, as for want of a key."""


class _OutOfReach(Exception):
    """The error for batches that this process cannot look at."""


async def cancel_batches(store: Store, id: str) -> None:
    """Cancel the batches of a cancelled run and its descendants, and give them a moment to end."""

    async def look_at_all() -> bool:
        is_open = False
        for run in await store.off_loop(with_open_batches, store.db, id):
            try:
                if run not in unreachable:
                    is_open |= await _look(store, run, endpoints, at_once=True)
            except _OutOfReach:
                unreachable.add(run)
        return is_open

    unreachable: set[str] = set()
    endpoints = Endpoints(None)
    try:
        await until_ended(look_at_all)
    finally:
        await endpoints.aclose()


def cancel_batches_now(store: Store, id: str) -> None:
    """As `cancel_batches`, but it blocks."""
    if with_open_batches(store.db, id):
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop
            thread.submit(run_sync, cancel_batches(store, id), instead="run.cancel()").result()


class Sweeper:
    """A process's look at the batches that any run at rest has left."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._passed_over: TTLCache[str, bool] = TTLCache(10_000, RECONSIDER_SECONDS)

    async def sweep(self) -> None:
        store = self._store
        with suppress(StoreError):  # whoever needs the store reports that
            runs = await store.off_loop(lambda: left_with_batches(store.db) if store.exists else [])
            for run in (run for run in runs if run not in self._passed_over):
                endpoints = Endpoints(None)
                try:
                    await _look(store, run, endpoints, at_once=False)
                except _OutOfReach:
                    self._passed_over[run] = True
                finally:
                    await endpoints.aclose()

    @asynccontextmanager
    async def sweeping(self) -> AsyncIterator[None]:
        """Sweep at once, and then now and again for as long as the block lasts."""

        async def keep_sweeping() -> None:
            await asyncio.shield(first)
            while True:
                await asyncio.sleep(SWEEP_SECONDS)
                await self.sweep()

        first = asyncio.create_task(self.sweep())
        others = asyncio.create_task(keep_sweeping())
        try:
            yield
            await first
        finally:
            first.cancel()
            others.cancel()
            await asyncio.wait([first, others])


async def _look(store: Store, id: str, endpoints: Endpoints, *, at_once: bool) -> bool:
    """True if a batch is still open. Those of a run that is only stopped are left to go on."""
    if not (lease := await store.off_loop(store.leases.acquire, id)):
        return True
    try:
        record = store.record(id, lease)
        status = (await store.off_loop(record.state)).status
        if status not in AT_REST:
            return False  # it has been resumed
        collector = Collector(record, endpoints)
        is_open = await collector.collect(at_once=at_once, cancels=status != "stopped")
        if collector.lacking:
            raise Halt(f"Only the run's own code has {min(collector.lacking)}.")
        return is_open
    except (Halt, JitneyError) as error:
        log.warning("batches left for a resume", run=id, cause=str(error))
        raise _OutOfReach from error
    finally:
        await store.off_loop(store.leases.release, lease)
