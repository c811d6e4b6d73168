"""The little that the store asks of a SQL database."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

Row = dict[str, Any]


class Database(Protocol):
    """Safe across threads and forks. A failure of the database is a StoreError."""

    def query(self, sql: str, *params: object) -> list[Row]:
        """Run one statement with `?` placeholders, inside this thread's transaction if any."""

    def transaction(
        self, lock: str | None = None, sql: str = "", *params: object
    ) -> AbstractContextManager[list[Row]]:
        """All or nothing. One inside another joins it.

        Until it ends, it keeps out every other with the same `lock`. So that none deadlock, a
        transaction locks at most one run, and after it at most one other name. It gives the rows
        of `sql`, which runs once the lock is held, in the same round trip.
        """

    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction that only reads, sees one moment, and holds up no other process."""

    def delete_checkpoints(self, run: str) -> None:
        """Drop what LangGraph's checkpointer keeps of a run in this database."""

    def now(self) -> float:
        """Unix time by the database's clock."""

    def compact(self) -> None:
        """Free the space of deleted rows."""

    def close(self) -> None:
        """Drop the connections. The next query opens them again."""


def insert(db: Database, table: str, row: Row, *, replacing: str = "") -> None:
    """Add a row, in place of any that has the same values in the `replacing` columns."""
    sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    if replacing:
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        sql += f" ON CONFLICT ({replacing}) DO UPDATE SET {updates}"
    db.query(sql, *row.values())


def update(db: Database, table: str, where: Row, changes: Row) -> None:
    sets = ", ".join(f"{column} = ?" for column in changes)
    tests = " AND ".join(f"{column} = ?" for column in where)
    db.query(f"UPDATE {table} SET {sets} WHERE {tests}", *changes.values(), *where.values())
