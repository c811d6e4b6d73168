"""The one model gateway. Every call gets a slot, a reservation, its attempts and a bill here."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jitney.agents.context.events import Event
from jitney.agents.context.journal import Journal
from jitney.agents.models import prices
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import Denied, ModelError, Reply, Request, Transient
from jitney.agents.models.retry import retrying
from jitney.errors import StoreError
from jitney.graphs import telemetry
from jitney.graphs.execution import Execution
from jitney.graphs.faults import AgentError, Halt, halt_if_exhausted
from jitney.memory_store.run.budgets import BudgetUse
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.ledger import Refusal, Reservation
from jitney.memory_store.run.record import Progress
from jitney.memory_store.threads import to_completion

POLL_SECONDS = 0.1
"""Calls in other processes end without telling this one."""


class Unavailable(Halt):
    """The model cannot be reached, or will not serve this key."""


class Kept(NamedTuple):
    """What is stored of a reply, in the transaction that pays for it."""

    events: Sequence[Event] = ()
    progress: Progress | None = None
    streamed: Sequence[NewEvent] = ()
    """The last of its text, for those who watch the run."""


async def _keep_nothing(reply: Reply) -> Kept:
    return Kept()


@dataclass(frozen=True)
class ModelCall:
    endpoint: Endpoint
    request: Request
    purpose: str
    """turn, summary or warm."""
    most_tokens: int
    """A size that the prompt cannot pass."""
    journal: Journal
    keep: Callable[[Reply], Awaitable[Kept]] = _keep_nothing
    on_text: Callable[[str], None] = lambda text: None
    on_sent: Callable[[], None] = lambda: None


class Gateway:
    """The way to the models for all the runs of a Runtime, on any thread and event loop."""

    async def call(self, execution: Execution, call: ModelCall) -> Reply:
        """Raises ModelError for what is wrong with this request, and Halt for the run's limits."""
        # A warm-up is late if it queues. The ledger still counts it among the calls in flight.
        async with nullcontext() if call.purpose == "warm" else execution.call_slots:
            try:
                sleep = partial(_wait, execution.draining)
                async for attempt in retrying(call.request.agent, sleep):
                    with attempt:
                        reply = await self._attempt(execution, call)
            except Denied as error:
                raise Unavailable(f"{call.endpoint.name} refused: {error}") from error
            except Transient as error:
                raise Unavailable(f"{call.endpoint.name} is not answering: {error}") from error
        return reply

    async def _attempt(self, execution: Execution, call: ModelCall) -> Reply:
        record, id = execution.record, uuid.uuid4().hex[:16]
        try:
            await _reserve(execution, call, id)
        except asyncio.CancelledError:  # the reservation may have been made, but nothing was sent
            await record.off_loop(record.ledger.refund, id)
            raise
        try:
            reply = await _send(execution, call)
        except BaseException as error:
            was_refused = isinstance(error, ModelError) and not getattr(error, "billed", False)
            await record.off_loop(record.ledger.refund if was_refused else record.ledger.lose, id)
            raise
        else:
            await to_completion(_pay(execution, call, id, reply))
            return reply
        finally:
            execution.call_ended.set()
            execution.call_ended.clear()


async def _reserve(execution: Execution, call: ModelCall, id: str) -> None:
    """Wait until the call's worst case fits beside the calls in flight."""
    record, endpoint = execution.record, call.endpoint
    prompt, output = call.most_tokens, call.request.max_tokens
    cost = prices.worst_case(prompt, output, endpoint.price_at(prompt))
    worst = Reservation(id, call.request.agent, call.purpose, endpoint.name, cost, prompt + output)
    while True:
        execution.raise_if_draining()
        match await record.off_loop(record.ledger.reserve, worst):
            case None:
                return
            case Refusal("max_cost", used, cap):
                raise Halt(
                    f"It has used ${used:.2f} of its ${cap:.2f}, and the next call "
                    f"could cost ${cost:.2f}. Raise max_cost (--max-cost) to go on."
                )
            case Refusal("max_tokens", used, cap):
                raise Halt(
                    f"It has used {used:,} of its {cap:,} tokens, and the next call "
                    f"could take {worst.tokens:,}. Raise max_tokens (--max-tokens) to go on."
                )
            case Refusal("budget", standing=BudgetUse() as use):
                raise Halt(_out_of_budget(use, worst))
        await _wait(execution.call_ended, POLL_SECONDS)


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


async def _send(execution: Execution, call: ModelCall) -> Reply:
    provider, _, model = call.endpoint.name.partition(":")
    attributes = {"provider.name": provider, "request.model": model or provider}
    attributes |= {"agent.id": call.request.agent}
    call.on_sent()
    try:
        with telemetry.span("chat", model or provider, execution.run.id, attributes) as span:
            reply = await call.endpoint.provider.reply(call.request, call.on_text)
            telemetry.describe_call(span, call.request, reply)
            return reply
    except (ModelError, StoreError):
        raise
    except Exception as error:
        halt_if_exhausted(error)
        raise AgentError from error


async def _pay(execution: Execution, call: ModelCall, id: str, reply: Reply) -> None:
    """Where a reply is paid for: its bill and its place in the journal are one transaction."""
    record = execution.record
    bill = prices.bill(reply.usage, call.endpoint.price_at(reply.usage.prompt))
    is_paid = False

    def write(events: list[NewEvent]) -> None:
        nonlocal is_paid
        record.record_reply(id, bill, [*kept.streamed, *events], kept.progress)
        is_paid = True

    try:
        kept = await call.keep(reply)
        await call.journal.append(*kept.events, write=write)
    except Exception as error:
        if is_paid or isinstance(error, StoreError):
            raise
        await record.off_loop(record.ledger.pay, id, bill)  # one that cannot be kept was billed too
        raise AgentError from error


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
