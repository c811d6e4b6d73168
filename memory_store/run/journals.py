"""A run's events: each agent's journal, and all of them in one order for those who watch."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jitney.errors import LeaseLost
from jitney.memory_store.codec import unpack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.scope import Scope

PAGE = 200


class StoredEvent(NamedTuple):
    cursor: int
    agent: str
    seq: int
    """Its place in the agent's journal, from 1. An event of no journal has 0."""
    kind: str
    time: float
    data: Any


class Journals:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def append(self, agent: str, seq: int, kind: str, data: object, size: int) -> None:
        """`size` is that of the event's file under /history."""
        with self.scope.write():
            if self.scope.select("events", "agent = ? AND seq = ?", agent, seq, columns="1"):
                raise LeaseLost(f"Another process is writing the journal of {agent}.")
            self.scope.emit(kind, data, agent, seq, size)

    def read(self, agent: str, start: int = 1) -> Iterator[StoredEvent]:
        """The journal from `start` on, a page at a time."""
        while True:
            where = f"agent = ? AND seq >= ? ORDER BY seq LIMIT {PAGE}"
            rows = self.scope.select("events", where, agent, start)
            yield from map(_event, rows)
            if len(rows) < PAGE:
                return
            start = rows[-1]["seq"] + 1

    def at(self, agent: str, seq: int) -> StoredEvent | None:
        return self._first("agent = ? AND seq = ?", agent, seq)

    def last(self, agent: str, kind: str) -> StoredEvent | None:
        where = "agent = ? AND kind = ? AND seq > 0 ORDER BY seq DESC LIMIT 1"
        return self._first(where, agent, kind)

    def of_kinds(self, agent: str, kinds: Sequence[str]) -> list[StoredEvent]:
        where = "agent = ? AND kind = ? AND seq > 0 ORDER BY seq"
        rows = [row for kind in kinds for row in self.scope.select("events", where, agent, kind)]
        return sorted(map(_event, rows))

    def listing(self, agent: str) -> list[Row]:
        where = "agent = ? AND size > 0 ORDER BY seq"
        return self.scope.select("events", where, agent, columns="seq, kind, size, time")

    def after(self, cursor: int) -> list[StoredEvent]:
        """The next page of all the run's events."""
        rows = self.scope.select("events", f"cursor > ? ORDER BY cursor LIMIT {PAGE}", cursor)
        return list(map(_event, rows))

    def _first(self, where: str, *params: object) -> StoredEvent | None:
        return next(map(_event, self.scope.select("events", where, *params)), None)


def _event(row: Row) -> StoredEvent:
    seq, data = row["seq"] or 0, unpack(row["data"])
    return StoredEvent(row["cursor"], row["agent"], seq, row["kind"], row["time"], data)
