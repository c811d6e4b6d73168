"""Showing other processes which steps of a workflow are at work."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from jitney.errors import StoreError
from jitney.memory_store.run.record import Record
from jitney.memory_store.threads import to_completion

SHOWN_AFTER_SECONDS = 0.2
"""A quicker step costs no write."""


@asynccontextmanager
async def shown_in_flight(record: Record, key: str) -> AsyncIterator[None]:
    """The work of one step. No failure here is the step's, as this is only for display."""
    started = time.time()
    adding: list[asyncio.Task[None]] = []

    async def add() -> None:
        with suppress(StoreError):
            await record.off_loop(record.running_steps.add, key, started)

    async def remove() -> None:
        await adding[0]
        with suppress(StoreError):
            await record.off_loop(record.running_steps.remove, key)

    timer = asyncio.get_running_loop().call_later(
        SHOWN_AFTER_SECONDS, lambda: adding.append(asyncio.create_task(add()))
    )
    try:
        yield
    finally:
        timer.cancel()
        if adding:
            # A cancel that comes now must not cost a step that has ended its result.
            with suppress(asyncio.CancelledError):
                await to_completion(remove())
