"""The events of many runs, read together: by each run's own cursor, or in one order for the store.

A counter that writers drew from would make them all take turns, and a sequence would let a reader
pass a number whose transaction has yet to commit. So an event is written with no `position`, and
readers number what has been committed, one of them at a time.
"""

import heapq
from collections.abc import Collection, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from jitney.memory_store.db.database import PAGE, Database, Row, insert, marks, pages, update

NUMBERED_AT_ONCE = 1_000
_LAST = "SELECT coalesce(max(position), 0) FROM feed"
_UNNUMBERED = "FROM events WHERE position IS NULL ORDER BY position, run, cursor"


class Stretch(NamedTuple):
    """The events of one run that come after one cursor, up to and including another."""

    run: str
    after: int
    through: int


class Head(NamedTuple):
    """The last position that has been given out, and whether events still wait for theirs."""

    position: int
    is_behind: bool


class Feed:
    """The table of events, across runs. It gives rows, so that one that is damaged spoils none."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def of_runs(self, stretches: Sequence[Stretch]) -> list[Row]:
        """In order of run and cursor, and each once, although stretches may overlap."""
        found = {}
        for page in pages(stretches):
            where = " OR ".join(["(run = ? AND cursor > ? AND cursor <= ?)"] * len(page))
            params = [value for stretch in page for value in stretch]
            for row in self._db.query(f"SELECT * FROM events WHERE {where}", *params):
                found[row["run"], row["cursor"]] = row
        return [found[key] for key in sorted(found)]

    def between(self, after: int, through: int, tenants: Collection[str] | None) -> list[Row]:
        """The first page of these positions, each row with its `tenant`. None is all tenants."""
        tenant = "(SELECT tenant FROM runs WHERE id = events.run)"
        whose = "" if tenants is None else f"AND {tenant} IN ({marks([*tenants])})"
        sql = (
            f"SELECT *, {tenant} AS tenant FROM events WHERE position > ? AND position <= ?"
            f" {whose} ORDER BY position LIMIT {PAGE}"
        )
        return self._db.query(sql, after, through, *(tenants or ()))

    def head(self) -> Head:
        sql = f"SELECT ({_LAST}) AS position, (SELECT cursor {_UNNUMBERED} LIMIT 1) AS waiting"
        [row] = self._db.query(sql)
        return Head(row["position"], row["waiting"] is not None)

    def advance(self) -> Head:
        """Give positions to some of the events that have none."""
        db = self._db
        with db.transaction("/feed", f"SELECT ({_LAST}) AS position") as [last]:
            # A row that is locked is being deleted, and waiting for it could deadlock.
            sql = f"SELECT run, cursor, time {_UNNUMBERED} LIMIT ? {db.unless_locked}"
            rows = db.query(sql, NUMBERED_AT_ONCE)
            # By time, but never against a run's own order, as its workers' clocks may differ.
            runs = [list(events) for _, events in groupby(rows, itemgetter("run"))]
            position = last["position"]
            for row in heapq.merge(*runs, key=itemgetter("time")):
                position += 1
                where = {"run": row["run"], "cursor": row["cursor"]}
                update(db, "events", where, {"position": position})
            # The last position has a row of its own, so that none is used again after a delete.
            insert(db, "feed", {"id": 0, "position": position}, replacing="id")
        db.flush()  # nor after a power cut
        return Head(position, len(rows) == NUMBERED_AT_ONCE)
