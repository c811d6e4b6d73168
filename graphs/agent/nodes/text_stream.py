"""A reply's text on its way into the events, for those who watch the run."""

import asyncio
import time

from jitney.agents.evidence.shown import REPAIR_NOTICE
from jitney.graphs.agent.active import ActiveAgent
from jitney.memory_store.run.journals import NewEvent

STREAM_SECONDS = 0.1


def is_shown(agent: ActiveAgent) -> bool:
    """Whether the text of the agent's next reply may be seen as it comes.

    A hook on the output must see it first. What an agent says while it mends its citations is
    only a part of the answer, or a remark on it.
    """
    return not (agent.hooks.has("on_output") or agent.view.notices[REPAIR_NOTICE])


class TextStream:
    """A sink that puts a reply's text among the events as it arrives.

    It serves the lead, or a workflow's agent. A sub-agent's text comes whole, with its reply.
    """

    def __init__(self, agent: ActiveAgent) -> None:
        self._agent = agent
        self._held = ""
        self._offset = 0
        self._due = 0.0
        self._is_streamed = not agent.state.parent and is_shown(agent)
        self._is_replaced = False
        self._writing: asyncio.Task[None] | None = None

    def add(self, text: str) -> None:
        record = self._agent.record
        now = time.monotonic()
        if not text:  # an attempt begins
            self.begin_anew()
            self._due = now + STREAM_SECONDS
        elif self._is_streamed:
            self._held += text
            if now > self._due and (not self._writing or self._writing.done()):
                if self._writing:
                    self._writing.result()
                write = record.off_loop(record.journals.append, self.take())
                self._writing = asyncio.create_task(write)
                self._due = now + STREAM_SECONDS

    def begin_anew(self) -> None:
        """Drop the text so far. If some has been stored, an event will say that it is void."""
        self._is_replaced |= self._offset > 0
        self._held = ""
        self._offset = 0

    def take(self) -> list[NewEvent]:
        """The events that have not been stored."""
        id = self._agent.id
        events = [NewEvent("replaced", {}, id)] if self._is_replaced else []
        if self._held:
            piece = {"turn": self._agent.view.turn + 1, "offset": self._offset, "text": self._held}
            events.append(NewEvent("text", piece, id))
        self._offset += len(self._held)
        self._held = ""
        self._is_replaced = False
        return events

    async def flushed(self) -> None:
        if writing := self._writing:
            self._writing = None
            await writing
