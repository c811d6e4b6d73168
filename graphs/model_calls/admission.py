"""Letting one attempt at a model call through the run's caps and the service's rate limits."""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar
from uuid import uuid4

from jitney.agents.models import prices
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt, Interrupted
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.rate_limits import Blocked, Ticket
from jitney.graphs.model_calls.service import Service
from jitney.memory_store.run.budgets import BudgetUse
from jitney.memory_store.run.ledger import Refusal, Reservation
from jitney.memory_store.threads import to_completion

T = TypeVar("T")
POLL_SECONDS = 0.1
"""Calls in other processes end without telling this one."""
NOTABLE_SECONDS = 1
"""A shorter wait is no event."""
SHORTEST_REPLY = 1_024
"""Tokens. With room for fewer, a model that thinks would seldom finish."""


@dataclass
class Admission:
    execution: Execution
    service: Service
    call: ModelCall
    patience: float
    """The longest pause of the service that it sits out."""
    minds_outage: bool
    """It has somewhere else to go, so it is not sent to a service that is down."""
    id: str = field(default_factory=lambda: uuid4().hex[:16])
    """Of its reservation."""

    def __post_init__(self) -> None:
        self.max_tokens = self.call.request.max_tokens
        """As reserved: fewer than the call asks for, if only a shorter reply fits the caps."""
        self._held: Ticket | None = None

    async def wait(self) -> Ticket | Blocked:
        """With a ticket, the attempt's worst case is reserved. Raises Halt if it cannot be."""
        execution, record = self.execution, self.execution.record
        try:
            while True:
                execution.raise_if_draining()
                if self._must_line_up():
                    outcome = await _unless_draining(execution, self._try_in_line())
                else:
                    outcome = await self._try()
                if isinstance(outcome, Ticket | Blocked):
                    return outcome
                if outcome and outcome.limit == "busy":
                    await wait_for(execution.call_ended, POLL_SECONDS)
                elif outcome:
                    self._shorten(outcome)
        except (asyncio.CancelledError, Interrupted):  # it may be reserved, but was not sent
            await record.off_loop(record.ledger.refund, self.id)
            raise

    def _must_line_up(self) -> bool:
        is_limited = self.service.is_limited or self.call.endpoint.has_rate_limits
        return is_limited and not self._held and self.call.purpose != "warm"

    async def _try_in_line(self) -> Ticket | Blocked | Refusal | None:
        async with self.service.line(self.execution.run.id):
            while (outcome := await self._try()) is None and not self._held:
                pass  # the service was paused, and the call keeps the head of the line
            return outcome

    async def _try(self) -> Ticket | Blocked | Refusal | None:
        """None once it has waited for its ticket's time, or for the end of a pause.

        Nothing is reserved during that wait, so a crash then loses nothing.
        """
        call, record = self.call, self.execution.record
        rate = self.service.admission(
            call.endpoint, call.expected, self._held, minds_outage=self.minds_outage
        )
        match outcome := await record.off_loop(record.ledger.reserve, self._worst_case(), rate):
            case Ticket(delay) if delay:
                self._held = outcome
            case Blocked("paused", delay) if delay <= self.patience:
                self._held = None
            case _:
                return outcome
        if delay >= NOTABLE_SECONDS:
            await announce_wait(self.execution, call, "its rate limit", time.time() + delay)
        await wait_for(self.execution.draining, delay)
        return None

    def _worst_case(self) -> Reservation:
        call, prompt, output = self.call, self.call.most_tokens, self.max_tokens
        cost = prices.worst_case(prompt, output, call.endpoint.price_at(prompt))
        agent, model = call.request.agent, call.endpoint.name
        return Reservation(self.id, agent, call.purpose, model, cost, prompt + output)

    def _shorten(self, refusal: Refusal) -> None:
        """Ask for no more of a reply than the cap leaves room for."""
        worst, (limit, used, cap, budget_use) = self._worst_case(), refusal
        if budget_use:
            raise over_limit(refusal, worst)
        if limit == "max_tokens":
            excess = used + worst.tokens - cap
        else:
            rate = self.call.endpoint.price_at(self.call.most_tokens).output / 1e6
            excess = (used + worst.cost - cap) / rate if rate else self.max_tokens
        self.max_tokens -= math.ceil(excess)
        shortest = SHORTEST_REPLY + self.call.endpoint.thinking_budget
        if not self.call.may_shorten or self.max_tokens < shortest:
            raise over_limit(refusal, worst)


def over_limit(refusal: Refusal, call: Reservation) -> Halt:
    """The stop of a run whose next call does not fit a cap or a budget."""
    limit, used, cap, budget_use = refusal
    if budget_use:
        return Halt(_out_of_budget(budget_use, call))
    if limit == "max_tokens":
        return Halt(
            f"It has used {used:,} of its {cap:,} tokens, and the next call "
            f"could take {call.tokens:,}. Raise max_tokens (--max-tokens) to go on."
        )
    return Halt(
        f"It has used ${used:.2f} of its ${cap:.2f}, and the next call "
        f"could cost ${call.cost:.2f}. Raise max_cost (--max-cost) to go on."
    )


def _out_of_budget(use: BudgetUse, call: Reservation) -> str:
    tenant, amount, period, tokens = use.budget
    if period != "ever":
        return (
            f"The tenant {tenant!r} has used ${use.cost:.2f} of its budget of ${amount:.2f} a "
            f"{period}, and the next call could cost ${call.cost:.2f}. Raise the budget "
            f"(set_budget, jitney budget), or resume the run next {period}."
        )
    if use.cost + call.cost > amount:
        return (
            f"The runs that share its cap have used ${use.cost:.2f} of ${amount:.2f}, and the next "
            f"call could cost ${call.cost:.2f}. Raise max_cost (--max-cost) to go on."
        )
    return (
        f"The runs that share its cap have used {use.tokens:,} of {tokens:,} tokens, and the next "
        f"call could take {call.tokens:,}. Raise max_tokens (--max-tokens) to go on."
    )


async def announce_wait(execution: Execution, call: ModelCall, cause: str, until: float) -> None:
    record, data = execution.record, {"model": call.endpoint.name, "cause": cause, "until": until}
    await record.off_loop(record.journals.emit, "wait", data, call.request.agent)


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def _unless_draining(execution: Execution, work: Coroutine[Any, Any, T]) -> T:
    """A run that is told to stop does not first wait for the head of the line."""
    working, draining = asyncio.create_task(work), asyncio.create_task(execution.draining.wait())
    try:
        await asyncio.wait([working, draining], return_when=asyncio.FIRST_COMPLETED)
    finally:
        draining.cancel()
        if working.cancel():
            await to_completion(asyncio.wait([working]))
    if working.cancelled():
        raise Interrupted
    return working.result()
