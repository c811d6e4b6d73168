"""One run's part of the database, and the fence around writing to it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jitney.errors import LeaseLost, UsageError
from jitney.memory_store.codec import pack
from jitney.memory_store.db import database
from jitney.memory_store.db.database import Database, Row
from jitney.memory_store.run.leases import Lease

_FENCE = "SELECT token FROM leases WHERE run = ? AND name = ?"


class _Writing(threading.local):
    scope: "Scope | None" = None


_writing = _Writing()
"""The scope whose fence this thread has passed, so that a write inside a write costs nothing."""


@dataclass(frozen=True)
class Scope:
    db: Database
    run: str
    lease: Lease | None = None
    """None for an outsider, who may only send, decide and cancel."""

    @contextmanager
    def write(self) -> Iterator[None]:
        """A transaction that has the run to itself, and fails if the lease has been lost."""
        outer = _writing.scope
        if outer is self:
            yield
            return
        fence = (_FENCE, self.run, self.lease.name) if self.lease else ("",)
        with self.db.transaction(self.run, *fence) as held:
            if self.lease and held != [{"token": self.lease.token}]:
                raise LeaseLost(f"Another process has taken over run {self.run}.")
            _writing.scope = self
            try:
                yield
            finally:
                _writing.scope = outer

    def select(
        self, table: str, where: str = "TRUE", *params: object, columns: str = "*"
    ) -> list[Row]:
        sql = f"SELECT {columns} FROM {table} WHERE run = ? AND {where}"
        return self.db.query(sql, self.run, *params)

    def insert(self, table: str, row: Row, *, replacing: str = "") -> None:
        database.insert(self.db, table, {"run": self.run, **row}, replacing=replacing)

    def update(self, table: str, id: str, /, **changes: object) -> None:
        database.update(self.db, table, {"run": self.run, "id": id}, changes)

    def delete(self, table: str, where: str, *params: object) -> None:
        self.db.query(f"DELETE FROM {table} WHERE run = ? AND {where}", self.run, *params)

    def run_row(self, columns: str = "*") -> Row:
        return self._one(f"SELECT {columns} FROM runs WHERE id = ?", self.run)

    def update_run(self, **changes: object) -> None:
        database.update(self.db, "runs", {"id": self.run}, changes)

    def emit(
        self, kind: str, data: object, agent: str = "", seq: int | None = None, size: int = 0
    ) -> None:
        """Add to the run's events. With a `seq`, the event is part of the agent's journal."""
        now = time.time()
        with self.write():
            sql = "UPDATE runs SET cursor = cursor + 1, updated = ? WHERE id = ? RETURNING cursor"
            row = self._one(sql, now, self.run)
            row |= {"agent": agent, "seq": seq, "kind": kind, "time": now, "size": size}
            self.insert("events", {**row, "data": pack(data)})

    def _one(self, sql: str, *params: object) -> Row:
        if rows := self.db.query(sql, *params):
            return rows[0]
        raise no_such_run(self.run)


def no_such_run(id: str) -> UsageError:
    return UsageError(f"There is no run {id!r} in this store. `jitney runs` lists them.")
