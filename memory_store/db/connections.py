"""A pool of connections to PostgreSQL.

psycopg_pool connects from threads of its own, so a wrong password reaches the caller as a timeout,
and the cause goes only to a log. Its NullConnectionPool connects in the caller's thread, but keeps
no idle connection, which makes a query cost twenty times the CPU.
"""

import re
import threading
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
_DEFAULTS = {
    "connect_timeout": 4,
    "keepalives_idle": 10,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "jitney",
}


class Pool:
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
        connection = psycopg.connect(autocommit=True, row_factory=dict_row, **self._settings)
        connection.adapters.register_loader("numeric", IntLoader)  # a sum of integers
        silence = round(SILENCE_SECONDS * 1000)
        try:
            connection.execute(
                f"SET search_path = {SCHEMA};"
                " SET default_transaction_isolation = 'read committed';"
                f" SET idle_in_transaction_session_timeout = {silence};"
                f" SET tcp_user_timeout = {silence}"  # for one that freezes while it is sent rows
            )
        except BaseException:
            connection.close()
            raise
        return connection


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
