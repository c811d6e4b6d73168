"""Calls to a client that has no async form."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


async def on_own_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """The items of a generator that blocks, none of which may be None.

    The event loop's executor has only a few threads, which would limit the calls in flight.
    """
    loop = asyncio.get_running_loop()
    context = copy_context()
    thread = ThreadPoolExecutor(1, "jitney-model")

    def read() -> T | None:
        return context.run(lambda: next(items, None))

    try:
        while (item := await loop.run_in_executor(thread, read)) is not None:
            yield item
    finally:
        thread.submit(context.run, items.close)  # after the read that a cancel left running
        thread.shutdown(wait=False)
