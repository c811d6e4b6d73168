"""One process's side of a model service: the line of its calls, and its news for the store."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import RateLimited, Reply, Usage
from jitney.graphs.model_calls.rate_limits import Blocked, ServiceState, Ticket, quotas
from jitney.memory_store.rate_limits import RateUpdate

T = TypeVar("T")
News = Callable[[ServiceState, float], None]


class Service:
    """One process's line of calls to a model.

    It is used from any thread and event loop. `sent` is a time by `time.monotonic`.
    """

    def __init__(self, id: str) -> None:
        self._id = id
        self.is_limited = False
        """The store has a row for it. Until then, calls neither line up nor take its lock."""
        self._has_failed = False
        self._news: deque[News] = deque()
        """Replies that the store has yet to hear of. They ride with the next reservation."""
        self._answers: deque[float] = deque(maxlen=64)
        self._answered_at = 0.0
        self._locks: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def line(self, run: str) -> AsyncIterator[None]:
        """Wait for the head of the line. A run has one call in it, so runs take turns.

        Only the head books a place in the store, so processes take turns too, and what is learned
        of a limit applies to the very next call.
        """
        loop = asyncio.get_running_loop()
        of_run, of_all = (self._locks.setdefault(k, asyncio.Lock()) for k in ((loop, run), loop))
        async with of_run, of_all:
            yield

    def admission(
        self,
        endpoint: Endpoint,
        expected: Usage,
        held: Ticket | None,
        *,
        minds_outage: bool,
        longest_delay: float = math.inf,
    ) -> RateUpdate[Ticket | Blocked]:
        """Book a call. One that `held` a ticket and has waited for it keeps its place."""
        own = _own_limits(endpoint)

        def book(state: ServiceState, now: float) -> Ticket | Blocked:
            minds = minds_outage and not (held and held.is_probe)
            if blocked := state.blocked(now, minds_outage=minds):
                return blocked
            if held:
                return state.redeem(held, now)
            return state.book(expected, own, now, longest_delay)

        def look(stored: Any, now: float) -> tuple[Any, Ticket | Blocked]:
            if stored is None:
                return None, Ticket(0, expected)
            self.is_limited = True
            return stored, Blocked("paused", 0.001)  # so the call comes again, with the lock

        if self.is_limited or own:
            return self._update(book)
        return RateUpdate(self._id, look, is_locked=False)

    def answered(self, ticket: Ticket, reply: Reply, sent: float) -> RateUpdate[None] | None:
        """Note a reply. If the others must hear of it at once, this gives what tells them."""
        stated = quotas(reply.headers)
        ended = time.monotonic()
        self._answers.append(ended)
        self._answered_at = ended
        if not (stated or self.is_limited):
            return None

        def note(state: ServiceState, now: float) -> None:
            shift = now - time.monotonic()
            state.note_answer(ticket, reply.usage, stated, sent + shift, ended + shift)

        self._news.append(note)
        is_urgent = self._has_failed or not stated.keys() <= ticket.marks.keys()
        return self._update(lambda state, now: None) if is_urgent else None

    def refused(
        self, ticket: Ticket, error: RateLimited, sent: float, pause: float
    ) -> RateUpdate[None]:
        answers = self._answers.copy()
        stated = quotas(error.headers)
        rate = 60 * len(answers) / max(time.monotonic() - answers[0], 1) if answers else 0
        return self._update(
            lambda state, now: state.note_refusal(
                ticket, stated, sent + now - time.monotonic(), now, pause, rate
            )
        )

    def failed(self, *, is_certain: bool, wait: float) -> RateUpdate[float]:
        """Its result is the seconds for which the service is now held to be down."""

        def note(state: ServiceState, now: float) -> float:
            state.note_failure(now, is_certain=is_certain, wait=wait)
            return state.down_until - now

        return self._update(note)

    def has_answered_since(self, moment: float) -> bool:
        """Any call, of any process."""
        return self._answered_at > moment

    def _update(self, change: Callable[[ServiceState, float], T]) -> RateUpdate[T]:
        def apply(stored: Any, now: float) -> tuple[Any, T]:
            state = ServiceState.load(stored, now)
            while self._news:  # under the store's lock, so on one thread at a time
                self._news.popleft()(state, now)
            result = change(state, now)
            stored = state.dump(now)
            self.is_limited = stored is not None
            self._has_failed = state.failures > 0
            self._answered_at = max(self._answered_at, state.answered_at + time.monotonic() - now)
            return stored, result

        return RateUpdate(self._id, apply)


def _own_limits(endpoint: Endpoint) -> Mapping[str, float]:
    tokens = "own input" if endpoint.name.startswith("anthropic:") else "own tokens"
    limits = {"own requests": endpoint.requests_per_minute, tokens: endpoint.tokens_per_minute}
    return {name: limit for name, limit in limits.items() if limit}
