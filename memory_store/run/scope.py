"""One run's part of the database, and the fence around writing to it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from jitney.errors import LeaseLost, UsageError
from jitney.memory_store.codec import unpack
from jitney.memory_store.db import database
from jitney.memory_store.db.database import Database, DuplicateKey, Row, marks, pages
from jitney.memory_store.run.leases import WHOLE_RUN, Lease


class _Writing(threading.local):
    """The scope in whose transaction the current thread is, if any."""

    scope: "Scope | None" = None


_writing = _Writing()
"""The scope whose fence this thread has passed, so that a write inside a write costs nothing."""


@dataclass
class LastSeen:
    """What a scope's last write saw of the run's row. It takes no query of its own."""

    steering: int = 0
    """How many messages and cancels the run's agents have been sent."""


@dataclass(frozen=True)
class Scope:
    """One run's rows of the database, and the lease that lets this process write them."""

    db: Database
    run: str
    lease: Lease | None = None
    """None for an outsider, who may only send, decide and cancel."""
    seen: LastSeen = field(default_factory=LastSeen, compare=False)

    @property
    def lease_name(self) -> str:
        return self.lease.name if self.lease else WHOLE_RUN

    def write(
        self, reading: str = "", *params: object, lock: str | None = None
    ) -> AbstractContextManager[Row]:
        """A transaction that has the run to itself, and fails if the lease has been lost.

        It gives the columns `reading` of the run's row, which cost no round trip of their own.
        An outermost write may give those `params`, and take one more `lock`.
        """
        if _writing.scope is self:
            return nullcontext(self.run_row(reading) if reading else {})
        return self._fenced(reading, params, lock)

    @contextmanager
    def _fenced(self, reading: str, params: Sequence[object], lock: str | None) -> Iterator[Row]:
        outer = _writing.scope
        holder = "(SELECT token FROM leases WHERE run = runs.id AND name = ?) AS holder"
        columns = filter(None, [reading, "steering AS steered", holder])
        sql = f"SELECT {', '.join(columns)} FROM runs WHERE id = ?"
        try:
            locks = (self.run, lock) if lock else self.run
            with self.db.transaction(locks, sql, *params, self.lease_name, self.run) as rows:
                token = rows[0].pop("holder") if rows else None
                if self.lease and token != self.lease.token:
                    raise LeaseLost(f"Another process has taken over run {self.run}.")
                if not rows:
                    raise no_such_run(self.run)
                self.seen.steering = rows[0].pop("steered") or 0
                _writing.scope = self
                yield rows[0]
        except DuplicateKey as error:
            raise LeaseLost(f"Another process is writing to run {self.run}.") from error
        finally:
            _writing.scope = outer

    @contextmanager
    def write_durably(self, reading: str = "") -> Iterator[Row]:
        """A write that outlasts a power cut, for what a resumed run could not make again."""
        with self.write(reading) as row:
            yield row
        self.db.flush()

    def select(
        self, table: str, where: str = "TRUE", *params: object, columns: str = "*"
    ) -> list[Row]:
        sql = f"SELECT {columns} FROM {table} WHERE run = ? AND {where}"
        return self.db.query(sql, self.run, *params)

    def select_among(
        self, table: str, column: str, values: Sequence[object], *, columns: str = "*"
    ) -> list[Row]:
        """The rows that have one of `values` in a column."""
        return [
            row
            for page in pages(values)
            for row in self.select(table, f"{column} IN ({marks(page)})", *page, columns=columns)
        ]

    def insert(self, table: str, row: Row, *, replacing: str = "") -> None:
        database.insert(self.db, table, {"run": self.run, **row}, replacing=replacing)

    def update(self, table: str, id: str, /, **changes: object) -> None:
        database.update(self.db, table, {"run": self.run, "id": id}, changes)

    def delete(self, table: str, where: str, *params: object) -> None:
        self.db.execute(f"DELETE FROM {table} WHERE run = ? AND {where}", self.run, *params)

    def run_row(self, columns: str = "*") -> Row:
        if rows := self.db.query(f"SELECT {columns} FROM runs WHERE id = ?", self.run):
            return rows[0]
        raise no_such_run(self.run)

    def update_run(self, **changes: object) -> None:
        database.update(self.db, "runs", {"id": self.run}, changes)

    def unpack(self, blob: bytes | None, what: str) -> Any:
        return unpack(blob, self.run, what)


def no_such_run(id: str) -> UsageError:
    return UsageError(f"There is no run {id!r} in this store. `jitney runs` lists them.")
