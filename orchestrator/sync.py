"""The sync API's way into the async core."""

import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from jitney.errors import UsageError
from jitney.memory_store.threads import own_loop

T = TypeVar("T")


def run_sync(work: Coroutine[Any, Any, T], *, instead: str) -> T:
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        running = None
    if running and not _shared.serves_others():
        work.close()
        raise UsageError(f"This call would block the running event loop. Use `await {instead}`.")
    gevent = sys.modules.get("gevent.monkey")
    if gevent and gevent.is_module_patched("threading"):
        return _shared.run(work)

    async def on_own_loop() -> T:
        own_loop.set(asyncio.get_running_loop())
        return await work

    return asyncio.run(on_own_loop())


class _SharedLoop:
    """One event loop for all the greenlets of gevent, as their thread can run only one.

    It has a greenlet of its own, which is what a patched Thread is, for as long as it has work.
    """

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread: threading.Thread | None = None
        self._users = 0

    def serves_others(self) -> bool:
        """Whether it is running, or a workflow's loop within it, and the caller is on neither."""
        return self._loop is not None and threading.current_thread() is not self._thread

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        self._users += 1
        try:
            if not self._loop:
                self._loop = asyncio.new_event_loop()
                self._thread = threading.Thread(target=self._serve, args=[self._loop], daemon=True)
                self._thread.start()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
            try:
                return future.result()
            finally:
                future.cancel()  # if the greenlet was killed
        finally:
            self._users -= 1

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        async def until_unused() -> None:
            while self._users or len(asyncio.all_tasks()) > 1:
                await asyncio.sleep(0.05)
            self._loop = None

        try:
            loop.run_until_complete(until_unused())
        finally:
            loop.close()


_shared = _SharedLoop()
os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]
