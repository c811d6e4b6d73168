"""A run's events as AG-UI's messages, and as the events that build those in a client.

All that a client sees of a run's work passes through here, live or in a snapshot.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ag_ui import core

from jitney.memory_store.run.agents import LEAD
from jitney.orchestrator.events import Event
from jitney.orchestrator.serving.ag_ui.thread import ANSWERED, SAID, reply_id

Outgoing = Iterator[core.BaseEvent]
_DELEGATING = ("delegate", "python")


@dataclass
class _Speaker:
    """An agent, or the run itself, and what it is in the middle of."""

    started: core.SubagentStartedEvent | None = None
    message: core.AssistantMessage | None = None
    """That of its latest turn, if the turn has anything to show."""
    is_writing: bool = False
    """The reply that `message` belongs to has yet to come."""
    calls: dict[str, core.ToolCall] = field(default_factory=dict)
    """Those that have no result yet, by the model's ids, which are not unique in a run."""

    @property
    def tag(self) -> dict[str, Any]:
        return {"subagent_run_id": self.started.subagent_run_id} if self.started else {}


class Conversation:
    """What one client may see of a run. Ids come from cursors, so all requests agree."""

    def __init__(self, *, is_trusted: bool) -> None:
        self.answer: Any = None
        """The value of the latest answer, if it has one."""
        self.is_rewritten = False
        """Text that the client has was replaced, which only a snapshot can tell it."""
        self._is_trusted = is_trusted
        self._messages: list[core.Message] = []
        self._speakers = {"": _Speaker(), LEAD: _Speaker()}
        self._open: set[str] = set()
        """The ids of the messages that this stream has started and not ended."""
        self._asked: dict[str, dict[str, Any]] = {}
        """By approval, the ids of its call and its sub-agent."""
        self._questions: set[str] = set()
        self._answered: set[str] = set()

    def shows(self, agent: str) -> bool:
        return self._is_trusted or agent in ("", LEAD)

    def add(self, event: Event) -> Outgoing:
        data = event.data
        if not self.shows(event.agent):
            return
        if event.kind in ("task", "text", "reply", "result") and event.agent not in self._speakers:
            yield self._start(event)
        if not (speaker := self._speakers.get(event.agent)):
            return
        if event.kind == SAID:
            yield from self._whole(core.UserMessage(id=data["id"], content=data["text"]))
        elif event.kind == ANSWERED:
            self._answered.add(data["id"])
        elif event.kind == "text":
            yield from self._text(speaker, event)
        elif event.kind == "reply":
            yield from self._reply(speaker, event)
        elif event.kind == "replaced":
            yield from self._drop(speaker)
        elif event.kind == "result":
            yield from self._result(speaker, event)
        elif event.kind == "answer":
            yield from self._answer(speaker, event)
        elif event.kind == "approval":
            yield from self._approval(speaker, data)
        elif event.kind == "decision":
            yield from self._decision(data)
        elif event.kind == "end" and speaker.started:
            yield from self._end(speaker, event)

    def opening(self, held: list[str]) -> Outgoing:
        """What brings a client up to date, given the ids of the messages that it holds."""
        self._open = set()
        yield from filter(None, (speaker.started for speaker in self._speakers.values()))
        ids = [message.id for message in self._messages if message.role != "tool"]
        kept = [*filter(set(ids).__contains__, held)]
        if kept != ids[: len(kept)]:  # a client adds what it lacks at the end, and moves nothing
            yield core.MessagesSnapshotEvent(messages=[])
        yield self.snapshot()

    def snapshot(self) -> core.MessagesSnapshotEvent:
        self.is_rewritten = False
        return core.MessagesSnapshotEvent(messages=self._messages)

    def closing(self) -> Outgoing:
        """What ends all that is open in this stream."""
        for speaker in self._speakers.values():
            yield from self._stop_writing(speaker)
            if speaker.started:
                outcome = core.SubagentFinishedSuspendedOutcome()
                yield core.SubagentFinishedEvent(**speaker.tag, outcome=outcome)

    def place_of(self, approval: str) -> dict[str, Any]:
        """The fields of an interrupt that tie it to a call and a sub-agent."""
        return self._asked.get(approval, {})

    def _start(self, event: Event) -> core.SubagentStartedEvent:
        above, _, name = event.agent.rpartition("/")
        parent = self._speakers.get(above or LEAD, _Speaker())
        calls = [call.id for call in parent.calls.values() if call.function.name in _DELEGATING]
        started = core.SubagentStartedEvent(
            subagent_run_id=f"{event.agent}:{event.cursor}",
            name=name,
            description=event.data["text"] if event.kind == "task" else None,
            parent_subagent_run_id=parent.tag.get("subagent_run_id"),
            parent_tool_call_id=calls[0] if len(calls) == 1 else None,
        )
        self._speakers[event.agent] = _Speaker(started)
        return started

    def _end(self, speaker: _Speaker, event: Event) -> Outgoing:
        yield from self._stop_writing(speaker)
        del self._speakers[event.agent]
        status = event.data["status"]
        if status == "done":
            yield core.SubagentFinishedEvent(**speaker.tag)
        else:
            yield core.SubagentErrorEvent(**speaker.tag, message=event.data["cause"], code=status)

    def _text(self, speaker: _Speaker, event: Event) -> Outgoing:
        if event.data["offset"] == 0:
            # Text that no reply has followed was cut off, as by a crash.
            yield from self._drop(speaker) if speaker.is_writing else ()
            speaker.message = None
        speaker.is_writing = True
        yield from self._write(speaker, event, event.data["text"])

    def _reply(self, speaker: _Speaker, event: Event) -> Outgoing:
        text = event.data["text"] or ""
        if not speaker.is_writing:
            speaker.message = None
        yield from self._settle(speaker, event, text)
        for index, call in enumerate(event.data["calls"]):
            message = self._message_of(speaker, event)
            id = f"{event.agent}:{event.cursor}:{index}"
            arguments = call["arguments"] if self._is_trusted else {}
            function = core.FunctionCall(
                name=call["tool"], arguments=json.dumps(arguments, ensure_ascii=False)
            )
            speaker.calls[call["id"]] = core.ToolCall(id=id, function=function)
            message.tool_calls = [*(message.tool_calls or ()), speaker.calls[call["id"]]]
            tags = {"tool_call_id": id, **speaker.tag}
            yield core.ToolCallStartEvent(
                **tags, tool_call_name=function.name, parent_message_id=message.id
            )
            yield core.ToolCallArgsEvent(**tags, delta=function.arguments)
            yield core.ToolCallEndEvent(**tags)

    def _result(self, speaker: _Speaker, event: Event) -> Outgoing:
        if not (call := speaker.calls.pop(event.data["call"], None)):
            return
        # Without any result, a client would show the call as at work for good.
        fields = {"tool_call_id": call.id, "content": "", **speaker.tag}
        if self._is_trusted:
            fields["content"] = event.data["text"]
            fields["metadata"] = {"isError": event.data["error"], "isCut": event.data["is_cut"]}
        self._messages.append(core.ToolMessage(id=f"{call.id}:result", **fields))
        yield core.ToolCallResultEvent(message_id=f"{call.id}:result", **fields)

    def _answer(self, speaker: _Speaker, event: Event) -> Outgoing:
        self.answer = event.data["value"]
        if speaker.message and speaker.message.tool_calls:
            speaker.message = None
        yield from self._settle(speaker, event, event.data["text"])
        speaker.message = None

    def _approval(self, speaker: _Speaker, data: dict[str, Any]) -> Outgoing:
        id = data["id"]
        call = speaker.calls.get(data["call"])
        self._asked[id] = {"tool_call_id": call and call.id, **speaker.tag}
        if data["is_question"] and data["tool"]:
            self._questions.add(id)
            yield from self._whole(core.AssistantMessage(id=f"ask:{id}", content=data["question"]))

    def _decision(self, data: dict[str, Any]) -> Outgoing:
        """A reply that an operator gave in the inbox is for the agent, not for the client."""
        if data["approved"] and data["id"] in self._questions and data["id"] in self._answered:
            yield from self._whole(core.UserMessage(id=reply_id(data["id"]), content=data["edit"]))

    def _whole(self, message: core.UserMessage | core.AssistantMessage) -> Outgoing:
        self._messages.append(message)
        yield core.TextMessageStartEvent(message_id=message.id, role=message.role)
        yield core.TextMessageContentEvent(message_id=message.id, delta=str(message.content))
        yield core.TextMessageEndEvent(message_id=message.id)

    def _settle(self, speaker: _Speaker, event: Event, text: str) -> Outgoing:
        """Make `text` the whole of the speaker's message."""
        shown = (speaker.message and speaker.message.content) or ""
        if shown != text and not (speaker.is_writing and text.startswith(shown)):
            yield from self._drop(speaker)
            shown = ""
        yield from self._write(speaker, event, text[len(shown) :])
        yield from self._stop_writing(speaker)

    def _write(self, speaker: _Speaker, event: Event, text: str) -> Outgoing:
        if not text:
            return
        message = self._message_of(speaker, event)
        message.content = (message.content or "") + text
        if message.id not in self._open:
            self._open.add(message.id)
            yield core.TextMessageStartEvent(message_id=message.id, role="assistant", **speaker.tag)
        yield core.TextMessageContentEvent(message_id=message.id, delta=text, **speaker.tag)

    def _stop_writing(self, speaker: _Speaker) -> Outgoing:
        speaker.is_writing = False
        if speaker.message and speaker.message.id in self._open:
            self._open.remove(speaker.message.id)
            yield core.TextMessageEndEvent(message_id=speaker.message.id, **speaker.tag)

    def _drop(self, speaker: _Speaker) -> Outgoing:
        yield from self._stop_writing(speaker)
        if speaker.message:
            self._messages = [each for each in self._messages if each is not speaker.message]
            self.is_rewritten = True
        speaker.message = None

    def _message_of(self, speaker: _Speaker, event: Event) -> core.AssistantMessage:
        if not speaker.message:
            id = f"{event.agent}:{event.cursor}:message"
            speaker.message = core.AssistantMessage(id=id, **speaker.tag)
            self._messages.append(speaker.message)
        return speaker.message
