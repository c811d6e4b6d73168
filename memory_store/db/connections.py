"""A pool of connections to PostgreSQL.

psycopg_pool connects from threads of its own, so a wrong password reaches the caller as a timeout,
and the cause goes only to a log. Its NullConnectionPool connects in the caller's thread, but keeps
no idle connection, which makes a query cost twenty times the CPU.
"""

import math
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg.types.numeric import IntLoader

from jitney.errors import UsageError
from jitney.memory_store.db.database import Row

Connection = psycopg.Connection[Row]
SCHEMA = "jitney_store"
"""Not `jitney`: for a role of that name, it would hide the tables of the same names in public."""
POOL_SIZE = 4
SILENCE_SECONDS = 7.0
"""The server ends a transaction that is silent this long, so a frozen owner holds no lock."""
RESTART_SECONDS = 30.0
"""How long a server that has answered before is waited for."""
_FORGET_SECONDS = 60.0
"""A failure this long after the last is taken for a new outage."""
# Every setting lasts one transaction. Behind a pooler, one of the session would pass to other
# programs, and be missing from our next transaction.
ALONE = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {SCHEMA}"
"""What goes before a lone statement. Statements that are sent together are one transaction."""
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
}


class Pool:
    """The connections of one process."""

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = {**_DEFAULTS, **_parse(url), "client_encoding": "utf8"}
        self._idle: list[Connection] = []
        self._places = threading.Semaphore(POOL_SIZE)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        with self._places:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield connection
            finally:
                if connection.broken:
                    self.close()  # what ended this one has most likely ended them all
                if connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    self._idle.append(connection)
                else:
                    connection.close()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _connect(self) -> Connection:
        # A prepared statement belongs to a session, which a pooler does not keep for us.
        connection = psycopg.connect(
            autocommit=True, prepare_threshold=None, row_factory=dict_row, **self._settings
        )
        connection.adapters.register_loader("numeric", IntLoader)  # a sum of integers
        # A pooler would pass the name on to other programs. It shows in the pid that it makes up.
        naming = (
            "SELECT set_config('application_name', 'jitney', false)"
            " WHERE pg_backend_pid() = %s AND current_setting('application_name') = ''"
        )
        try:
            connection.execute(naming, [connection.info.backend_pid])
        except BaseException:
            connection.close()
            raise
        return connection


def begin_sql() -> str:
    silence = round(SILENCE_SECONDS * 1000)
    return (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {SCHEMA};"
        f" SET LOCAL idle_in_transaction_session_timeout = {silence};"
        f" SET LOCAL tcp_user_timeout = {silence}"  # for one that freezes while it is sent rows
    )


def is_lost(error: psycopg.Error) -> bool:
    """Whether the error ended a connection, or kept one from being made."""
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith("08") or error.diag.severity_nonlocalized in ("FATAL", "PANIC")


class Downtime:
    """The time for which the server has been away, which all the threads of a process share."""

    def __init__(self) -> None:
        self._began = 0.0
        self._last_seen = -math.inf

    def is_worth_waiting(self) -> bool:
        """Note a failure, and say whether the server may still be restarting."""
        now = time.monotonic()
        if now - self._last_seen > _FORGET_SECONDS:
            self._began = now
        self._last_seen = now
        return now - self._began < RESTART_SECONDS

    def end(self) -> None:
        self._last_seen = -math.inf


def _parse(url: str) -> dict[str, Any]:
    """libpq quotes what it cannot read, and may take a part of a password for a host or a port."""
    with suppress(psycopg.Error, UnicodeError):
        settings = conninfo_to_dict(url)
        place = f"{settings.get('host')}{settings.get('dbname')}"
        has_query_as_user = re.match(r"\w+://[^/@]*\?[\w%]+=[^/@]*@", url)
        has_port = re.fullmatch(r"[\d,]*", str(settings.get("port", "")))
        if has_port and "@" not in place and not has_query_as_user:
            return settings
    raise UsageError(
        "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with any @ / ? & % or space in the password percent-encoded, or set PGPASSWORD."
    )
