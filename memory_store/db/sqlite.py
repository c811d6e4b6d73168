"""The database of a store that is a folder."""

import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from jitney.errors import StoreError
from jitney.memory_store.db import schema
from jitney.memory_store.db.database import Row
from jitney.memory_store.db.forks import close_before_fork
from jitney.memory_store.location import make_folder

BUSY_SECONDS = 60


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.mutex = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        close_before_fork(self)

    def query(self, sql: str, *params: object) -> list[Row]:
        with self.mutex, reporting_failures(self.path.parent):
            return [dict(row) for row in self._connect().execute(sql, params)]

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        with self.mutex:
            if self._connection and self._connection.in_transaction:
                yield
                return
            self.query(begin)
            try:
                yield
                self.query("COMMIT")
            finally:
                if self._connection and self._connection.in_transaction:
                    self.query("ROLLBACK")

    @contextmanager
    def transaction(
        self, lock: str | None = None, sql: str = "", *params: object
    ) -> Iterator[list[Row]]:
        with self._transaction("BEGIN IMMEDIATE"):  # one writer at a time, whatever the lock
            yield self.query(sql, *params) if sql else []

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transaction("BEGIN")

    def delete_checkpoints(self, run: str) -> None:
        """They are in the run's folder."""

    def compact(self) -> None:
        with self.mutex, reporting_failures(self.path.parent):
            self._connect().executescript("PRAGMA incremental_vacuum")  # `execute` frees one page
        self.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def now(self) -> float:
        return time.time()

    def close(self) -> None:
        with self.mutex:
            if self._connection:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            make_folder(self.path.parent)
            # Turning WAL on fails, rather than waits, if another process so much as reads.
            with _taking_turns(self.path.parent), ExitStack() as on_failure:
                connection = on_failure.enter_context(closing(connect(self.path)))
                if schema.pending(_version(connection)):
                    _migrate(connection)
                on_failure.pop_all()
            connection.row_factory = sqlite3.Row
            self._connection = connection
        return self._connection


@contextmanager
def _taking_turns(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _migrate(connection: sqlite3.Connection) -> None:
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("PRAGMA journal_mode = WAL")
    builder = _Builder(connection)
    with builder.db.atomic():
        for migration in schema.pending(_version(connection)):
            migration(builder)
        connection.execute(f"PRAGMA user_version = {len(schema.MIGRATIONS)}")


class _Builder:
    def __init__(self, connection: sqlite3.Connection) -> None:
        import sqlite_utils

        self.db = sqlite_utils.Database(connection, execute_plugins=False)

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        self.db.create_table(name, columns, pk=tuple(key))

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        self.db.table(table).create_index(columns, unique=unique)


def connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    # In WAL mode this survives any crash of the process; a power cut can lose the last commits.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -256")  # KB; rows are written once, and seldom read
    return connection


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


@contextmanager
def reporting_failures(folder: Path) -> Iterator[None]:
    """Turn a failure of the disk, or of a database on it, into a StoreError."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (OSError, sqlite3.DatabaseError) as error:
        raise StoreError(
            f"The store at {folder} failed: {error}. Check its free space and permissions."
        ) from error
