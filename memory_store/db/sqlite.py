"""The database of a store that is a folder."""

import fcntl
import operator
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from tenacity import (
    Retrying,
    retry_if_exception_type,
    retry_if_result,
    stop_after_delay,
    wait_fixed,
)

from jitney.errors import StoreError, UsageError
from jitney.memory_store.db import schema
from jitney.memory_store.db.database import DuplicateKey, Row, Unavailable
from jitney.memory_store.db.forks import close_before_fork
from jitney.memory_store.location import make_folder

T = TypeVar("T")
BUSY_SECONDS = 60
QUICK_REWRITE_BYTES = 32 * 2**20
_TYPES = {str: "TEXT", int: "INTEGER", float: "REAL", bytes: "BLOB", schema.Binary: "BLOB"}


class Sqlite:
    """A `Database` in one file.

    Reads have a connection of their own, so they never queue behind a write that waits.
    """

    now = "((julianday('now') - 2440587.5) * 86400)"
    unless_locked = ""
    threads = 1
    is_in_process = True

    def __init__(self, path: Path, migrations: Sequence[schema.Migration]) -> None:
        self._path = path
        self._reader = _Connection(path, migrations)
        self._writer = _Connection(path, migrations)
        self._thread = _SqliteThreadState()
        self._last_to_write: int | None = None

    def query(self, sql: str, *params: object) -> list[Row]:
        if self._thread.transaction:
            return self._thread.transaction.run(sql, params)
        # Each commit empties the reader's cache, so whoever wrote last reads where it wrote.
        writer = self._writer
        if self._last_to_write != threading.get_ident() or not writer.mutex.acquire(blocking=False):
            return self._reader.run(sql, params)
        try:
            return writer.run(sql, params)
        finally:
            writer.mutex.release()

    def execute(self, sql: str, *params: object) -> None:
        self._writer.run(sql, params)

    def exists(self) -> bool:
        return self._path.exists()

    @contextmanager
    def transaction(
        self, lock: str | tuple[str, ...] | None = None, sql: str = "", *params: object
    ) -> Iterator[list[Row]]:
        # There is one writer at a time, whatever the lock.
        with self._transaction(self._writer, "BEGIN IMMEDIATE"):
            self._last_to_write = threading.get_ident()
            yield self.query(sql, *params) if sql else []

    def snapshot(self) -> AbstractContextManager[None]:
        return self._transaction(self._reader, "BEGIN")

    def flush(self) -> None:
        # SQLite holds no lock on its log, so closing this file releases none.
        log = Path(f"{self._path}-wal")
        with reporting_failures(log.parent), suppress(FileNotFoundError), log.open("rb") as file:
            os.fsync(file.fileno())

    def erase(self) -> None:
        # `secure_delete` has overwritten the rows, but not the bits that a page keeps of a row
        # that moved to another. Only a rewrite removes those, and it holds up all other writers.
        sql = "SELECT page_count * page_size AS size FROM pragma_page_count, pragma_page_size"
        if self.query(sql)[0]["size"] <= QUICK_REWRITE_BYTES:
            self.execute("VACUUM")
        self._clear_log()

    def compact(self) -> None:
        # `execute` would free one page.
        self._writer.use(lambda writer: writer.executescript("PRAGMA incremental_vacuum"))
        self.erase()

    def scrub(self) -> None:
        self.execute("VACUUM")
        self._clear_log()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _clear_log(self) -> None:
        is_emptied = Retrying(
            retry=retry_if_result(operator.not_),
            wait=wait_fixed(0.05),
            stop=stop_after_delay(BUSY_SECONDS),
            retry_error_callback=lambda _: False,
        )(self._writer.use, _empty_log)
        if not is_emptied:
            raise StoreError(
                "Another process has been reading the store for a minute, so deleted rows remain "
                "in its log. When that has ended, the next delete, prune or purge removes them."
            )

    @contextmanager
    def _transaction(self, connection: "_Connection", begin: str) -> Iterator[None]:
        if self._thread.transaction:
            yield
            return
        with connection.mutex:
            connection.run(begin)
            self._thread.transaction = connection
            try:
                yield
                connection.run("COMMIT")
            except BaseException:
                connection.use(sqlite3.Connection.rollback)
                raise
            finally:
                self._thread.transaction = None


