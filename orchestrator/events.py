"""The events of a run, or of all runs, for those who watch."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from jitney.errors import UsageError
from jitney.memory_store.codec import Damaged
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.scope import no_such_run
from jitney.memory_store.run.state import ACTIVE
from jitney.memory_store.store import Store
from jitney.orchestrator.following import Page, Place, apages, pages

RESULT_CHARACTERS = 10_000
_FIELDS = {
    "status": ("status", "reason"),
    "task": ("text",),
    "text": ("turn", "offset", "text"),
    "reply": ("turn", "context", "text", "calls"),
    "replaced": (),
    "result": ("call", "error", "text", "is_cut"),
    "answer": ("text", "value"),
    "message": ("text", "files"),
    "output": ("path", "size"),
    "cancel": (),
    "clear": ("through",),
    "summary": ("through", "by"),
    "end": ("status", "cause"),
    "retry": ("model", "cause", "wait"),
    "wait": ("model", "cause", "until"),
    "fallback": ("model", "to", "cause"),
    "batch": ("id", "model", "stage", "requests"),
    "step": ("key",),
    "approval": ("id", "question", "tool", "arguments", "call", "key", "is_question"),
    "child": ("id", "status"),
    "signal": ("key",),
    "kept": ("key",),
    "redo": ("names",),
    "fork": ("source", "key", "turn", "agent"),
    "decision": ("id", "approved", "edit", "reason"),
    "withdrawn": ("id",),
    "damaged": ("cause",),
}
"""What is public of each kind. The journal's own format stays free to grow."""
_SENDING_BACK = ("citations", "repair", "written_call", "check")
"""The notices that refuse what an agent gave as its result."""


@dataclass(frozen=True)
class Event:
    """One thing that happened in a run, as `events` yields it."""

    cursor: int
    """Give it as `after`, to the method that yielded it, to go on from here."""
    time: float
    agent: str
    """Empty for an event of the run itself."""
    kind: str
    data: dict[str, Any]
    run_id: str = ""


def events(store: Store, place: Place, *, follow: bool = True) -> Iterator[Event]:
    """The events after a place. A run is followed while it is active, and a store for good."""
    for page in pages(store, place):
        yield from _events_of(page, place)
        if _is_last(page, place, follow):
            return


async def aevents(store: Store, place: Place, *, follow: bool = True) -> AsyncIterator[Event]:
    async for page in apages(store, place):
        for event in await asyncio.to_thread(_events_of, page, place):
            yield event
        if _is_last(page, place, follow):
            return


def public(stored: StoredEvent, run_id: str = "") -> Event | None:
    kind = stored.kind
    data = stored.data
    match kind:
        case "reply":
            data = _reply(data)
        case "result":
            text = data["text"]
            data = data | {
                "text": text[:RESULT_CHARACTERS],
                "is_cut": len(text) > RESULT_CHARACTERS,
            }
        case "answer":
            data = _answer(data)
        case "notice" if data["why"] in _SENDING_BACK:
            kind = "replaced"
    if kind not in _FIELDS:
        return None
    shown = {name: data.get(name) for name in _FIELDS[kind]}
    return Event(stored.cursor, stored.time, stored.agent, kind, shown, run_id)


def _reply(data: Row) -> Row:
    content = data["content"]
    texts = [block["text"] for block in content if block["type"] == "text"]
    calls = [
        {"id": block["id"], "tool": block["name"], "arguments": block["input"]}
        for block in content
        if block["type"] == "tool_use"
    ]
    context = data["prompt"] or data["estimate"]
    text = "\n".join(texts) if data.get("is_shown") else None
    return {"turn": data["turn"], "context": context, "text": text, "calls": calls}


def _answer(data: Row) -> Row:
    """A lead's has a text, and a value if it is typed. A workflow's has only a value."""
    value = data["value"] and json.loads(data["value"])
    text = data.get("text", value if isinstance(value, str) else data["value"])
    return {"text": text, "value": value}


def _events_of(page: Page, place: Place) -> list[Event]:
    found = []
    for row in page.rows:
        try:
            stored = StoredEvent.of(row)
        except Damaged as error:
            if place.run:
                raise
            # One run's damage must not block the events of all others.
            stored = StoredEvent(0, row["agent"], 0, "damaged", row["time"], {"cause": str(error)})
        cursor = row["cursor" if place.run else "position"]
        found.append(public(stored._replace(cursor=cursor), row["run"]))
    return [event for event in found if event]


def _is_last(page: Page, place: Place, follow: bool) -> bool:
    if place.run and not page.run:
        raise no_such_run(place.run)
    if page.cursor < place.after:
        raise UsageError(
            f"The store's events end at {page.cursor}, before the cursor {place.after}. Give one "
            "that runtime.events yielded for this store, or 0."
        )
    return not page.has_more and not (follow and (page.run is None or page.run.status in ACTIVE))
