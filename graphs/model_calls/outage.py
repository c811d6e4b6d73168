"""What becomes of a call that no model answers: its run stops, or waits in the queue."""

import time
from dataclasses import dataclass

from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt, Postponed
from jitney.graphs.model_calls.admission import announce_wait
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.rate_limits import DOWN_SECONDS
from jitney.memory_store.run.record import Record

_BEGAN = "outage"
"""The kind of event that keeps when an agent's wait began, or None once it has given up."""


class ModelUnavailable(Halt):
    """The halt for a model that cannot be reached, or will not serve this key."""


@dataclass(frozen=True)
class Outage:
    """The reason why one model gave no answer."""

    call: ModelCall
    cause: str
    seconds: float | None
    """Until it is worth asking again. None if a person must act first."""
    is_stated: bool = False
    """The service gave those seconds itself, so asking sooner is of no use."""

    def __str__(self) -> str:
        verb = "refused" if self.seconds is None else "is not answering"
        return f"{self.call.endpoint.name} {verb}: {self.cause}"


async def give_up(execution: Execution, outages: list[Outage]) -> ModelUnavailable | Postponed:
    """The error to raise when each of a call's models has failed."""
    record = execution.record
    max_wait = execution.run.max_wait
    call = outages[0].call
    reason = "; ".join(map(str, outages))
    agent = call.request.agent
    now = time.time()
    if not max_wait or call.purpose == "warm" or all(o.seconds is None for o in outages):
        return ModelUnavailable(reason)
    since = await record.off_loop(_waiting_since, record, agent) or now
    left = since + max_wait - now
    waits = [
        (min(max(outage.seconds, DOWN_SECONDS[0]), left), outage)
        for outage in outages
        if outage.seconds is not None and left > (outage.seconds if outage.is_stated else 0)
    ]
    await record.off_loop(record.journals.emit, _BEGAN, since if waits else None, agent)
    if not waits:
        limit = f"It may wait no more than {max_wait:g} s. Raise max_wait (--max-wait), or resume."
        return ModelUnavailable(f"{reason.rstrip('.')}. {limit}")
    seconds, first = min(waits, key=lambda wait: wait[0])
    await announce_wait(execution, first.call, first.cause, now + seconds)
    return Postponed(now + seconds)


def _waiting_since(record: Record, agent: str) -> float | None:
    last = record.journals.latest(agent, [_BEGAN, "reply", "discard", "summary"])
    return last.data if last and last.kind == _BEGAN else None