class _Connection:
    """A connection that opens on first use, and serves one thread at a time."""

    def __init__(self, path: Path, migrations: Sequence[schema.Migration]) -> None:
        self._migrations = migrations
        self.mutex = threading.RLock()
        self._path = path
        self._open: sqlite3.Connection | None = None
        close_before_fork(self)

    def run(self, sql: str, params: Sequence[object] = ()) -> list[Row]:
        return self.use(lambda connection: list(map(dict, connection.execute(sql, params))))

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            with self.mutex:
                self._open = self._open or _open_store(self._path, self._migrations)
                return work(self._open)
        except sqlite3.IntegrityError as error:
            raise DuplicateKey(str(error)) from error
        except (OSError, sqlite3.DatabaseError):
            with reporting_failures(self._path.parent):
                raise

    def close(self) -> None:
        with self.mutex:
            if self._open:
                self._open.close()
                self._open = None


class _SqliteThreadState(threading.local):
    """The connection on which the current thread has a transaction open, if any."""

    transaction: _Connection | None = None


def _open_store(path: Path, migrations: Sequence[schema.Migration]) -> sqlite3.Connection:
    make_folder(path.parent)
    # Turning WAL on fails, rather than waits, if another process so much as reads.
    with _taking_turns(path.parent), ExitStack() as on_failure:
        with suppress(FileExistsError):  # SQLite gives its other files the same permissions
            path.touch(0o600, exist_ok=False)
        connection = on_failure.enter_context(closing(connect(path)))
        if schema.pending(migrations, _version(connection)):
            _migrate(connection, migrations)
        on_failure.pop_all()
    connection.row_factory = sqlite3.Row
    return connection


def _empty_log(connection: sqlite3.Connection) -> bool:
    """Copy the log into the database. It keeps writers out, so it hardly waits for readers."""
    connection.execute("PRAGMA busy_timeout = 100")
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()["busy"]
    finally:
        connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")


@contextmanager
def _taking_turns(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        # Under gevent a flock that blocks would also stop the greenlet that holds it.
        patiently = Retrying(retry=retry_if_exception_type(BlockingIOError), wait=wait_fixed(0.005))
        patiently(fcntl.flock, descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _migrate(connection: sqlite3.Connection, migrations: Sequence[schema.Migration]) -> None:
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    connection.execute("PRAGMA journal_mode = WAL")
    builder = schema.SqlBuilder(_SqliteStatements(connection), _TYPES, "main")
    with connection:  # it commits, or else rolls back
        connection.execute("BEGIN IMMEDIATE")
        for migration in schema.pending(migrations, _version(connection)):
            migration(builder)
        connection.execute(f"PRAGMA user_version = {len(migrations)}")


class _SqliteStatements:
    """The `Sql` of one connection, for a migration."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def query(self, sql: str, *params: object) -> list[Row]:
        cursor = self._connection.cursor()
        cursor.row_factory = sqlite3.Row
        return list(map(dict, cursor.execute(sql, params)))

    def execute(self, sql: str, *params: object) -> None:
        self.query(sql, *params)


def connect(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < (3, 35):
        raise UsageError(
            f"jitney needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}. "
            "Upgrade the system's libsqlite3, or use a Python that brings its own, as those of uv "
            "and conda-forge do."
        )
    connection = sqlite3.connect(
        path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
    )
    # In WAL mode this survives any crash of the process; for a power cut there is `flush`.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA secure_delete = ON")
    connection.execute("PRAGMA cache_size = -1024")  # KB: the growing ends of all the indexes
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
        is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
        raise (Unavailable if is_busy else StoreError)(
            f"The store at {folder} failed: {error}. Check its free space and permissions."
        ) from error
