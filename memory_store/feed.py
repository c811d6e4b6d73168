"""The events of many runs, read together: by each run's own cursor, or in one order for the store.

A counter that writers drew from would make them all take turns, and a sequence would let a reader
pass a number whose transaction has yet to commit. So an event is written with no `position`, and
readers number what has been committed, one of them at a time.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from jitney.memory_store.db.database import PAGE, Database, Row, insert, marks, pages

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
        # A row that is locked is being deleted, and waiting for it could deadlock.
        some = f"SELECT run, cursor, time {_UNNUMBERED} LIMIT {NUMBERED_AT_ONCE} {db.unless_locked}"
        # By time, but never against a run's own order, as its workers' clocks may differ.
        timed = f"SELECT *, max(time) OVER (PARTITION BY run ORDER BY cursor) AS at FROM ({some}) s"
        ranked = f"SELECT *, row_number() OVER (ORDER BY at, run, cursor) AS n FROM ({timed}) t"
        # One statement, as on SQLite every writer waits for this transaction.
        numbering = (
            f"UPDATE events SET position = ? + n FROM ({ranked}) r"
            " WHERE events.run = r.run AND events.cursor = r.cursor"
        )
        with db.transaction("/feed", f"SELECT ({_LAST}) AS position") as [last]:
            db.execute(numbering, last["position"])
            [highest] = db.query("SELECT max(position) AS position FROM events")
            # The last position has a row of its own, so that none is used again after a delete.
            position = max(last["position"], highest["position"] or 0)
            insert(db, "feed", {"id": 0, "position": position}, replacing="id")
        db.flush()  # nor after a power cut
        return Head(position, position - last["position"] == NUMBERED_AT_ONCE)
