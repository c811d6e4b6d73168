"""What a batch answered to a call, as it is stored until the call's agent takes it."""

from jitney.agents.blocks import Json
from jitney.agents.models import protocol
from jitney.agents.models.protocol import Denied, ModelError, Overflow, Reply, Transient, Usage
from jitney.agents.models.tariff import Tariff
from jitney.memory_store.run.batched_calls import BatchedCall
from jitney.memory_store.run.batches import Settled
from jitney.memory_store.run.ledger import Bill


class Lapsed(Denied):
    """The error for a call that may have been billed, but whose result cannot be had."""


_ERRORS: dict[str, type[ModelError]] = {
    kind.__name__: kind
    for kind in (
        *(ModelError, Denied, Lapsed, Transient, protocol.StaleThinking),
        *(Overflow, protocol.TooLarge, protocol.TooManyTokens, protocol.TooManyValues),
    )
}


def replied(call: BatchedCall, reply: Reply, bill: Bill) -> Settled:
    answer = {"content": reply.content, "stop": reply.stop, "stop_detail": reply.stop_detail}
    counts = {"usage": vars(reply.usage), "tariff": reply.tariff._asdict()}
    return Settled(call._replace(state="answered"), answer | counts, bill)


def failed(call: BatchedCall, error: ModelError) -> Settled:
    """A call that is worth another attempt goes back to the queue, while it has one left."""
    call = call._replace(attempts=call.attempts + 1)
    if isinstance(error, Transient) and call.attempts < call.most_attempts:
        return requeued(call)
    kind = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in _ERRORS)
    answer = {"error": kind, "message": str(error), "window": getattr(error, "window", None)}
    is_unserved = isinstance(error, Transient | Denied)
    return Settled(call._replace(state="unserved" if is_unserved else "answered"), answer)


def requeued(call: BatchedCall) -> Settled:
    return Settled(call._replace(state="queued"))


def revived(answer: Json) -> Reply | ModelError:
    if "error" not in answer:
        counts: Json = {"usage": Usage(**answer["usage"]), "tariff": Tariff(**answer["tariff"])}
        return Reply(**answer | counts)
    kind = _ERRORS[answer["error"]]
    message = answer["message"]
    return kind(message, answer["window"]) if issubclass(kind, Overflow) else kind(message)
