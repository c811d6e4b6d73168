"""The table of schedules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from jitney.memory_store.db.database import Database, insert, marks, update

_LOCK = "/schedules"


class ScheduleRow(NamedTuple):
    """A schedule as it is stored, but for the run that it starts."""

    name: str
    target: str
    """The name of its agent or workflow."""
    tenant: str | None
    cron: str
    timezone: str
    due: float
    last_run: str | None = None


class Schedules:
    """The schedules of one store. They belong to no run."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def all(self, tenant: str | None = None) -> list[ScheduleRow]:
        if tenant is None:
            return self._select("TRUE ORDER BY name")
        return self._select("tenant = ? ORDER BY name", tenant)

    def due_by(self, moment: float, targets: Sequence[str]) -> list[ScheduleRow]:
        where = f"due <= ? AND target IN ({marks(targets)}) ORDER BY due"
        return self._select(where, moment, *targets)

    @contextmanager
    def holding(self, name: str) -> Iterator[ScheduleRow | None]:
        """A transaction in which no other process changes or fires a schedule. It may add a run."""
        with self._db.transaction(_LOCK):
            yield next(iter(self._select("name = ?", name)), None)
        self._db.flush()

    def request(self, name: str) -> bytes:
        """The run that it starts, packed."""
        [row] = self._db.query("SELECT request FROM schedules WHERE name = ?", name)
        return bytes(row["request"])

    def put(self, row: ScheduleRow, request: bytes) -> None:
        insert(self._db, "schedules", row._asdict() | {"request": request}, replacing="name")

    def advance(self, name: str, due: float, last_run: str | None) -> None:
        update(self._db, "schedules", {"name": name}, {"due": due, "last_run": last_run})

    def remove(self, name: str) -> None:
        self._db.execute("DELETE FROM schedules WHERE name = ?", name)

    def remove_all(self, tenant: str) -> None:
        with self._db.transaction(_LOCK):
            self._db.execute("DELETE FROM schedules WHERE tenant = ?", tenant)

    def _select(self, where: str, *params: object) -> list[ScheduleRow]:
        sql = f"SELECT {', '.join(ScheduleRow._fields)} FROM schedules WHERE {where}"
        rows = self._db.query(sql, *params) if self._db.exists() else []
        return [ScheduleRow(**row) for row in rows]
