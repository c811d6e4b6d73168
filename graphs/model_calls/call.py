"""A model call, as the gateway is given it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jitney.agents.context.events import Event
from jitney.agents.context.journal import Journal
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import Reply, Request, Usage
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.record import Progress


class Kept(NamedTuple):
    """The part of a reply that is stored, in the transaction that pays for it."""

    events: Sequence[Event] = ()
    progress: Progress | None = None
    streamed: Sequence[NewEvent] = ()
    """The last of its text, for those who watch the run."""


async def _keep_nothing(reply: Reply, max_tokens: int) -> Kept:
    return Kept()


@dataclass(frozen=True)
class ModelCall:
    """A request for the gateway, with its endpoint and the journal that keeps its reply."""

    endpoint: Endpoint
    request: Request
    purpose: str
    """turn, summary or warm."""
    most_tokens: int
    """A size that the prompt cannot pass."""
    journal: Journal
    keep: Callable[[Reply, int], Awaitable[Kept]] = _keep_nothing
    """It is also given the `max_tokens` that was sent."""
    expected: Usage = field(default_factory=Usage)
    """A guess at the prompt's usage, for the rate limits. The reply corrects it."""
    may_shorten: bool = False
    """Near a cap, a shorter reply is better than none."""
    fallbacks: Sequence[Callable[[], "ModelCall"]] = ()
    """Each makes the same call for the next model to try."""
    on_text: Callable[[str], None] = lambda text: None
    on_queued: Callable[[], None] = lambda: None
    on_sent: Callable[[], None] = lambda: None
    step: str = ""
    """What tells it from the other calls that its agent makes before its journal grows."""
