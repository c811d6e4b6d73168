"""An agent's messages, for a chat window. They come from its journal, so none is ever cleared."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from jitney.agents.context import events
from jitney.errors import UsageError
from jitney.memory_store.run.agent_names import agent_named
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.record import Record

Role = Literal["user", "assistant", "tool", "notice"]
_SHOWN = (
    events.Configured,
    events.Tasked,
    events.Messaged,
    events.Noticed,
    events.Replied,
    events.Returned,
    events.Ended,
)


@dataclass(frozen=True)
class Message:
    """One message of an agent's transcript."""

    role: Role
    """`user` for its task and what it was sent, and `notice` for the runtime's own words."""
    text: str
    time: float
    cursor: int
    """That of its event."""
    turn: int
    """The agent's turn that it belongs to, or follows."""
    calls: list[dict[str, Any]] = field(default_factory=list)
    """An assistant's: each has an `id`, a `tool` and `arguments`."""
    call: str = ""
    """A tool's: the id of the call that it answers."""
    error: bool = False
    files: list[str] = field(default_factory=list)
    """A user's: the paths of the uploads that came with it."""


def transcript(record: Record, agent: str | None = None) -> list[Message]:
    """An agent's messages in order. One that is queued shows once the agent has been given it."""
    if agent in (None, LEAD) and record.state().spec.is_workflow:
        raise UsageError(
            f"Run {record.id} is a workflow, which has no lead. Name one of its agents."
        )
    name = LEAD if agent is None else agent
    agents = record.agents
    state = agents.from_origins([LEAD])[0] if name == LEAD else agent_named(agents, name)
    if state is None:
        return []
    reader = _Reader(record, state)
    for stored in record.journals.of_kinds(state.id, [event.kind for event in _SHOWN]):
        reader.add(stored)
    return reader.messages


class _Reader:
    """A fold of one journal into messages."""

    def __init__(self, record: Record, agent: AgentState) -> None:
        self._record = record
        self._agent = agent
        self.messages: list[Message] = []
        self._answers = record.agents.answers() if agent.id == LEAD else {}
        self._turn = 0
        self._results_at = 0
        """Where the next result goes: before a message that came while its call was open."""
        self._is_withheld = False
        """A hook has yet to pass what the model says, so only its results are shown."""

    def add(self, stored: StoredEvent) -> None:
        def message(role: Role, text: str, **details: Any) -> Message:
            return Message(role, text, stored.time, stored.cursor, self._turn, **details)

        match event := events.revive(stored.kind, stored.data):
            case events.Configured():
                self._is_withheld = bool(event.hooks) and event.checks_output is not False
            case events.Tasked():
                self.messages.append(message("user", event.text))
            case events.Messaged():
                self.messages.append(message("user", event.text, files=event.files))
            case events.Noticed():
                self.messages.append(message("notice", event.text))
            case events.Returned():
                details = {"call": event.call, "error": event.error}
                self.messages.insert(self._results_at, message("tool", event.text, **details))
                self._results_at += 1
            case events.Replied():
                self._turn = event.turn
                text = "" if self._is_withheld else _text_of(event)
                if (calls := _calls_of(event)) or text:
                    self.messages.append(message("assistant", text, calls=calls))
                self._results_at = len(self.messages)
            case events.Ended() if result := self._result(stored, event):
                last = self.messages[-1] if self.messages else None
                if last and last.role == "assistant" and not last.calls:
                    self.messages[-1] = replace(last, text=result)
                else:
                    self.messages.append(message("assistant", result))

    def _result(self, stored: StoredEvent, end: events.Ended) -> str | None:
        """The result as the user gets it, unless the agent's last reply says it well enough."""
        agent = self._agent
        if agent.id == LEAD and end.status == "done":
            later = (text for cursor, text in self._answers.items() if cursor > stored.cursor)
            if (answer := next(later, None)) is not None:
                return answer
        if self._turn and not self._is_withheld:
            return None
        if not agent.ended or stored.seq != self._record.journals.length(agent.id):
            return None
        text = agent.result.get("text") or self._record.findings.read(agent.finding)
        return text and text.removesuffix("\n")


def _text_of(reply: events.Replied) -> str:
    return "\n".join(block["text"] for block in reply.content if block["type"] == "text")


def _calls_of(reply: events.Replied) -> list[dict[str, Any]]:
    return [
        {"id": block["id"], "tool": block["name"], "arguments": block["input"]}
        for block in reply.content
        if block["type"] == "tool_use"
    ]
