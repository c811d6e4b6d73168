"""The answer to a run's task, which is kept when a follow-up takes its place."""

import json
from dataclasses import replace

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState

_KIND = "first_answer"


def keep_first_answer(record: Record) -> None:
    """Call it in the transaction that sends a message."""
    for lead in record.agents.from_origins([LEAD]):
        if lead and lead.status == "done" and not (first_answer(record) or was_followed_up(record)):
            record.journals.emit(_KIND, lead.result)


def first_answer(record: Record) -> Row | None:
    """The lead's result as it was before the first follow-up. None if there has been none."""
    event = record.journals.latest("", [_KIND])
    return event.data if event else None


def was_followed_up(record: Record) -> bool:
    """The lead has been given a message after it was done."""
    if not (message := record.journals.last(LEAD, "message")):
        return False
    ends = record.journals.of_kinds(LEAD, ["end"])
    return any(end.seq < message.seq and end.data["status"] == "done" for end in ends)


def with_first_answer(run: RunState, first: Row | None) -> RunState:
    if first is None:
        return run
    value = first.get("value")
    answer = first["text"] if value is None else json.loads(value)
    return replace(run, packed={**run.packed, "answer": pack(answer)})
