"""The database of a store that is a PostgreSQL URL."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import lru_cache

import psycopg
from tenacity import Retrying, retry_if_exception, wait_incrementing

from jitney.errors import StoreError, UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.db import schema
from jitney.memory_store.db.connections import (
    ALONE,
    POOL_SIZE,
    SCHEMA,
    Connection,
    Downtime,
    Pool,
    begin_sql,
    is_lost,
)
from jitney.memory_store.db.database import PAGE, DuplicateKey, Row, Unavailable
from jitney.memory_store.family import root_of
from jitney.memory_store.location import without_password

BATCH_BYTES = 2**19
"""The most content in one batch of statements, where it is sent as text of twice its size."""
_TYPES = {
    str: 'text COLLATE "C"',
    int: "bigint",
    float: "double precision",
    bytes: "bytea",
    schema.Binary: "bytea",
}


class _Transaction:
    """An open transaction. Its writes wait for the next read or the commit, to save round trips."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._statements: list[str] = []
        self._params: list[object] = []
        self._bytes = 0

    def add(self, sql: str, params: Sequence[object] = ()) -> None:
        size = sum(len(param) for param in params if isinstance(param, bytes))
        is_full = len(self._statements) >= PAGE or self._bytes + size > BATCH_BYTES
        if is_full and self._statements:
            self.send()
        self._statements.append(sql)
        self._params += params
        self._bytes += size

    def send(self) -> psycopg.Cursor[Row]:
        sql = "; ".join(self._statements)
        params = self._params
        self._statements = []
        self._params = []
        self._bytes = 0
        return _execute(self._connection, sql, params)


class _PostgresThreadState(threading.local):
    """The transaction that the current thread has open on the server, if any."""

    transaction: _Transaction | None = None


class Postgres:
    """A `Database` on a server, or behind a pooler in any mode but that of statements."""

    now = "date_part('epoch', clock_timestamp())"
    unless_locked = "FOR UPDATE SKIP LOCKED"
    threads = POOL_SIZE - 1  # so that a connection is left for renewing leases
    is_in_process = False

    def __init__(self, url: str, migrations: Sequence[schema.Migration]) -> None:
        self._migrations = migrations
        self._url = url
        self._processes = {os.getpid(): (Pool(url), _PostgresThreadState())}
        self._is_known = False
        self._downtime = Downtime()
        self._retrying = Retrying(
            retry=retry_if_exception(self._may_come_back), wait=wait_incrementing(0, 0.05, max=0.5)
        )

    def query(self, sql: str, *params: object) -> list[Row]:
        with self._reporting_failures():
            if transaction := self._thread.transaction:
                transaction.add(sql, params)
                return _rows(transaction.send())
            with self._begun(f"{ALONE}; {sql}", params) as (_, rows):
                return rows

    def execute(self, sql: str, *params: object) -> None:
        if transaction := self._thread.transaction:
            with self._reporting_failures():
                transaction.add(sql, params)
        else:
            self.query(sql, *params)

    def exists(self) -> bool:
        if self._is_known:
            return True
        with self._reporting_failures(), self._own()[0].connection() as connection:
            return _version(connection) > 0

    @contextmanager
    def transaction(
        self, lock: str | tuple[str, ...] | None = None, sql: str = "", *params: object
    ) -> Iterator[list[Row]]:
        # Each statement sees what was committed as it began, so `sql` is one of its own.
        locking = _locking(lock) if lock else ""
        if self._thread.transaction:
            if locking:
                self.execute(locking)
            yield self.query(sql, *params) if sql else []
        else:
            with self._transaction("; ".join(filter(None, [locking, sql])), params) as rows:
                yield rows

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        reading = (
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
            " SET LOCAL idle_in_transaction_session_timeout = 0"
        )
        with nullcontext() if self._thread.transaction else self._transaction(reading):
            yield

    def flush(self) -> None:
        """The server does so at each commit."""

    def erase(self) -> None:
        """Dead rows are the server's to overwrite."""

    def compact(self) -> None:
        # FULL gives the space back to the disk, but stops all work on a table meanwhile.
        is_in_use = self.query(f"SELECT 1 FROM leases WHERE expires > {self.now} LIMIT 1")
        # VACUUM cannot be part of a transaction, so it has no search path.
        tables = ", ".join(f"{SCHEMA}.{name}" for name in schema.describe(self._migrations))
        vacuum = f"VACUUM (FULL {not is_in_use}, SKIP_LOCKED) {tables}"
        with self._reporting_failures(), self._begun(vacuum):
            pass

    def scrub(self) -> None:
        """Dead rows are the server's to overwrite."""

    def close(self) -> None:
        self._own()[0].close()

    @property
    def _thread(self) -> _PostgresThreadState:
        return self._own()[1]

    def _own(self) -> tuple[Pool, _PostgresThreadState]:
        """A forked child neither uses its parent's connections nor closes them."""
        id = os.getpid()
        return self._processes.get(id) or self._processes.setdefault(
            id, (Pool(self._url), _PostgresThreadState())
        )

    @contextmanager
    def _transaction(self, sql: str, params: Sequence[object] = ()) -> Iterator[list[Row]]:
        thread = self._thread
        begun = self._begun(f"{begin_sql()}; {sql}", params)
        with self._reporting_failures(), begun as (connection, rows):
            thread.transaction = transaction = _Transaction(connection)
            try:
                yield rows
                transaction.add("COMMIT")
                # After a failure that the caller swallowed, the server rolls back in silence.
                if transaction.send().statusmessage != "COMMIT":
                    raise psycopg.InternalError("the transaction was rolled back")
            except Exception:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            finally:
                thread.transaction = None

    @contextmanager
    def _begun(
        self, sql: str, params: Sequence[object] = ()
    ) -> Iterator[tuple[Connection, list[Row]]]:
        """A connection on which a first statement has run. Until then, trying again is safe."""

        def begin() -> tuple[Connection, list[Row]]:
            with ExitStack() as attempt:
                connection = attempt.enter_context(self._own()[0].connection())
                if not self._is_known:
                    _migrate(connection, self._migrations)
                    self._is_known = True
                rows = _rows(_execute(connection, sql, params))
                held.push(attempt.pop_all())
            self._downtime.end()
            return connection, rows

        with ExitStack() as held:
            yield self._retrying(begin)

    def _may_come_back(self, error: BaseException) -> bool:
        is_away = isinstance(error, psycopg.Error) and is_lost(error)
        return is_away and self._is_known and self._downtime.is_worth_waiting()

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.UniqueViolation as error:
            raise DuplicateKey(error.diag.message_primary) from None
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            failure = f"The store at {without_password(self._url)} failed: {cause}."
            # A failure to connect has no code. The second wording is PgBouncer's.
            if not self._is_known and re.search(
                r'database ".*" does not exist|no such database', cause
            ):
                raise UsageError(f"{failure} Check its name, or create the database.") from None
            raise (Unavailable if is_lost(error) else StoreError)(
                f"{failure} Check the URL, and that the server is up, has free space and lets this "
                "user in."
            ) from None


