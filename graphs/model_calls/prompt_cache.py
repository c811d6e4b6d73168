"""The provider's prompt cache: writing each entry once, and keeping it alive."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial

from jitney.agents.context.events import Configured
from jitney.agents.context.journal import Journal
from jitney.agents.context.view import CACHED, View
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import ModelError, Reply, Request
from jitney.graphs.faults import Halt, Interrupted
from jitney.graphs.model_calls.call import ModelCall
from jitney.memory_store.codec import digest

CACHE_SECONDS = 300
MARGIN_SECONDS = 30
WORTH_WRITING = 0.15
"""The least chance of another turn at which a turn is written to the cache.

A write costs a quarter of the input price, and a read saves nearly all of it.
"""


class SharedPrefixes:
    """The setups that agents share, whether each is in the cache yet, and when such agents end.

    An entry can be read only once its writer's reply has begun, so the first agent goes alone.
    """

    def __init__(self) -> None:
        self._written: dict[str, tuple[asyncio.Event, float]] = {}
        self._last: tuple[Configured | None, str] = (None, "")
        """The last setup and its digest, as agents of one kind start in a row."""
        self._replies: Counter[Hashable] = Counter()
        self._followed: Counter[Hashable] = Counter()
        """By setup and turn, how many replies there were, and how many were not the last."""

    def request(self, view: View, max_tokens: int) -> Request:
        """The view's request. It writes nothing to the cache that is unlikely to be read."""
        request = view.request(max_tokens)
        place = _place(view, request.turn)
        chance = (self._followed[place] + 1) / (self._replies[place] + 2)
        is_last = chance < WORTH_WRITING or (request.turn == 1 and not request.tools)
        return _without_last_write(request) if is_last else request

    @asynccontextmanager
    async def turn_of(self, view: View) -> AsyncIterator[Callable[[], None]]:
        """Yields what to call when the reply begins."""
        before = view.turn
        number = before - (view.task.turn if view.task else 0)
        if number and not (view.turns[-1].calls or view.discards):  # it was sent back to work
            self._followed[_place(view, number)] += 1
        async with nullcontext(lambda: None) if before else self._first_turn(view) as reply_began:
            yield reply_began
        if view.turn > before:
            place = _place(view, number + 1)
            self._replies[place] += 1
            self._followed[place] += bool(view.turns[-1].calls)

    @asynccontextmanager
    async def _first_turn(self, view: View) -> AsyncIterator[Callable[[], None]]:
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


def _place(view: View, turn: int) -> Hashable:
    return hash((view.setup.model, view.setup.prompt)), turn


def _without_last_write(request: Request) -> Request:
    """The last mark goes back to where the turn before had it, so that all up to there is read."""
    messages = list(request.messages)
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    for index, mark in zip(reversed(users), ({}, CACHED), strict=False):
        *blocks, last = messages[index]["content"]
        last = {name: value for name, value in last.items() if name not in CACHED} | mark
        messages[index] = messages[index] | {"content": [*blocks, last]}
    return replace(request, messages=messages)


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
