"""The one model gateway. Every call gets a slot, a reservation, its attempts and a bill here."""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type

from jitney.agents.models import retry
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import Denied, ModelError, RateLimited, Reply, Request, Transient
from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import AgentError, Batched, Halt, halt_if_exhausted
from jitney.graphs.model_calls.admission import Admission, Patience, sleep
from jitney.graphs.model_calls.batches.agent_calls import BatchAnswer, keep_reply, store_call
from jitney.graphs.model_calls.batches.answers import Lapsed
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.outage import Outage, give_up
from jitney.graphs.model_calls.rate_limits import Blocked, Ticket
from jitney.graphs.model_calls.service import Service
from jitney.graphs.tracing import telemetry, traces
from jitney.log import log
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.threads import to_completion

_BLOCKED = {
    "down": "its last calls failed",
    "paused": "it has asked for a pause",
    "limited": "its rate limit leaves too little time before the deadline",
}


class Gateway:
    """The way to the models for all the runs of a Runtime, on any thread and event loop."""

    def __init__(self) -> None:
        self._services: dict[str, Service] = {}

    async def call(
        self, execution: Execution, call: ModelCall, answers: Sequence[BatchAnswer] = ()
    ) -> Reply:
        """The reply of the call's model, or of the first of its fallbacks that answers.

        Raises ModelError for what is wrong with this request, Halt for the run's limits or an
        outage, and Postponed for an outage that the run may wait out. A call for a batch is stored,
        and raises Batched. When it is made again, one of `answers` is for it.
        """
        fallbacks = list(call.fallbacks)
        outages = []
        if answer := next((answer for answer in answers if answer.is_for(call)), None):
            call, fallbacks = _from_model(answer.call.model, call)
        while True:
            if answer:
                result = await _take(execution, call, answer)
                answer = None
            else:
                result = await self._ask(execution, call, has_fallback=bool(fallbacks))
            if isinstance(result, Reply):
                return result
            outages.append(result)
            if not fallbacks:
                raise await give_up(execution, outages)
            call = fallbacks.pop(0)()
            record = execution.record
            event = fallback_event(
                call.request.agent, result.call.endpoint, call.endpoint, result.cause
            )
            await record.off_loop(record.journals.append, [event])

    async def _ask(
        self, execution: Execution, call: ModelCall, *, has_fallback: bool
    ) -> Reply | Outage:
        patience = partial(Patience.of, execution.run, call, has_fallback=has_fallback)
        if call.endpoint.is_batched:
            await store_call(execution, call, patience())
            raise Batched
        id = call.endpoint.service
        service = self._services.get(id) or self._services.setdefault(id, Service(id))
        # A warm-up is late if it queues, and so is an agent that a message has woken, whose
        # sub-agents fill the queue. The ledger still counts both among the calls in flight.
        is_urgent = call.purpose == "warm" or call.journal.view.detached
        async with nullcontext() if is_urgent else execution.call_slots:
            return await _Attempts(execution, service, call, patience()).make()


def _from_model(key: str, call: ModelCall) -> tuple[ModelCall, list[Callable[[], ModelCall]]]:
    """The call to the model of its chain that a batch has answered for, and the fallbacks left."""
    for place, make in enumerate([lambda: call, *call.fallbacks]):
        if (batches := (made := make()).endpoint.batches) and batches.key == key:
            return made, list(call.fallbacks[place:])
    return call, list(call.fallbacks)  # the models have been changed since


async def _take(execution: Execution, call: ModelCall, answer: BatchAnswer) -> Reply | Outage:
    """Go on with a batch's answer, as if the call had just been given it."""
    record = execution.record
    outcome = answer.outcome
    if isinstance(outcome, Lapsed):
        raise Halt(str(outcome))
    if isinstance(outcome, Transient | Denied):
        await record.off_loop(record.batched_calls.withdraw, call.request.agent)
        return Outage(call, str(outcome), None if isinstance(outcome, Denied) else 0)

    async def play(request: Request, on_text: Callable[[str], None]) -> Reply:
        if isinstance(outcome, ModelError):
            raise outcome
        on_text("")
        if outcome.text:
            on_text(outcome.text)
        return outcome

    reply = await _send(execution, call, play)
    await keep_reply(record, call, reply, answer.call.max_tokens)
    return reply


def fallback_event(agent: str, model: Endpoint, to: Endpoint, cause: str) -> NewEvent:
    data = {"model": model.name, "to": to.name, "cause": cause}
    log.info("fallback", agent=agent, **data)
    return NewEvent("fallback", data, agent)


