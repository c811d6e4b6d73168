"""Keeping the provider's prompt cache paid for once."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from jitney.agents.context.view import View
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import ModelError
from jitney.graphs.execution import Halt
from jitney.graphs.model_calls.gateway import Call, Calls
from jitney.memory_store.codec import digest

CACHE_SECONDS = 300
MARGIN_SECONDS = 30


class SharedPrefixes:
    """An entry can be read only once its writer's reply has begun, so the first goes alone."""

    def __init__(self) -> None:
        self._written: dict[str, tuple[asyncio.Event, float]] = {}

    @asynccontextmanager
    async def turn_of(self, view: View) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call when the reply begins."""
        if view.turn:
            yield lambda: None
            return
        key, now = digest(vars(view.setup)), time.time()
        written, used = self._written.get(key, (None, 0))
        if written and now < used + CACHE_SECONDS:
            await written.wait()
        else:
            written = asyncio.Event()
        self._written[key] = (written, now)
        try:
            yield written.set
        finally:
            written.set()


class Warmth:
    """How long one agent's cache lives, and renewing it while the agent waits."""

    def __init__(self, used: float) -> None:
        self._until = used + CACHE_SECONDS
        self._renewing: asyncio.Task[None] | None = None

    @property
    def is_cold(self) -> bool:
        return time.time() > self._until

    def touch(self) -> None:
        self._until = time.time() + CACHE_SECONDS

    def hold(self, calls: Calls, endpoint: Endpoint, agent: str, view: View) -> None:
        """Renew the last request's entry for as long as that is cheaper than writing it again."""
        price = endpoint.price_at(view.size)
        if self._renewing or not (endpoint.can_warm and price.cache_read and price.cache_write):
            return
        request = replace(view.request(0, view.turns[:-1] or view.turns), agent=agent)
        call = Call(endpoint, request, "warm", view.most_tokens)
        times = int(price.cache_write / price.cache_read) - 1
        self._renewing = asyncio.create_task(self._renew(calls, call, times))

    async def let_go(self) -> None:
        if self._renewing:
            renewing, self._renewing = self._renewing, None
            renewing.cancel()
            await asyncio.gather(renewing, return_exceptions=True)

    async def _renew(self, calls: Calls, call: Call, times: int) -> None:
        with suppress(Halt, ModelError):
            for _ in range(times):
                await asyncio.sleep(self._until - MARGIN_SECONDS - time.time())
                if self.is_cold or not (await calls.make(call)).usage.cache_read:
                    return
                self.touch()
