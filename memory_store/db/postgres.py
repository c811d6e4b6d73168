"""The database of a store that is a PostgreSQL URL."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache

import psycopg

from jitney.errors import StoreError, UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.db import schema
from jitney.memory_store.db.connections import POOL_SIZE, SCHEMA, Connection, Pool
from jitney.memory_store.db.database import PAGE, Conflict, Row, Sql
from jitney.memory_store.location import without_password

RESTART_SECONDS = 15.0
"""How long a server that has answered before is waited for."""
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

    def add(self, sql: str, params: Sequence[object] = ()) -> None:
        self._statements.append(sql)
        self._params += params

    @property
    def is_full(self) -> bool:
        return len(self._statements) >= PAGE

    def send(self) -> psycopg.Cursor[Row]:
        sql, params = "; ".join(self._statements), self._params
        self._statements, self._params = [], []
        return _execute(self._connection, sql, params)


class _Thread(threading.local):
    transaction: _Transaction | None = None


class Postgres:
    now = "date_part('epoch', clock_timestamp())"
    threads = POOL_SIZE - 1  # so that a connection is left for renewing leases
    is_in_process = False

    def __init__(self, url: str, migrations: Sequence[schema.Migration]) -> None:
        self._migrations = migrations
        self._url = url
        self._processes = {os.getpid(): (Pool(url), _Thread())}
        self._is_known = False

    def query(self, sql: str, *params: object) -> list[Row]:
        with self._reporting_failures():
            if transaction := self._thread.transaction:
                transaction.add(sql, params)
                return _rows(transaction.send())
            with self._begun(sql, params) as (_, rows):
                return rows

    def execute(self, sql: str, *params: object) -> None:
        if (transaction := self._thread.transaction) and not transaction.is_full:
            transaction.add(sql, params)
        else:
            self.query(sql, *params)

    @contextmanager
    def transaction(
        self, lock: str | tuple[str, ...] | None = None, sql: str = "", *params: object
    ) -> Iterator[list[Row]]:
        thread = self._thread
        # Each statement sees what was committed as it began, so `sql` is one of its own.
        locking = _locking(lock) if lock else ""
        if thread.transaction:
            if locking:
                thread.transaction.add(locking)
            yield self.query(sql, *params) if sql else []
            return
        begun = self._begun("; ".join(filter(None, ["BEGIN", locking, sql])), params)
        with self._reporting_failures(), begun as (connection, rows):
            thread.transaction = transaction = _Transaction(connection)
            try:
                yield rows
                transaction.add("COMMIT")
                # After a failure that the caller swallowed, the server rolls back in silence.
                if transaction.send().statusmessage != "COMMIT":
                    raise psycopg.OperationalError("the transaction was rolled back")
            except Exception:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            finally:
                thread.transaction = None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        if self._thread.transaction:
            yield
            return
        with self.transaction():
            self.execute(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                " SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            yield

    def compact(self) -> None:
        # FULL gives the space back to the disk, but stops all work on a table meanwhile.
        is_in_use = self.query(f"SELECT 1 FROM leases WHERE expires > {self.now} LIMIT 1")
        tables = ", ".join(schema.describe(self._migrations))
        self.execute(f"VACUUM (FULL {not is_in_use}, SKIP_LOCKED) {tables}")

    def scrub(self) -> None:
        """Dead rows are the server's to overwrite."""

    def close(self) -> None:
        self._own()[0].close()

    @property
    def _thread(self) -> _Thread:
        return self._own()[1]

    def _own(self) -> tuple[Pool, _Thread]:
        """A forked child neither uses its parent's connections nor closes them."""
        id = os.getpid()
        return self._processes.get(id) or self._processes.setdefault(
            id, (Pool(self._url), _Thread())
        )

    @contextmanager
    def _begun(
        self, sql: str, params: Sequence[object] = ()
    ) -> Iterator[tuple[Connection, list[Row]]]:
        """A connection on which a first statement has run. Until then, trying again is safe."""
        give_up, pause = None, 0.0
        while True:
            with ExitStack() as stack:
                connection = None
                try:
                    connection = stack.enter_context(self._own()[0].connection())
                    if not self._is_known:
                        _migrate(connection, self._migrations)
                        self._is_known = True
                    rows = _rows(_execute(connection, sql, params))
                except psycopg.Error:
                    give_up = give_up or time.monotonic() + RESTART_SECONDS
                    is_gone = connection is None or connection.broken
                    if not (self._is_known and is_gone and time.monotonic() < give_up):
                        raise
                else:
                    yield connection, rows
                    return
            time.sleep(pause)
            pause = min(pause + 0.05, 0.5)

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.errors.UniqueViolation as error:
            raise Conflict(error.diag.message_primary) from None
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise StoreError(
                f"The store at {without_password(self._url)} failed: {cause}. "
                "Check the URL, and that the server is up, has free space and lets this user in."
            ) from None


class _Builder:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        fields = ", ".join(f"{column} {_TYPES[kind]}" for column, kind in columns.items())
        self.connection.execute(f"CREATE TABLE {name} ({fields}, PRIMARY KEY ({', '.join(key)}))")

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        kind = "UNIQUE INDEX" if unique else "INDEX"
        self.connection.execute(f"CREATE {kind} ON {table} ({', '.join(columns)})")

    def columns(self, table: str, /, **columns: type) -> None:
        for name, kind in columns.items():
            self.connection.execute(f"ALTER TABLE {table} ADD COLUMN {name} {_TYPES[kind]}")

    def drop(self, table: str) -> None:
        self.connection.execute(f"DROP TABLE IF EXISTS {SCHEMA}.{table}")

    def drop_columns(self, table: str, *columns: str) -> None:
        for column in columns:
            self.execute(f"ALTER TABLE {table} DROP COLUMN {column}")

    def rewrite(self, change: Callable[[Sql], None]) -> None:
        change(self)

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
        connection.execute(_locking("/format"))
        version = _version(connection)
        if version == 0:
            # IF NOT EXISTS would need the right to make a schema, even where one was made for us.
            sql = "SELECT 1 FROM pg_namespace WHERE nspname = ?"
            if not _rows(_execute(connection, sql, [SCHEMA])):
                connection.execute(f"CREATE SCHEMA {SCHEMA}")
            connection.execute("CREATE TABLE format AS SELECT 0 AS version")
        for migration in schema.pending(migrations, version):
            migration(_Builder(connection))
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
    return f"SELECT pg_advisory_xact_lock({int(digest([SCHEMA, name])[:15], 16)})"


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
