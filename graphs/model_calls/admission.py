"""Letting one attempt at a model call through the run's caps and the service's rate limits."""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from jitney.agents.models import retry
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Interrupted, Postponed
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.caps import over_limit
from jitney.graphs.model_calls.payment import HOW_TO_PRICE, Payment
from jitney.graphs.model_calls.rate_limits import Blocked, Ticket
from jitney.graphs.model_calls.service import Service
from jitney.memory_store.run.ledger import Refusal, Reservation
from jitney.memory_store.run.state import RunState
from jitney.memory_store.threads import to_completion

T = TypeVar("T")
POLL_SECONDS = 0.1
"""Calls in other processes end without telling this one."""
NOTABLE_SECONDS = 1
"""A shorter wait is no event."""
ROOM_SECONDS = 30.0
"""How soon a call asks again while the batches of other runs take up its room."""
LONGEST_ROOM_SECONDS = 1_800.0
SHORTEST_REPLY = 1_024
"""Tokens. With room for fewer, a model that thinks would seldom finish."""


@dataclass(frozen=True)
class Patience:
    """The time that a call stays with one model before it takes its way out, or stops the run."""

    has_way_out: bool
    """It has a fallback, or may wait in the queue. So it is not sent to a service that is down."""
    until: float | None = None
    """The Unix time past which it does not wait, so that a fallback can meet the deadline."""

    @classmethod
    def of(cls, run: RunState, call: ModelCall, *, has_fallback: bool) -> "Patience":
        """Half of the time to the deadline is kept for the fallback."""
        until = (time.time() + run.deadline) / 2 if has_fallback and run.deadline else None
        return cls(has_fallback or bool(run.max_wait) or call.purpose == "warm", until)

    @property
    def attempts(self) -> int:
        return retry.FEW_ATTEMPTS if self.has_way_out else retry.ATTEMPTS

    @property
    def longest_pause(self) -> float:
        """The most seconds for which a service that is up may ask to be left alone."""
        return retry.SHORT_WAIT_SECONDS if self.has_way_out else retry.MAX_WAIT_SECONDS

    @property
    def seconds_left(self) -> float:
        return math.inf if self.until is None else max(self.until - time.time(), POLL_SECONDS)

    def sits_out(self, pause: float) -> bool:
        return pause <= min(self.longest_pause, self.seconds_left)


@dataclass
class Admission:
    """One attempt's wait for its reservation. Until it has one, a crash loses nothing."""

    execution: Execution
    service: Service
    call: ModelCall
    patience: Patience

    def __post_init__(self) -> None:
        call = self.call
        self.payment = Payment(
            self.execution,
            call.request.agent,
            call.purpose,
            call.endpoint.name,
            call.endpoint.listing,
        )
        self.max_tokens = call.request.max_tokens
        """As reserved: fewer than the call asks for, if only a shorter reply fits the caps."""
        self._held: Ticket | None = None

    async def wait(self) -> Ticket | Blocked:
        """With a ticket, the attempt's worst case is reserved. Raises Halt if it cannot be."""
        execution = self.execution
        async with self.payment.reserving(HOW_TO_PRICE):
            while True:
                execution.raise_if_draining()
                if self._must_line_up():
                    outcome = await _unless_draining(execution, self._try_in_line())
                else:
                    outcome = await self._try()
                match outcome:
                    case Blocked("paused", delay) if self.patience.sits_out(delay):
                        # Out of the line, so that a call with less patience learns of the pause.
                        self._held = None
                        await self._sit_out(delay)
                    case Ticket() | Blocked():
                        return outcome
                    case Refusal("busy"):
                        await _wait_for(execution.call_ended, POLL_SECONDS)
                    case Refusal(held_by="batches"):
                        raise await self._wait_for_batches()
                    case Refusal():
                        self._shorten(outcome)

    def _must_line_up(self) -> bool:
        is_limited = self.service.is_limited or self.call.endpoint.has_rate_limits
        return is_limited and not self._held and self.call.purpose != "warm"

    async def _try_in_line(self) -> Ticket | Blocked | Refusal | None:
        seconds = self.patience.seconds_left if self.patience.until else None
        line = self.service.line(self.execution.run.id)
        try:
            async with asyncio.timeout(seconds) as timeout, line:
                timeout.reschedule(None)
                return await self._try()
        except TimeoutError:
            return Blocked("limited", 0)

    async def _try(self) -> Ticket | Blocked | Refusal | None:
        """Try to reserve. None once it has waited for the time of a ticket, which it then holds."""
        call = self.call
        rate = self.service.admission(
            call.endpoint,
            call.expected,
            self._held,
            minds_outage=self.patience.has_way_out,
            longest_delay=self.patience.seconds_left,
        )
        outcome = await self.payment.reserve(self._worst_case(), rate)
        if isinstance(outcome, Ticket) and outcome.delay:
            self._held = outcome
            await self._sit_out(outcome.delay)
            return None
        return outcome

    async def _sit_out(self, seconds: float) -> None:
        if seconds >= NOTABLE_SECONDS:
            await announce_wait(self.execution, self.call, "its rate limit", time.time() + seconds)
        await sleep(self.execution, seconds)

    def _worst_case(self) -> Reservation:
        return self.payment.worst_case(self.call.most_tokens, self.max_tokens)

    def _shorten(self, refusal: Refusal) -> None:
        """Ask for no more of a reply than the cap leaves room for."""
        worst = self._worst_case()
        self.max_tokens = self.payment.shortened(self.call.most_tokens, self.max_tokens, refusal)
        if self.max_tokens < shortest_reply(self.call):
            raise over_limit(refusal, worst, self.payment.worst_case(self.call.most_tokens, 0))

    async def _wait_for_batches(self) -> Postponed:
        """The call asks again ever less often. A batch that ends wakes a paused run sooner."""
        record = self.execution.record
        batches = await record.off_loop(record.batches.open)
        now = time.time()
        seconds = (now - batches[0].time) / 2 if batches else ROOM_SECONDS
        until = now + min(max(seconds, NOTABLE_SECONDS), LONGEST_ROOM_SECONDS)
        await announce_wait(self.execution, self.call, "room that a batch has reserved", until)
        return Postponed(until)


def shortest_reply(call: ModelCall) -> int:
    """The fewest tokens to which a call's reply may be held."""
    if not call.may_shorten:
        return call.request.max_tokens
    return SHORTEST_REPLY + call.endpoint.thinking_budget


async def announce_wait(execution: Execution, call: ModelCall, cause: str, until: float) -> None:
    record = execution.record
    data = {"model": call.endpoint.name, "cause": cause, "until": until}
    await record.off_loop(record.journals.emit, "wait", data, call.request.agent)


async def sleep(execution: Execution, seconds: float) -> None:
    """Wait, but raise Interrupted as soon as the run is told to stop."""
    await _wait_for(execution.draining, seconds)
    execution.raise_if_draining()


async def _wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def _unless_draining(execution: Execution, work: Coroutine[Any, Any, T]) -> T:
    """A run that is told to stop does not first wait for the head of the line."""
    working = asyncio.create_task(work)
    draining = asyncio.create_task(execution.draining.wait())
    try:
        await asyncio.wait([working, draining], return_when=asyncio.FIRST_COMPLETED)
    finally:
        draining.cancel()
        if working.cancel():
            await to_completion(asyncio.wait([working]))
    if working.cancelled():
        raise Interrupted
    return working.result()
