"""How async code calls the store: on a thread, and to the end whatever is cancelled."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class StoreThreads:
    """The store's own threads, so that it never queues behind tools in the loop's executor."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._by_process: dict[int, ThreadPoolExecutor] = {}

    async def __call__(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        process = os.getpid()  # threads do not cross a fork
        executor = self._by_process.get(process) or self._by_process.setdefault(
            process, ThreadPoolExecutor(self._count, "jitney-store")
        )
        return await to_completion(asyncio.wrap_future(executor.submit(operation, *args, **kwargs)))

    def close(self) -> None:
        """The threads end once their work is done. The next call starts new ones."""
        self._by_process.pop(os.getpid(), None)


async def to_completion(work: Awaitable[T]) -> T:
    """Await `work`. If the caller is cancelled, the work still ends before the cancel is raised."""
    future = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future])
        raise
