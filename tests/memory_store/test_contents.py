"""Uploads, and the contents that hold their bytes."""

import random
from contextlib import closing

import pytest
from postgres_server import shared
from support import SPEC

from jitney.agents.files.source import Folder
from jitney.agents.files.uploads import Uploads
from jitney.errors import StoreError, UsageError
from jitney.memory_store import upgrades
from jitney.memory_store.archive import export_run, open_archive
from jitney.memory_store.codec import pack
from jitney.memory_store.db import postgres
from jitney.memory_store.db.database import insert
from jitney.memory_store.run.contents import PIECE_BYTES
from jitney.memory_store.store import Store

LARGE = random.Random(1).randbytes(5 * PIECE_BYTES + 1)
FILES = {"large": LARGE, "copy": LARGE, "exact": LARGE[:PIECE_BYTES], "empty": b"", "a/b": b"b"}


@pytest.fixture(params=["folder", "postgres"])
def location(request, tmp_path):
    return str(tmp_path / "store") if request.param == "folder" else shared().clean_database()


@pytest.fixture
def store(location):
    with closing(Store(location)) as store:
        store.create("r", "agent", SPEC, {}, uploads=FILES)
        yield store


def read_all(store):
    uploads = store.record("r").uploads
    return {row["path"]: uploads.read(row["path"]) for row in uploads.listing()}


def stored_bytes(store):
    return store.db.query("SELECT coalesce(sum(length(data)), 0) AS size FROM pieces")[0]["size"]


def test_content_is_stored_once_and_goes_with_its_last_use(store):
    uploads = store.record("r").uploads
    assert read_all(store) == FILES
    assert stored_bytes(store) == len(LARGE) + PIECE_BYTES + 1
    uploads.update("large", lambda _: b"small")
    assert uploads.read("copy") == LARGE
    uploads.update("copy", lambda _: None)
    assert stored_bytes(store) == len(b"small") + PIECE_BYTES + 1


def test_a_missing_piece_is_an_error_and_its_export_is_refused(store, tmp_path):
    store.db.execute("DELETE FROM pieces WHERE number = 2")
    with pytest.raises(StoreError, match="is damaged"):
        store.record("r").uploads.read("large")
    export_run(store, "r", tmp_path / "out")
    with pytest.raises(UsageError, match="not all there"), open_archive(tmp_path / "out"):
        pass


def test_large_uploads_move_with_their_run(store, tmp_path):
    export_run(store, "r", tmp_path / "out")
    with open_archive(tmp_path / "out") as archive, closing(Store(str(tmp_path / "new"))) as new:
        archive.import_into(new)
        assert read_all(new) == FILES


def test_postgres_is_sent_one_piece_at_a_time(monkeypatch):
    def measured(connection, sql, params=()):
        sizes.append(sum(len(param) for param in params if isinstance(param, bytes)))
        return execute(connection, sql, params)

    sizes = []
    execute = postgres._execute
    monkeypatch.setattr(postgres, "_execute", measured)
    small = {str(n): LARGE[n : n + 100_000] for n in range(30)}
    with closing(Store(shared().clean_database())) as store:
        store.create("r", "agent", SPEC, {}, uploads=FILES | small)
    assert max(sizes) == PIECE_BYTES


def test_a_path_is_looked_up_without_listing_the_other_uploads(store, monkeypatch):
    source = Uploads(store.record("r").uploads)
    monkeypatch.setattr(source, "files", None)
    assert [source.stat(path) for path in ("", "a", "new", "a/b/c", "la")] == [
        Folder(""),
        Folder("a/"),
        *[None] * 3,
    ]
    assert source.stat("a/b").size == 1


def test_a_store_of_format_2_keeps_its_uploads_even_beside_a_damaged_run(location, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(upgrades, "MIGRATIONS", upgrades.MIGRATIONS[:2])
        with closing(Store(location)) as old:
            spec = SPEC.to_json() | {"access": {"dir": "/documents"}}
            insert(old.db, "runs", {"id": "r", "spec": pack(spec)})
            insert(old.db, "runs", {"id": "damaged", "spec": b"\0"})
            for path, data in FILES.items():
                insert(
                    old.db, "uploads", {"run": "r", "path": path, "size": len(data), "data": data}
                )
    with closing(Store(location)) as store:
        assert read_all(store) == FILES
        assert store.has_workspace("/documents") and not store.has_workspace("/other")
        store.record("r").uploads.update("large", lambda _: None)
        assert store.record("r").uploads.read("copy") == LARGE
