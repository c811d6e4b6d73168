"""What the store asks of a SQL database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

from jitney.errors import StoreError

Row = dict[str, Any]
T = TypeVar("T")
PAGE = 200
"""Rows that are read, or named in a statement, at a time."""


class Sql(Protocol):
    """A database or a transaction, as far as it runs statements."""

    def query(self, sql: str, *params: object) -> list[Row]:
        """Run one statement with `?` placeholders, inside this thread's transaction if any."""

    def execute(self, sql: str, *params: object) -> None:
        """Run a statement that gives no rows.

        In a transaction it may be sent with the next query or with the commit, and fail there.
        """


class Database(Sql, Protocol):
    """A database that is safe across threads and forks. Its failures are StoreErrors."""

    now: str
    """SQL for the Unix time by the database's clock."""
    unless_locked: str
    """SQL that ends a SELECT: it locks the rows, and leaves out those that another has locked."""
    threads: int
    """How many operations it is worth having under way at once."""
    is_in_process: bool
    """No network lies between, so an operation usually takes well under a millisecond."""

    def exists(self) -> bool:
        """Whether it holds a store. Any other use of it makes one."""

    def transaction(
        self, lock: str | tuple[str, ...] | None = None, sql: str = "", *params: object
    ) -> AbstractContextManager[list[Row]]:
        """All or nothing. One inside another joins it.

        Until it ends, it keeps out every other with the same `lock`: a name, or several in their
        order. So that none deadlock, a transaction locks at most one run, then a model's rate
        limit, then either a tenant's budget or a folder of memories. A run's lock is its id, and
        each other name has a `/`, which no id has. The runs of a family share one lock.

        It gives the rows of `sql`, which runs once the lock is held, in the same round trip.
        """

    def snapshot(self) -> AbstractContextManager[None]:
        """A transaction that only reads, sees one moment, and holds up no other process."""

    def flush(self) -> None:
        """Have all that is committed outlast a power cut. It may take some milliseconds."""

    def erase(self) -> None:
        """Overwrite the rows just deleted, as far as a client can without holding up others."""

    def compact(self) -> None:
        """Free the space of deleted rows."""

    def scrub(self) -> None:
        """Leave no byte of deleted rows in the database's files, as far as a client can."""

    def close(self) -> None:
        """Drop the connections. The next query opens them again."""


class Unavailable(StoreError):
    """The error for a database that went away or was busy.

    Nothing is wrong with the work, which can go on later.
    """


class DuplicateKey(Exception):
    """The error for a row that has the key of another."""


def insert(db: Sql, table: str, row: Row, *, replacing: str = "") -> None:
    """Add a row, in place of any that has the same values in the `replacing` columns."""
    sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks(row)})"
    if replacing:
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        sql += f" ON CONFLICT ({replacing}) DO UPDATE SET {updates}"
    db.execute(sql, *row.values())


def update(db: Sql, table: str, where: Row, changes: Row) -> None:
    sets = ", ".join(f"{column} = ?" for column in changes)
    tests = " AND ".join(f"{column} = ?" for column in where)
    db.execute(f"UPDATE {table} SET {sets} WHERE {tests}", *changes.values(), *where.values())


def each_row(
    db: Sql,
    table: str,
    key: Sequence[str],
    columns: str = "*",
    *,
    within: Mapping[str, object] = {},
    page: int = PAGE,
) -> Iterator[Row]:
    """A table's rows in order of `key`, read a page at a time. The caller may change them.

    `columns` must include the key. `within` fixes the columns that come before it in the index.
    """
    names = ", ".join(key)
    select = f"SELECT {columns} FROM {table} WHERE TRUE"
    select += "".join(f" AND {column} = ?" for column in within)
    after = ""
    last: list[object] = []
    while True:
        rows = db.query(f"{select}{after} ORDER BY {names} LIMIT {page}", *within.values(), *last)
        yield from rows
        if len(rows) < page:
            return
        after = f" AND ({names}) > ({marks(key)})"
        last = [rows[-1][column] for column in key]


def marks(values: Sequence[object] | Row) -> str:
    """A placeholder for each value."""
    return ", ".join("?" * len(values))


def pages(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + PAGE] for start in range(0, len(values), PAGE))
