"""How async code calls the store: on a thread, and to the end whatever is cancelled."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from jitney.memory_store.db.database import Database

P = ParamSpec("P")
T = TypeVar("T")
own_loop: ContextVar[asyncio.AbstractEventLoop | None] = ContextVar("own_loop", default=None)
"""An event loop that jitney started for a sync call, and that serves nobody else."""


class StoreThreads:
    """The store's own threads, so that it never queues behind tools in the loop's executor."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._by_process: dict[int, ThreadPoolExecutor] = {}

    @property
    def is_direct(self) -> bool:
        """Calls are made on the loop itself, as going to a thread would cost more than the work."""
        return self._db.is_in_process and own_loop.get() is asyncio.get_running_loop()

    async def __call__(self, operation: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.is_direct:
            return operation(*args, **kwargs)
        process = os.getpid()  # threads do not cross a fork
        executor = self._by_process.get(process) or self._by_process.setdefault(
            process, ThreadPoolExecutor(self._db.threads, "jitney-store")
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
        if not future.cancelled():
            future.exception()  # the cancel takes its place, so asyncio need not log it
        raise
