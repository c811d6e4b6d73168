"""A run's events: each agent's journal, and all of them in one order for those who watch."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jitney.memory_store.codec import pack, unpack
from jitney.memory_store.db.database import PAGE, Row, marks
from jitney.memory_store.run.scope import Scope


class StoredEvent(NamedTuple):
    """An event as it is read back, with its place in the run and in its journal."""

    cursor: int
    agent: str
    seq: int
    """Its place in the agent's journal, from 1. An event of no journal has 0."""
    kind: str
    time: float
    data: Any

    @classmethod
    def of(cls, row: Row) -> "StoredEvent":
        data = unpack(row["data"], row["run"], f"event {row['cursor']}")
        return cls(row["cursor"], row["agent"], row["seq"] or 0, row["kind"], row["time"], data)


class NewEvent(NamedTuple):
    """An event that is about to be stored."""

    kind: str
    data: Any
    agent: str = ""
    seq: int | None = None
    """Its place in the agent's journal, if it belongs there. A place is written only once."""
    size: int = 0
    """Of its file under /history."""


class Journals:
    """The table of one run's events, which holds the journals of all its agents."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def append(self, events: Sequence[NewEvent]) -> None:
        db = self.scope.db
        run = self.scope.run
        now = time.time()
        advance = "UPDATE runs SET cursor = cursor + ?, updated = ? WHERE id = ?"
        insert = (
            "INSERT INTO events (run, cursor, agent, seq, kind, time, size, data)"
            " VALUES (?, (SELECT cursor - ? FROM runs WHERE id = ?), ?, ?, ?, ?, ?, ?)"
        )
        with self.scope.write():
            if events:
                db.execute(advance, len(events), now, run)
            for number, (kind, data, agent, seq, size) in enumerate(events, 1):
                later = len(events) - number
                db.execute(insert, run, later, run, agent, seq, kind, now, size, pack(data))

    def emit(self, kind: str, data: object, agent: str = "") -> None:
        """Add an event that belongs to no journal."""
        self.append([NewEvent(kind, data, agent)])

    def length(self, agent: str) -> int:
        [row] = self.scope.select("events", "agent = ?", agent, columns="max(seq) AS seq")
        return row["seq"] or 0

    def read(self, agent: str, start: int = 1) -> Iterator[StoredEvent]:
        """The journal from `start` on, a page at a time."""
        while True:
            where = f"agent = ? AND seq >= ? ORDER BY seq LIMIT {PAGE}"
            rows = self.scope.select("events", where, agent, start)
            yield from map(StoredEvent.of, rows)
            if len(rows) < PAGE:
                return
            start = rows[-1]["seq"] + 1

    def at(self, agent: str, seq: int) -> StoredEvent | None:
        return self._first("agent = ? AND seq = ?", agent, seq)

    def last(self, agent: str, kind: str) -> StoredEvent | None:
        where = "agent = ? AND kind = ? AND seq > 0 ORDER BY seq DESC LIMIT 1"
        return self._first(where, agent, kind)

    def latest(self, agent: str, kinds: Sequence[str]) -> StoredEvent | None:
        """The agent's last event of these kinds, in its journal or not."""
        where = f"agent = ? AND kind IN ({marks(kinds)}) ORDER BY cursor DESC LIMIT 1"
        return self._first(where, agent, *kinds)

    def of_kinds(self, agent: str, kinds: Sequence[str]) -> list[StoredEvent]:
        where = f"agent = ? AND kind IN ({marks(kinds)}) AND seq > 0"
        rows = self.scope.select("events", where, agent, *kinds)
        return sorted(map(StoredEvent.of, rows))

    def emitted(self, kind: str) -> list[StoredEvent]:
        """The run's own events of a kind."""
        return sorted(
            map(StoredEvent.of, self.scope.select("events", "agent = '' AND kind = ?", kind))
        )

    def listing(self, agent: str) -> list[Row]:
        where = "agent = ? AND size > 0 ORDER BY seq"
        return self.scope.select("events", where, agent, columns="seq, kind, size, time")

    def after(self, cursor: int) -> list[StoredEvent]:
        """The next page of all the run's events."""
        rows = self.scope.select("events", f"cursor > ? ORDER BY cursor LIMIT {PAGE}", cursor)
        return list(map(StoredEvent.of, rows))

    def _first(self, where: str, *params: object) -> StoredEvent | None:
        return next(map(StoredEvent.of, self.scope.select("events", where, *params)), None)
