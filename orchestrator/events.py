"""A run's events, for those who watch it."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jitney.memory_store.run.journals import StoredEvent

MAX_ARGUMENTS = 10
ARGUMENT_CHARACTERS = 200
_FIELDS = {
    "status": ("status", "reason"),
    "task": ("text",),
    "text": ("turn", "offset", "text"),
    "result": ("call", "error"),
    "message": ("text",),
    "clear": ("through",),
    "summary": ("through", "by"),
    "end": ("status", "cause"),
    "retry": ("model", "cause", "wait"),
    "wait": ("model", "cause", "until"),
    "fallback": ("model", "to", "cause"),
    "step": ("key",),
    "approval": ("id", "question", "tool", "arguments", "key", "is_question"),
    "signal": ("key",),
    "kept": ("key",),
    "decision": ("id", "approved", "edit", "reason"),
}
"""What is public of each kind. The journal's own format stays free to grow."""


@dataclass(frozen=True)
class Event:
    """One thing that happened in a run, as `events` yields it."""

    cursor: int
    """Give it as `after` to go on from here."""
    time: float
    agent: str
    """Empty for an event of the run itself."""
    kind: str
    data: dict[str, Any]


def public(stored: StoredEvent) -> Event | None:
    if stored.kind == "reply":
        content = stored.data["content"]
        calls = [
            {"id": block["id"], "tool": block["name"], "arguments": _bounded(block["input"])}
            for block in content
            if block["type"] == "tool_use"
        ]
        data = {
            "turn": stored.data["turn"],
            "context": stored.data["prompt"] or stored.data["estimate"],
            "calls": calls,
        }
    elif stored.kind in _FIELDS:
        data = {name: stored.data.get(name) for name in _FIELDS[stored.kind]}
    else:
        return None
    return Event(stored.cursor, stored.time, stored.agent, stored.kind, data)


def _bounded(arguments: dict[str, Any]) -> dict[str, Any]:
    """The first arguments of a call. A long one becomes the start of its text, or of its JSON."""
    shown = {}
    for name, value in islice(arguments.items(), MAX_ARGUMENTS):
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        is_long = len(text) > ARGUMENT_CHARACTERS
        shown[name[:ARGUMENT_CHARACTERS]] = f"{text[:ARGUMENT_CHARACTERS]}…" if is_long else value
    return shown
