"""All the events of a run in their one order, for whoever must find a place in it."""

from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

from jitney.memory_store.db.database import marks
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.scope import Scope


class Mark(NamedTuple):
    """An event without its data."""

    cursor: int
    kind: str
    seq: int | None
    """Its place in its agent's journal, if it has one."""


class Timeline:
    """The places of one run's events. An event's data is read only when it is asked for."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    @cached_property
    def marks(self) -> dict[str, list[Mark]]:
        """By agent, in order. Those of the run itself are under ""."""
        found = defaultdict(list)
        columns = "agent, cursor, kind, seq"
        for row in self._scope.select("events", "TRUE ORDER BY cursor", columns=columns):
            found[row.pop("agent")].append(Mark(**row))
        return found

    def data(self, mark: Mark) -> Any:
        [row] = self._scope.select("events", "cursor = ?", mark.cursor)
        return StoredEvent.of(row).data

    def of_kinds(self, *kinds: str) -> list[StoredEvent]:
        rows = self._scope.select("events", f"kind IN ({marks(kinds)}) ORDER BY cursor", *kinds)
        return [*map(StoredEvent.of, rows)]
