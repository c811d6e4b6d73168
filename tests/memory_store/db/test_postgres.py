"""What only a store on a server must cope with."""

import socket
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from postgres_server import PASSWORD, shared
from support import SPEC

from jitney.errors import JitneyError, LeaseLost, StoreError, UsageError
from jitney.memory_store import pruning
from jitney.memory_store.db import connections, postgres
from jitney.memory_store.location import local_folder, without_password
from jitney.memory_store.run import leases
from jitney.memory_store.store import Store


@pytest.fixture
def store():
    with closing(Store(shared().clean_database())) as store:
        store.create("r", "agent", SPEC, {})
        yield store


def test_a_lease_expires_by_the_clock_of_the_database(store, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 60)
    first = store.leases.acquire("r")
    monkeypatch.setattr(time, "time", lambda: 4e9)
    assert store.leases.acquire("r") is None
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
    assert not store.leases.renew([first])
    assert store.leases.acquire("r")
    assert store.leases.renew([first]) == {first}


def test_a_renewal_that_comes_during_a_takeover_is_not_overwritten(store, monkeypatch):
    owner = store.leases.acquire("r")
    store.db.query("UPDATE leases SET expires = 0")

    def found_expired_then_renewed(*_):
        assert not store.leases.renew([owner])
        return False

    monkeypatch.setattr(store.leases, "is_held", found_expired_then_renewed)
    assert store.leases.acquire("r") is None


def test_a_write_that_waited_out_a_takeover_is_fenced(store):
    record = store.record("r", store.leases.acquire("r"))
    with ThreadPoolExecutor() as threads:
        with store.db.transaction("r"):
            write = threads.submit(record.steering.send, "late")
            while not store.db.query("SELECT 1 FROM pg_locks WHERE NOT granted"):
                time.sleep(0.005)
            store.leases.acquire("r", steal=True)
        assert isinstance(write.exception(), LeaseLost)


def test_an_owner_that_freezes_in_a_transaction_loses_its_lock(store, monkeypatch):
    assert connections.SILENCE_SECONDS < leases.LEASE_SECONDS * 3 / 4
    monkeypatch.setattr(connections, "SILENCE_SECONDS", 0.2)
    with closing(Store(store.location)) as frozen, pytest.raises(StoreError):
        record = frozen.record("r")
        with record.scope.write():
            record.steering.send("lost")
            store.record("r").steering.send("sent")  # waits until the server ends the other
    assert store.record("r").steering.messages() == [(1, "sent", [])]


def test_a_transaction_whose_failure_was_swallowed_does_not_pass_for_committed(store):
    with pytest.raises(StoreError, match="rolled back"), store.db.transaction():
        store.record("r").steering.send("lost")
        with pytest.raises(StoreError):
            store.db.query("SELECT 1 / 0")


def test_a_restart_is_waited_out_except_inside_a_transaction(store, monkeypatch):
    server = shared()
    record = store.record("r")
    with pytest.raises(StoreError), record.scope.write():
        record.steering.send("lost")
        server.stop()
    try:
        with monkeypatch.context() as patch, pytest.raises(StoreError, match="refused"):
            patch.setattr(connections, "RESTART_SECONDS", 0.1)
            record.state()
        with ThreadPoolExecutor() as threads:
            waiting = [threads.submit(record.steering.send, "sent"), threads.submit(record.state)]
            time.sleep(0.1)
            server.start()
    finally:
        server.start()
    assert [future.exception() for future in waiting] == [None, None]
    assert record.steering.messages() == [(1, "sent", [])]


def test_the_pool_is_bounded_replaces_the_dead_and_leaves_nothing(caplog):
    store = Store(shared().new_database())
    store.create("r", "agent", SPEC, {})
    others = "FROM pg_stat_activity WHERE application_name = 'jitney' AND datname = %s"
    threads = set(threading.enumerate())
    with psycopg.connect(store.location, autocommit=True) as admin:

        def ask(column):
            return admin.execute(f"SELECT {column} {others}", [admin.info.dbname]).fetchall()

        with ThreadPoolExecutor(12) as many:
            list(many.map(lambda _: store.db.query("SELECT pg_sleep(0.05)"), range(12)))
        assert len(ask("pg_terminate_backend(pid)")) == connections.POOL_SIZE
        while ask("pid"):
            time.sleep(0.005)
        assert store.get("r").name == "agent"
        store.close()
        while ask("pid"):
            time.sleep(0.005)
    assert (set(threading.enumerate()) - threads, caplog.records) == (set(), [])


