"""An agent's journal, with the view that follows from it."""

import asyncio
from collections.abc import Callable, Sequence

from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.models.protocol import Request
from jitney.errors import UsageError
from jitney.memory_store.codec import encode
from jitney.memory_store.run.journals import Journals, NewEvent
from jitney.memory_store.run.record import Record
from jitney.memory_store.threads import to_completion

_PINNED = (
    events.Configured,
    events.Tasked,
    events.Budgeted,
    events.Messaged,
    events.Briefed,
    events.Detached,
)
"""The events that still shape the view after the turns around them have been summarised."""


Write = Callable[[list[NewEvent]], None]
"""An operation of the store that takes the events, and may do more in the same transaction."""


class Journal:
    """A working copy of one agent's events.

    They reach the view only once the store has committed them.
    """

    def __init__(self, record: Record, agent: str) -> None:
        self._record = record
        self.agent = agent
        self.view = View()
        self.cursor = 0
        self._appending = asyncio.Lock()

    def load(self) -> None:
        """Read only what the view needs, so that a long run resumes as fast as a short one."""
        journals = self._record.journals
        start = 1
        if summary := journals.last(self.agent, events.Summarised.kind):
            start = summary.data["resume_at"]
            for stored in journals.of_kinds(self.agent, [event.kind for event in _PINNED]):
                if stored.seq < start:
                    self._apply(stored.seq, events.revive(stored.kind, stored.data))
            self.view.turn = summary.data["through"]
        for stored in journals.read(self.agent, start):
            self._apply(stored.seq, events.revive(stored.kind, stored.data))

    async def append(self, *new: events.Event, write: Write | None = None) -> None:
        """A cancel cannot come between the commit and the change to the view."""
        if new or write:
            appending = self._append(new, write or self._record.journals.append)
            await (appending if self._record.off_loop.is_direct else to_completion(appending))

    async def _append(self, new: Sequence[events.Event], write: Write) -> None:
        async with self._appending:
            numbered = list(enumerate(new, self.cursor + 1))
            await self._record.off_loop(write, [to_store(e, self.agent, n) for n, e in numbered])
            for seq, event in numbered:
                self._apply(seq, event)

    def _apply(self, seq: int, event: events.Event) -> None:
        self.view.apply(seq, event)
        self.cursor = seq


def to_store(event: events.Event, agent: str, seq: int) -> NewEvent:
    return NewEvent(event.kind, vars(event), agent, seq, len(encode(events.as_file(event))))


def as_next(journals: Journals, agent: str, event: events.Event) -> NewEvent:
    """The next event of an agent that has no working copy of its journal."""
    return to_store(event, agent, journals.length(agent) + 1)


def replay(journals: Journals, agent: str, turn: int) -> Request:
    """The request that an agent sent in a turn."""
    view = View()
    for stored in journals.read(agent):
        event = events.revive(stored.kind, stored.data)
        if isinstance(event, events.Replied) and event.turn == turn:
            return view.request(event.max_tokens)
        view.apply(stored.seq, event)
    raise UsageError(f"{agent} has no turn {turn}. It has taken {view.turn}, counted from 1.")
