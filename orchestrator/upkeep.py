"""What a worker does beside its runs, for as long as it lives."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

from jitney.errors import StoreError
from jitney.memory_store.store import Store
from jitney.memory_store.workers import PRESENT_SECONDS
from jitney.orchestrator import erasure
from jitney.orchestrator.left_batches import Sweeper

SWEEP_SECONDS = 600


@asynccontextmanager
async def upkeep(store: Store, names: Iterable[str]) -> AsyncIterator[None]:
    """For a worker that serves the agents and workflows with these names."""
    id = uuid.uuid4().hex
    chores = [_sweep(store), _announce(store, id, set(names))]
    tasks = [*map(asyncio.create_task, chores)]
    try:
        async with Sweeper(store).sweeping():
            yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


async def _sweep(store: Store) -> None:
    """A run may be deleted from another machine, which cannot reach this one's cache."""
    while not store.is_local:
        with suppress(StoreError, OSError):
            await asyncio.to_thread(erasure.sweep, store)
        await asyncio.sleep(SWEEP_SECONDS)


async def _announce(store: Store, id: str, names: set[str]) -> None:
    """It waits a moment first, so that a worker which finds nothing to do writes nothing."""
    await asyncio.sleep(1)
    try:
        while True:
            is_announced = False
            with suppress(StoreError):
                await store.off_loop(store.workers.announce, id, names)
                is_announced = True
            await asyncio.sleep(PRESENT_SECONDS / 3)
    finally:
        if is_announced:  # else the store is away, and would hold up the worker's exit
            with suppress(StoreError):
                await store.off_loop(store.workers.leave, id)
