"""An agent's journal, with the view that follows from it."""

from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.models.protocol import Request
from jitney.errors import UsageError
from jitney.memory_store.codec import encode
from jitney.memory_store.run.journals import Journals

_PINNED = (events.Configured, events.Tasked, events.Budgeted, events.Messaged, events.Briefed)
"""The events that still shape the view after the turns around them have been summarised."""


class Journal:
    def __init__(self, journals: Journals, agent: str) -> None:
        """Read only what the view needs, so that a long run resumes as fast as a short one."""
        self._journals, self.agent = journals, agent
        self.view, self.cursor = View(), 0
        start = 1
        if summary := journals.last(agent, events.Summarised.kind):
            start = summary.data["resume_at"]
            for stored in journals.of_kinds(agent, [event.kind for event in _PINNED]):
                if stored.seq < start:
                    self._apply(stored.seq, events.revive(stored.kind, stored.data))
            self.view.turn = summary.data["through"]
        for stored in journals.read(agent, start):
            self._apply(stored.seq, events.revive(stored.kind, stored.data))

    def append(self, event: events.Event) -> None:
        size = len(encode(events.as_file(event)))
        self._journals.append(self.agent, self.cursor + 1, event.kind, vars(event), size)
        self._apply(self.cursor + 1, event)

    def _apply(self, seq: int, event: events.Event) -> None:
        self.view.apply(seq, event)
        self.cursor = seq


def replay(journals: Journals, agent: str, turn: int) -> Request:
    """The request that an agent sent in a turn."""
    view = View()
    for stored in journals.read(agent):
        event = events.revive(stored.kind, stored.data)
        if isinstance(event, events.Replied) and event.turn == turn:
            return view.request(event.max_tokens)
        view.apply(stored.seq, event)
    raise UsageError(f"{agent} has no turn {turn}. It has taken {view.turn}, counted from 1.")
