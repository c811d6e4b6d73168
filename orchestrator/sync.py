"""The sync API's way into the async core."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from jitney.errors import UsageError
from jitney.memory_store.threads import own_loop

T = TypeVar("T")


def run_sync(work: Coroutine[Any, Any, T], *, instead: str) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        work.close()
        raise UsageError(f"This call would block the running event loop. Use `await {instead}`.")

    async def on_own_loop() -> T:
        own_loop.set(asyncio.get_running_loop())
        return await work

    return asyncio.run(on_own_loop())
