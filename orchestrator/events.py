"""A run's events, for those who watch it."""

from dataclasses import dataclass
from typing import Any

from jitney.memory_store.run.journals import StoredEvent

_FIELDS = {
    "status": ("status", "reason"),
    "task": ("text",),
    "text": ("turn", "offset", "text"),
    "result": ("call", "error"),
    "message": ("text",),
    "clear": ("through",),
    "summary": ("through", "by"),
    "end": ("status", "cause"),
    "step": ("key",),
    "approval": ("id", "question", "tool", "arguments", "key", "is_question"),
    "signal": ("key",),
    "decision": ("id", "approved", "edit", "reason"),
}
"""What is public of each kind. The journal's own format stays free to grow."""


@dataclass(frozen=True)
class Event:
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
        calls = [{"id": b["id"], "tool": b["name"]} for b in content if b["type"] == "tool_use"]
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
