"""The one model gateway. Every call gets a slot, a reservation, its attempts and a bill here."""

import time
from contextlib import nullcontext
from dataclasses import replace

from jitney.agents.models import prices, retry
from jitney.agents.models.protocol import Denied, ModelError, RateLimited, Reply, Transient
from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import AgentError, halt_if_exhausted
from jitney.graphs.model_calls.admission import Admission, Patience, sleep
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

    async def call(self, execution: Execution, call: ModelCall) -> Reply:
        """The reply of the call's model, or of the first of its fallbacks that answers.

        Raises ModelError for what is wrong with this request, Halt for the run's limits or an
        outage, and Postponed for an outage that the run may wait out.
        """
        fallbacks = list(call.fallbacks)
        outages = []
        # A warm-up is late if it queues. The ledger still counts it among the calls in flight.
        async with nullcontext() if call.purpose == "warm" else execution.call_slots:
            while True:
                id = call.endpoint.service
                service = self._services.get(id) or self._services.setdefault(id, Service(id))
                patience = Patience.of(execution.run, call, has_fallback=bool(fallbacks))
                result = await _ask(execution, service, call, patience)
                if isinstance(result, Reply):
                    return result
                outages.append(result)
                if not fallbacks:
                    raise await give_up(execution, outages)
                call = fallbacks.pop(0)()
                record = execution.record
                event = fallback_event(result.call, call.endpoint.name, result.cause)
                await record.off_loop(record.journals.append, [event])


def fallback_event(call: ModelCall, to: str, cause: str) -> NewEvent:
    data = {"model": call.endpoint.name, "to": to, "cause": cause}
    log.info("fallback", agent=call.request.agent, **data)
    return NewEvent("fallback", data, call.request.agent)


async def _ask(
    execution: Execution, service: Service, call: ModelCall, patience: Patience
) -> Reply | Outage:
    """Make attempts on one model, until it answers or the call's patience ends."""
    record = execution.record
    db = execution.store.db
    failures = refusals = 0
    while True:
        call.on_queued()
        queued = time.monotonic()
        admission = Admission(execution, service, call, patience)
        if isinstance(ticket := await admission.wait(), Blocked):
            return Outage(call, _BLOCKED[ticket.why], ticket.delay)
        sent = time.monotonic()
        down_for = 0.0
        try:
            return await _attempt(admission, ticket)
        except Denied as error:
            # It may be this key's fault alone, so the service is not held to be down.
            return Outage(call, str(error), None)
        except Transient as error:
            cause = str(error)
            delay = retry.delay(error, failures)
            if isinstance(error, RateLimited) and delay <= retry.MAX_WAIT_SECONDS:
                await record.off_loop(service.refused(ticket, error, sent, delay).commit, db)
                refusals += 1
                failures += not service.has_answered_since(queued)  # else it is only queueing
            else:
                is_certain = delay > patience.longest_pause
                failed = service.failed(is_certain=is_certain, wait=error.wait or 0)
                down_for = await record.off_loop(failed.commit, db)
                failures += 1
            is_spent = failures >= patience.attempts or refusals >= retry.MAX_REFUSALS
            if is_spent or not patience.sits_out(delay) or (down_for and patience.has_way_out):
                if error.wait and error.wait >= down_for:
                    return Outage(call, f"{cause} (try in {delay:,.0f} s)", delay, is_stated=True)
                return Outage(call, cause, down_for)
        data = {"model": call.endpoint.name, "cause": cause, "wait": round(delay, 1)}
        log.warning("retry", agent=call.request.agent, **data)
        await record.off_loop(record.journals.emit, "retry", data, call.request.agent)
        call.on_queued()
        await sleep(execution, delay)


async def _attempt(admission: Admission, ticket: Ticket) -> Reply:
    """Send a call that has been admitted, and close its reservation."""
    execution = admission.execution
    call = admission.call
    id = admission.id
    record = execution.record
    sent = time.monotonic()
    if admission.max_tokens != call.request.max_tokens:
        call = replace(call, request=replace(call.request, max_tokens=admission.max_tokens))
    try:
        reply = await _send(execution, call)
    except BaseException as error:
        is_free = isinstance(error, ModelError) and not error.billed
        await record.off_loop(record.ledger.refund if is_free else record.ledger.lose, id)
        raise
    else:
        news = admission.service.answered(ticket, reply, sent)
        await to_completion(_pay(execution, call, id, reply))
    finally:
        execution.call_ended.set()
        execution.call_ended.clear()
    if news:
        await record.off_loop(news.commit, execution.store.db)
    return reply


async def _send(execution: Execution, call: ModelCall) -> Reply:
    provider, _, model = call.endpoint.name.partition(":")
    attributes = {"provider.name": provider, "request.model": model or provider}
    attributes |= {"agent.id": call.request.agent}
    call.on_sent()
    try:
        with (
            telemetry.span("chat", model or provider, execution.run.id, attributes) as span,
            traces.model_call(call) as traced,
        ):
            reply = await call.endpoint.provider.reply(call.request, call.on_text)
            telemetry.describe_call(span, call.request, reply)
            if traced:
                traced.end_model_call(call, reply)
            return reply
    except (ModelError, StoreError):
        raise
    except Exception as error:
        halt_if_exhausted(error)
        raise AgentError from error


async def _pay(execution: Execution, call: ModelCall, id: str, reply: Reply) -> None:
    """Where a reply is paid for: its bill and its place in the journal are one transaction."""
    record = execution.record
    bill = prices.bill(reply.usage, call.endpoint.price_at(reply.usage.prompt, reply.tariff))
    is_paid = False

    def write(events: list[NewEvent]) -> None:
        nonlocal is_paid
        record.record_reply(id, bill, [*kept.streamed, *events], kept.progress)
        is_paid = True

    try:
        kept = await call.keep(reply, call.request.max_tokens)
        await call.journal.append(*kept.events, write=write)
    except Exception as error:
        if is_paid or isinstance(error, StoreError):
            raise
        await record.off_loop(record.ledger.pay, id, bill)  # one that cannot be kept was billed too
        raise AgentError from error
