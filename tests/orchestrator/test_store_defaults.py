"""What a store does unasked: it is private, it forgets, and it does not lose what it was told."""

import os
import random
import sqlite3
import stat
from contextlib import closing

import psycopg
import pytest
from postgres_server import shared
from support import SPEC, Strict, call, delegate, store_of

from jitney import Agent, Runtime, UsageError, tool, workflow
from jitney.memory_store.db import sqlite
from jitney.orchestrator import control, erasure


@pytest.fixture(autouse=True)
def usual_machine(tmp_path, monkeypatch):
    # Not `own_cache`: these tests look at how the cache is made, and run no program.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before = os.umask(0o022)
    yield
    os.umask(before)


def searching(runtime, folder, **options):
    script = {"lead": [call("search", query="Hello"), delegate(a="Go"), "Done."], "a": ["Found."]}
    return runtime.run(Agent(model=Strict(script)), "Go", dir=folder, **options)


def readable_by_others(folder):
    if not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        return []
    found = []
    for path in folder.iterdir():
        if path.is_dir():
            found += readable_by_others(path)
        elif path.stat().st_mode & (stat.S_IRGRP | stat.S_IROTH):
            found.append(path)
    return found


def files_with(word, folder):
    # To close a file of a database drops this process's locks on it, which a lone process can bear.
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path for path in files if word.encode() in path.read_bytes()]


@pytest.mark.parametrize("kind", ["new folder", "empty folder", "postgres"])
def test_a_new_store_its_caches_and_its_exports_are_private(kind, tmp_path, workspace, cli):
    top = tmp_path / "cache"
    for name in ["", "store", "out"] if kind == "empty folder" else [""]:
        (top / name).mkdir()
    location = shared().clean_database() if kind == "postgres" else top / "store"
    with Runtime(location) as runtime:
        run = searching(runtime, workspace, allow=["shell"])
        assert cli("export", run.id, "--out", top / "out", "--store", location).returncode == 0
        assert files_with("hello", top) and files_with("Found.", top / "out/findings")
        assert readable_by_others(top) == []


def test_the_index_of_a_workspace_goes_with_its_last_run(runtime, workspace, tmp_path):
    first = searching(runtime, workspace)
    second = searching(runtime, workspace)
    first.delete()
    assert files_with("hello", tmp_path / "store/cache")
    second.delete()
    assert files_with("hello", tmp_path / "store") == []


def test_a_purge_removes_an_index_that_an_earlier_delete_left(runtime, workspace, tmp_path):
    control.delete(store_of(runtime), searching(runtime, workspace, tenant="acme").id)
    assert files_with("hello", tmp_path / "store")
    runtime.purge("acme")
    assert files_with("hello", tmp_path / "store") == []


def test_a_delete_leaves_no_bit_of_rows_that_had_moved_between_pages(runtime, tmp_path):
    store = store_of(runtime)
    chance = random.Random(3)
    ids = [f"word{chance.random()}" for _ in range(30)]
    for id in ids:
        store.create(id, "agent", SPEC, {})
    for id in chance.choices(ids, k=1000):
        data = f"{id * chance.choice([1, 3, 20])}{chance.random()}".encode()
        store.record(id).uploads.write(str(chance.randrange(30)), data)
    for id in ids:
        erasure.delete(store, id)
        assert files_with(id, tmp_path / "store") == []


def test_in_a_store_too_large_to_rewrite_a_delete_overwrites(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "QUICK_REWRITE_BYTES", 0)
    run = runtime.submit(Agent(model="offline"), "Go", files={"a.txt": "zanzibar " * 5000})
    assert files_with("zanzibar", tmp_path / "store")
    run.delete()
    assert files_with("zanzibar", tmp_path / "store") == []


def test_a_delete_says_so_if_a_reader_keeps_its_rows_in_the_log(
    runtime, tmp_path, monkeypatch, cli
):
    runtime.submit(Agent(model="offline"), "Go", id="r")
    monkeypatch.setattr(sqlite, "BUSY_SECONDS", 0.2)
    with closing(sqlite3.connect(tmp_path / "store/store.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        assert "remain in its log" in cli("delete", "r", "--store", "store").stderr


COMMANDS = [
    "runs",
    "purge acme",
    "budget acme",
    "budget acme 5",
    "prune --older-than 1d",
    "prune --older-than 1d --dry-run",
    "worker --until-idle",
    *(f"{verb} r" for verb in ("show", "events", "resume", "cancel", "delete", "export", "report")),
]


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_a_store_that_does_not_exist_is_a_wrong_call_and_is_not_made(kind, cli, tmp_path):
    location = "mistyped" if kind == "folder" else shared().clean_database()
    for command in COMMANDS:
        result = cli(*command.split(), "--store", location)
        assert (result.returncode, "There is no store" in result.stderr) == (2, True), command
    assert list(tmp_path.iterdir()) == []
    if kind == "postgres":
        with psycopg.connect(location) as connection:
            assert not connection.execute("SELECT to_regnamespace('jitney_store')").fetchone()[0]


def test_a_database_that_does_not_exist_is_a_wrong_call():
    with Runtime(shared().url("mistyped")) as runtime, pytest.raises(UsageError, match="mistyped"):
        runtime.runs()


def test_what_could_not_be_made_again_is_on_the_disk_before_it_counts(runtime, monkeypatch):
    @tool
    def pay() -> str:
        """Pays."""
        happened.append("paid")
        return "Paid."

    @workflow
    async def job(ctx):
        await ctx.receive("signed")
        await ctx.run("pay", Agent(model=Strict([call("pay"), "Done."]), tools=[pay]), "Go")

    happened = []
    monkeypatch.setattr(os, "fsync", lambda _: happened.append("flushed"))
    run = runtime.submit(job)
    assert happened == ["flushed"]
    run.signal("signed")
    assert happened == ["flushed"] * 2
    runtime.work(job, until_idle=True)
    assert happened == ["flushed"] * 3 + ["paid"]
