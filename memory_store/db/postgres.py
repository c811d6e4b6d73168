"""The database of a store that is a PostgreSQL URL."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache

import psycopg

from jitney.errors import StoreError, UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.db import schema
from jitney.memory_store.db.connections import SCHEMA, Connection, Pool
from jitney.memory_store.db.database import Row
from jitney.memory_store.location import without_password

RESTART_SECONDS = 15.0
"""How long a server that has answered before is waited for."""
CHECKPOINT_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_TYPES = {str: 'text COLLATE "C"', int: "bigint", float: "double precision", bytes: "bytea"}


class _Thread(threading.local):
    transaction: Connection | None = None


class Postgres:
    def __init__(self, url: str) -> None:
        self._url = url
        self._processes = {os.getpid(): (Pool(url), _Thread())}
        self._is_known = False

    def query(self, sql: str, *params: object) -> list[Row]:
        with self._reporting_failures():
            if connection := self._thread.transaction:
                return _execute(connection, sql, params)
            with self._begun(sql, params) as (_, rows):
                return rows

    @contextmanager
    def transaction(
        self, lock: str | None = None, sql: str = "", *params: object
    ) -> Iterator[list[Row]]:
        thread = self._thread
        # Each statement sees what was committed as it began, so `sql` is one of its own.
        opening = "; ".join(filter(None, [lock and _locking(lock), sql]))
        if thread.transaction:
            yield self.query(opening, *params) if opening else []
            return
        begun = self._begun(f"BEGIN; {opening}", params)
        with self._reporting_failures(), begun as (connection, rows):
            thread.transaction = connection
            try:
                yield rows
                # After a failure that the caller swallowed, the server rolls back in silence.
                if connection.execute("COMMIT", prepare=False).statusmessage != "COMMIT":
                    raise psycopg.OperationalError("the transaction was rolled back")
            except Exception:
                with suppress(psycopg.Error):
                    connection.rollback()
                raise
            finally:
                thread.transaction = None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        with self.transaction():
            self.query(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                " SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            yield

    @contextmanager
    def cursor(self) -> Iterator[psycopg.Cursor[Row]]:
        """For LangGraph's checkpointer, whose tables stand beside ours."""
        with self.transaction():
            assert self._thread.transaction
            with self._reporting_failures(), _Cursor(self._thread.transaction) as cursor:
                cursor.format = psycopg.pq.Format.BINARY
                yield cursor

    def delete_checkpoints(self, run: str) -> None:
        for table in self._existing(CHECKPOINT_TABLES):
            where = 'thread_id COLLATE "C" >= ? AND thread_id COLLATE "C" < ?'
            self.query(f"DELETE FROM {table} WHERE {where}", f"{run}/", f"{run}0")  # 0 follows /

    def now(self) -> float:
        [row] = self.query("SELECT date_part('epoch', clock_timestamp()) AS now")
        return float(row["now"])

    def compact(self) -> None:
        tables = self._existing(("runs", *schema.RUN_TABLES, *CHECKPOINT_TABLES))
        # FULL gives the space back to the disk, but stops all work on a table meanwhile.
        is_in_use = self.query("SELECT 1 FROM leases WHERE expires > ? LIMIT 1", self.now())
        self.query(f"VACUUM (FULL {not is_in_use}, SKIP_LOCKED) {', '.join(tables)}")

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
                        _migrate(connection)
                        self._is_known = True
                    rows = _execute(connection, sql, params)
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

    def _existing(self, tables: Sequence[str]) -> list[str]:
        rows = self.query("SELECT tablename FROM pg_tables WHERE schemaname = ?", SCHEMA)
        return [table for table in tables if {"tablename": table} in rows]

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise StoreError(
                f"The store at {without_password(self._url)} failed: {cause}. "
                "Check the URL, and that the server is up, has free space and lets this user in."
            ) from None


class _Cursor(psycopg.Cursor[Row]):
    def executemany(self, query, params_seq, *, returning=False):  # type: ignore[no-untyped-def]
        """Not as a pipeline: the server would wait for ever on an owner that froze inside one."""
        for params in params_seq:
            self.execute(query, params)


class _Builder:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def table(self, name: str, key: Sequence[str], /, **columns: type) -> None:
        fields = ", ".join(f"{column} {_TYPES[kind]}" for column, kind in columns.items())
        self.connection.execute(f"CREATE TABLE {name} ({fields}, PRIMARY KEY ({', '.join(key)}))")

    def index(self, table: str, *columns: str, unique: bool = False) -> None:
        kind = "UNIQUE INDEX" if unique else "INDEX"
        self.connection.execute(f"CREATE {kind} ON {table} ({', '.join(columns)})")


def _migrate(connection: Connection) -> None:
    if not schema.pending(_version(connection)):
        return
    if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
        raise UsageError("The store's database cannot hold all text. Make one with ENCODING UTF8.")
    with connection.transaction():
        connection.execute(_locking("/format"))
        version = _version(connection)
        if version == 0:
            # IF NOT EXISTS would need the right to make a schema, even where one was made for us.
            if not _execute(connection, "SELECT 1 FROM pg_namespace WHERE nspname = ?", [SCHEMA]):
                connection.execute(f"CREATE SCHEMA {SCHEMA}")
            connection.execute("CREATE TABLE format AS SELECT 0 AS version")
        for migration in schema.pending(version):
            migration(_Builder(connection))
        _execute(connection, "UPDATE format SET version = ?", [len(schema.MIGRATIONS)])


def _version(connection: Connection) -> int:
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'format'"
    if not _execute(connection, sql, [SCHEMA]):
        return 0
    return int(_execute(connection, f"SELECT version FROM {SCHEMA}.format")[0]["version"])


@lru_cache(maxsize=256)
def _locking(name: str) -> str:
    return f"SELECT pg_advisory_xact_lock({int(digest([SCHEMA, name])[:15], 16)})"


def _execute(connection: Connection, sql: str, params: Sequence[object] = ()) -> list[Row]:
    """The rows of the last statement. Only a single one can have its values sent apart."""
    cursor = psycopg.ClientCursor(connection) if ";" in sql else connection.cursor()
    cursor.execute(sql.replace("?", "%s"), params or None)
    while cursor.nextset():
        pass
    return cursor.fetchall() if cursor.rownumber is not None else []