@dataclass
class _Attempts:
    """The attempts of one call on one model, until it answers or the call's patience ends."""

    execution: Execution
    service: Service
    call: ModelCall
    patience: Patience
    _failures: int = 0
    _refusals: int = 0
    # Of the latest attempt:
    _ticket: Ticket = field(init=False)
    _queued: float = 0
    _sent: float = 0
    _delay: float = 0
    _down_for: float = 0

    async def make(self) -> Reply | Outage:
        try:
            return await self._try()  # nearly all succeed, and `AsyncRetrying` is dear to set up
        except Transient as error:
            failures = [error]

        async def attempt() -> Reply | Outage:
            if failures:
                raise failures.pop()
            return await self._try()

        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Transient),
            after=self._note_failure,
            wait=lambda _: self._delay,
            stop=self._should_stop,
            before_sleep=self._announce_retry,
            sleep=partial(sleep, self.execution),
            retry_error_callback=self._outage,
        )
        return await retrying(attempt)

    async def _try(self) -> Reply | Outage:
        self.call.on_queued()
        self._queued = time.monotonic()
        admission = Admission(self.execution, self.service, self.call, self.patience)
        if isinstance(ticket := await admission.wait(), Blocked):
            return Outage(self.call, _BLOCKED[ticket.why], ticket.delay)
        self._ticket = ticket
        self._sent = time.monotonic()
        try:
            return await _attempt(admission, ticket)
        except Denied as error:
            # It may be this key's fault alone, so the service is not held to be down.
            return Outage(self.call, str(error), None)

    async def _note_failure(self, state: RetryCallState) -> None:
        """Choose the delay, and tell the service's other callers."""
        error = _error_of(state)
        counted = copy(state)
        counted.attempt_number = self._failures + 1  # or mere queueing would lengthen the delay
        self._delay = retry.delay(error, counted)
        self._down_for = 0.0
        record = self.execution.record
        db = self.execution.store.db
        if isinstance(error, RateLimited) and self._delay <= retry.MAX_WAIT_SECONDS:
            refused = self.service.refused(self._ticket, error, self._sent, self._delay)
            await record.off_loop(refused.commit, db)
            self._refusals += 1
            self._failures += not self.service.has_answered_since(self._queued)  # else it queues
        else:
            is_certain = self._delay > self.patience.longest_pause
            failed = self.service.failed(is_certain=is_certain, wait=error.wait or 0)
            self._down_for = await record.off_loop(failed.commit, db)
            self._failures += 1

    def _should_stop(self, state: RetryCallState) -> bool:
        return (
            self._failures >= self.patience.attempts
            or self._refusals >= retry.MAX_REFUSALS
            or not self.patience.sits_out(self._delay)
            or bool(self._down_for and self.patience.has_way_out)
        )

    async def _announce_retry(self, state: RetryCallState) -> None:
        call = self.call
        record = self.execution.record
        cause = str(_error_of(state))
        data = {"model": call.endpoint.name, "cause": cause, "wait": round(self._delay, 1)}
        log.warning("retry", agent=call.request.agent, **data)
        await record.off_loop(record.journals.emit, "retry", data, call.request.agent)
        call.on_queued()

    def _outage(self, state: RetryCallState) -> Outage:
        error = _error_of(state)
        if error.wait and error.wait >= self._down_for:
            cause = f"{error} (try in {self._delay:,.0f} s)"
            return Outage(self.call, cause, self._delay, is_stated=True)
        return Outage(self.call, str(error), self._down_for)


def _error_of(state: RetryCallState) -> Transient:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Transient)
    return error


async def _attempt(admission: Admission, ticket: Ticket) -> Reply:
    """Send a call that has been admitted, and close its reservation."""
    execution = admission.execution
    call = admission.call
    record = execution.record
    sent = time.monotonic()
    if admission.max_tokens != call.request.max_tokens:
        call = replace(call, request=replace(call.request, max_tokens=admission.max_tokens))
    try:
        reply = await _send(execution, call, call.endpoint.provider.reply)
    except BaseException as error:
        await admission.payment.close_unanswered(error)
        raise
    else:
        news = admission.service.answered(ticket, reply, sent)
        await to_completion(admission.payment.pay_and_keep(call, reply))
    finally:
        execution.call_ended.set()
        execution.call_ended.clear()
    if news:
        await record.off_loop(news.commit, execution.store.db)
    return reply


async def _send(
    execution: Execution,
    call: ModelCall,
    ask: Callable[[Request, Callable[[str], None]], Awaitable[Reply]],
) -> Reply:
    provider, _, model = call.endpoint.name.partition(":")
    attributes = {"provider.name": provider, "request.model": model or provider}
    attributes |= {"agent.id": call.request.agent}
    call.on_sent()
    try:
        with (
            telemetry.span("chat", model or provider, execution.run.id, attributes) as span,
            traces.model_call(call) as traced,
        ):
            reply = await ask(call.request, call.on_text)
            telemetry.describe_call(span, call.request, reply)
            if traced:
                traced.end_model_call(call, reply)
            return reply
    except (ModelError, StoreError):
        raise
    except Exception as error:
        halt_if_exhausted(error)
        raise AgentError from error
