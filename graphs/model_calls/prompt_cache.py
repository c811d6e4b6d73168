"""The provider's prompt cache: writing each entry once, and keeping it alive."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from jitney.agents.context.events import Configured
from jitney.agents.context.journal import Journal
from jitney.agents.context.view import View
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import ModelError, Reply
from jitney.graphs.faults import Halt, Interrupted
from jitney.graphs.model_calls.call import ModelCall
from jitney.memory_store.codec import digest

CACHE_SECONDS = 300
MARGIN_SECONDS = 30


class SharedPrefixes:
    """The setups that agents share, and whether each is in the cache yet.

    An entry can be read only once its writer's reply has begun, so the first agent goes alone.
    """

    def __init__(self) -> None:
        self._written: dict[str, tuple[asyncio.Event, float]] = {}
        self._last: tuple[Configured | None, str] = (None, "")
        """The last setup and its digest, as agents of one kind start in a row."""

    @asynccontextmanager
    async def turn_of(self, view: View) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call when the reply begins."""
        if view.turn:
            yield lambda: None
            return
        setup, key = self._last
        if setup != view.setup:
            key = digest(vars(view.setup))
            self._last = (view.setup, key)
        now = time.time()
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


class KeepAlive:
    """The lifetime of one agent's cache, and its renewal while the agent waits."""

    def __init__(self, used: float) -> None:
        self._until = used + CACHE_SECONDS
        self._renewing: asyncio.Task[None] | None = None

    @property
    def is_cold(self) -> bool:
        return time.time() > self._until

    def touch(self) -> None:
        self._until = time.time() + CACHE_SECONDS

    def start(
        self, send: Callable[[ModelCall], Awaitable[Reply]], endpoint: Endpoint, journal: Journal
    ) -> None:
        """Renew the last request's entry for as long as that is cheaper than writing it again."""
        view = journal.view
        price = endpoint.price_at(view.size)
        can_warm = endpoint.can_warm and not view.fallback
        if self._renewing or not (can_warm and price.cache_read and price.cache_write):
            return
        request = replace(view.request(0, view.turns[:-1] or view.turns), agent=journal.agent)
        renew = partial(send, ModelCall(endpoint, request, "warm", view.most_tokens, journal))
        times = int(price.cache_write / price.cache_read) - 1
        self._renewing = asyncio.create_task(self._renew(renew, times))

    async def stop(self) -> None:
        if self._renewing:
            renewing = self._renewing
            self._renewing = None
            renewing.cancel()
            await asyncio.gather(renewing, return_exceptions=True)

    async def _renew(self, renew: Callable[[], Awaitable[Reply]], times: int) -> None:
        with suppress(Halt, Interrupted, ModelError):
            for _ in range(times):
                await asyncio.sleep(self._until - MARGIN_SECONDS - time.time())
                if self.is_cold or not (await renew()).usage.cache_read:
                    return
                self.touch()