class _PostgresStatements:
    """The `Sql` of one connection, for a migration."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def query(self, sql: str, *params: object) -> list[Row]:
        return _rows(_execute(self.connection, sql, params))

    def execute(self, sql: str, *params: object) -> None:
        self.query(sql, *params)


def _migrate(connection: Connection, migrations: Sequence[schema.Migration]) -> None:
    if not schema.pending(migrations, _version(connection)):
        return
    if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
        raise UsageError("The store's database cannot hold all text. Make one with ENCODING UTF8.")
    with connection.transaction():
        connection.execute(ALONE)
        # A migration may think for long between two statements.
        connection.execute("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        connection.execute(_locking("/format"))
        version = _version(connection)
        if version == 0:
            # IF NOT EXISTS would need the right to make a schema, even where one was made for us.
            sql = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
            if not _rows(_execute(connection, sql, [SCHEMA])):
                connection.execute(f"CREATE SCHEMA {SCHEMA}")
            connection.execute("CREATE TABLE format AS SELECT 0 AS version")
        for migration in schema.pending(migrations, version):
            migration(schema.SqlBuilder(_PostgresStatements(connection), _TYPES, SCHEMA))
        _execute(connection, "UPDATE format SET version = ?", [len(migrations)])


def _version(connection: Connection) -> int:
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'format'"
    if not _rows(_execute(connection, sql, [SCHEMA])):
        return 0
    [row] = _execute(connection, f"SELECT version FROM {SCHEMA}.format")
    return int(row["version"])


@lru_cache(maxsize=256)
def _locking(name: str | tuple[str, ...]) -> str:
    if not isinstance(name, str):
        return "; ".join(map(_locking, name))
    held = name if "/" in name else root_of(name)
    return f"SELECT pg_advisory_xact_lock({int(digest([SCHEMA, held])[:15], 16)})"


def _execute(
    connection: Connection, sql: str, params: Sequence[object] = ()
) -> psycopg.Cursor[Row]:
    """The cursor of the last statement. Only a single one can have its values sent apart."""
    cursor = psycopg.ClientCursor(connection) if ";" in sql else connection.cursor()
    cursor.execute(sql.replace("?", "%s"), params or None)
    while cursor.nextset():
        pass
    return cursor


def _rows(cursor: psycopg.Cursor[Row]) -> list[Row]:
    return cursor.fetchall() if cursor.rownumber is not None else []