def test_it_shares_a_database_with_tables_of_the_same_names():
    url = shared().new_database()
    with psycopg.connect(url, autocommit=True) as user:
        for table in ("runs", "format", "checkpoints", "checkpoint_migrations"):
            user.execute(f"CREATE TABLE {table} AS SELECT 'mine' AS thread_id")

        def start(id):
            with closing(Store(url)) as store:
                store.create(id, "agent", SPEC, {})
                store.delete(store.record(id))

        with ThreadPoolExecutor() as threads:
            list(threads.map(start, "abcdef"))
        assert user.execute("TABLE runs UNION ALL TABLE checkpoints").fetchall() == [("mine",)] * 2


def test_a_role_needs_no_more_than_a_schema_made_for_it():
    url = shared().clean_database()
    with psycopg.connect(url) as admin:
        admin.execute(f"CREATE ROLE plain LOGIN PASSWORD '{PASSWORD}'")
        admin.execute(f"CREATE SCHEMA {connections.SCHEMA} AUTHORIZATION plain")
    with closing(Store(url.replace("//jitney", "//plain"))) as store:
        store.create("r", "agent", SPEC, {})
        store.record("r").status.cancel()
        assert pruning.prune(store, 4e9) == ["r"]


def test_a_database_that_cannot_hold_all_text_is_refused():
    url = shared().new_database("ENCODING LATIN1 TEMPLATE template0")
    with closing(Store(url)) as store, pytest.raises(UsageError, match="ENCODING UTF8"):
        store.open()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:SECRET@{at}/db",
        "postgres://me:SECRET%40SECRET@{at}/db",
        "postgresql://me:SECRET@SECRET@{at}/db",
        "postgresql://me:SECRET/SECRET@{at}/db",
        "postgresql://me:SECRET?SECRET#SECRET[@{at}/db",
        "postgresql://me:SECRET?a=SECRET@{at}/db",
        "postgresql://me:SECRET%zz@{at}/db",
        "postgresql://me:SECRET SECRET@{at}/db",
        "postgresql://me:SECRET\udcff@{at}/db",
        "postgresql://:SECRET@{at},{at}/db",
        "postgresql://{at}/db?password=SECRET&sslpassword=SECRET&user=me",
        "postgresql://{at}/db?user=me@corp&pass%77ord=SECRET@SECRET",
        "postgresql://{at}/db?password=SECRET&SECRET",
        "postgresql://{at}?password=SECRET@SECRET",
        "postgresql+psycopg://me:SECRET@{at}/db",
        "postgresql:/me:SECRET@{at}/db",
        "host=127.0.0.1 password=SECRET",
    ],
)
def test_no_error_holds_the_password(url):
    with socket.socket() as closed, pytest.raises(JitneyError) as raised:
        closed.bind(("127.0.0.1", 0))
        Store(url.format(at=f"127.0.0.1:{closed.getsockname()[1]}")).runs()
    assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0)).lower()


def test_a_wrong_password_is_reported_with_the_cause():
    wrong = shared().url().replace(PASSWORD, "wrong")
    with pytest.raises(StoreError, match=r"//jitney@127.0.0.1.*password authentication failed"):
        Store(wrong).runs()


def test_a_store_is_named_by_all_but_its_password():
    url = "postgresql://me:{}@host/{}?sslmode=require&password={}"
    assert without_password(url) == "postgresql://me@host/{}?sslmode=require"
    assert local_folder(url.format(1, "a", 1)) == local_folder(url.format(2, "a", 2))
    assert local_folder(url.format(1, "a", 1)) != local_folder(url.format(1, "b", 1))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, postgres.__name__)
    with pytest.raises(UsageError, match=r"`postgres` extra: pip install .*psycopg"):
        Store("postgresql://127.0.0.1/db")
