"""What a purge or a prune removes, and what it leaves."""

import asyncio
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langgraph.types import interrupt
from postgres_server import shared
from sample_graphs import in_a_row
from support import Strict, call, delegate, eventually, own_cache, store_of

from jitney import Agent, Model, Price, Runtime, workflow
from jitney.memory_store import upgrades
from jitney.orchestrator import erasure


def serve(runtime, tmp_path, tenant, word):
    """A run that leaves `word` wherever a run can: in text, in names, and in each index."""
    folder = tmp_path / f"documents-{tenant}"
    folder.mkdir()
    (folder / f"{word}-name.txt").write_text(f"The {word} contract.\n")
    writes = [
        call("write", path=f"/{place}/{word}.md", text=word) for place in ("notes", "memories")
    ]
    searches = [
        call("search", query="contract", path=path) for path in (".", "/notes", "/memories")
    ]
    scripts = {"lead": [writes, searches, delegate(**{word: word}), word], "*": [word]}
    agent = Agent(model=Model(Strict(scripts), price=Price(2, 10)))
    return runtime.run(agent, word, dir=folder, tenant=tenant, memory="team")


def serve_from_bucket(runtime, s3, tenant, word):
    """A run that leaves `word` in copies of objects, and in their index."""
    url = s3.fill({f"{word}-object.txt": f"The {word} contract."})
    agent = Agent(model=Strict([call("search", query="contract"), word]))
    runtime.run(agent, word, dir=url, tenant=tenant)


def serve_uploads(runtime, tenant, word):
    """A run that leaves `word` in uploads, their index, recorded changes and the shell's files."""
    moves = [
        call("search", query="contract"),
        call("write", path=f"{word}-new.txt", text=word),
        call("shell", command=f"echo {word} > $SCRATCH/{word}-scratch"),
        word,
    ]
    files = {f"{word}-upload.txt": f"The {word} contract.".encode()}
    options = {"files": files, "allow": ["write", "shell"], "tenant": tenant}
    approve_all(runtime.run(Agent(model=Strict(moves)), word, **options))


def serve_with_graph(runtime, tenant, word):
    """A run that waits, with `word` in a signal, a step's result, checkpoints and a question."""
    graph = in_a_row(ask=lambda state: interrupt(state["lines"]))

    @workflow
    async def review(ctx):
        signed = await ctx.step("copy", str, await ctx.receive("signed"))
        await ctx.step("graph", graph, {"lines": [signed]})

    runtime.run(review, tenant=tenant).signal("signed", word).wait()


def approve_all(run):
    """Where there is no sandbox, each command of the shell needs approval."""
    while run.approvals:
        run.approve(run.approvals[0].id).wait()
    return run


def bytes_under(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(bytes(path) + path.read_bytes() for path in paths)


def rows_of(runtime):
    return {name: store_of(runtime).db.query(f"SELECT * FROM {name}") for name in upgrades.tables()}


def marked_values(runtime, word):
    """For each table, the values that hold the word, as they are stored: most are compressed."""

    def is_marked(value):
        with suppress(zlib.error):
            value = zlib.decompress(value)
        return word.encode() in value

    return {
        name: [v for row in rows for v in row.values() if isinstance(v, bytes) and is_marked(v)]
        for name, rows in rows_of(runtime).items()
    }


def test_after_a_purge_no_byte_of_the_tenants_is_left_and_the_other_is_whole(
    runtime, tmp_path, cli, s3
):
    def use_everything(tenant, word):
        serve_from_bucket(runtime, s3, tenant, word)
        serve_uploads(runtime, tenant, word)
        serve_with_graph(runtime, tenant, word)
        return serve(runtime, tmp_path, tenant, word)

    def places(word):
        files = [path for path in store.rglob("*") if path.is_file()]
        return {path for path in files if word in bytes(path) + path.read_bytes()}

    store = tmp_path / "store"
    kept = use_everything("other", "kumquat")
    rows = rows_of(runtime)
    files = places(b"kumquat")
    use_everything("acme", "zanzibar")
    spent = runtime.spent("acme")
    marked = marked_values(runtime, "zanzibar")
    stored = bytes_under(store)
    tables = {name for name, values in marked.items() if any(value in stored for value in values)}
    assert tables >= {"pieces", "changes", "graph_checkpoints", "graph_writes", "files", "signals"}
    folders = {part for path in places(b"zanzibar") for part in path.parts}
    assert folders >= {"objects", "search", "scratch", "findings"}

    assert cli("purge", "acme", "--store", "store").stderr == "Purged acme: 4 runs.\n"

    left = bytes_under(store)
    assert places(b"zanzibar") == set()
    assert [name for name, values in marked.items() if any(v in left for v in values)] == []
    assert rows_of(runtime) | {"spending": []} == rows | {"spending": []}
    assert places(b"kumquat") | {store / "store.db-wal"} >= files
    assert (kept.findings[0].file.read_text(), runtime.spent("acme")) == ("kumquat\n", spent)


def test_a_purge_stops_live_runs_and_other_machines_clear_their_caches(tmp_path, monkeypatch):
    @workflow
    async def job(ctx):
        await ctx.step("hang", asyncio.Event().wait)

    def runtime_on(machine):
        own_cache(monkeypatch, tmp_path / machine)
        return Runtime(url)

    url = shared().clean_database()
    with runtime_on("far") as far, ThreadPoolExecutor() as pool:
        run = serve(far, tmp_path, "acme", "zanzibar")
        (store_of(far).run_folder(run.id) / "scratch").mkdir(parents=True)
        (store_of(far).run_folder(run.id) / "scratch/a").write_text("zanzibar")
        shutil.rmtree(tmp_path / "documents-acme")
        far.submit(job, tenant="acme", id="live")
        working = pool.submit(far.work, job, until_idle=True)
        eventually(lambda: far.get("live").status == "running")
        far.submit(Agent("unserved"), "Go", tenant="acme")
        with runtime_on("near") as near:
            near.purge("acme")
            assert {name for name, rows in rows_of(near).items() if rows} <= {
                "spending",
                "rate_limits",
            }
        working.result(60)
        assert b"zanzibar" in bytes_under(tmp_path / "far")
    with runtime_on("far") as far:

        async def work_until_swept():
            worker = asyncio.create_task(far.awork(job))
            await asyncio.to_thread(eventually, lambda: not any(tmp_path.glob("far/**/runs/*")))
            worker.cancel()

        asyncio.run(work_until_swept())
    assert b"zanzibar" not in bytes_under(tmp_path / "far")


@pytest.mark.parametrize("comes_here", [True, False])
def test_an_id_that_is_used_again_inherits_no_scratch_file(tmp_path, monkeypatch, comes_here):
    def shell(command, tenant):
        agent = Agent(model=Strict([call("shell", command=command), lambda r: r.results[0]]))
        return approve_all(far.run(agent, "Go", id="r", tenant=tenant, allow=["shell"])).answer

    url = shared().clean_database()
    own_cache(monkeypatch, tmp_path / "far")
    with Runtime(url) as far:
        assert "zanzibar" in shell("cd $SCRATCH; touch zanzibar; ls", "acme")
        own_cache(monkeypatch, tmp_path / "near")
        with Runtime(url) as near:
            near.purge("acme")
        own_cache(monkeypatch, tmp_path / "far")
        if comes_here:
            assert shell("ls $SCRATCH", "other") == "[no output]"
        else:
            far.submit(Agent("unserved"), "Go", id="r")
            erasure.sweep(store_of(far))
    assert b"zanzibar" not in bytes_under(tmp_path / "far")


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_purges_at_the_same_time_all_succeed(tmp_path, monkeypatch, kind):
    def purge(_):
        with Runtime(location) as own:
            own.purge("acme")

    own_cache(monkeypatch, tmp_path / "cache")
    location = tmp_path / "store" if kind == "folder" else shared().clean_database()
    with Runtime(location) as runtime, ThreadPoolExecutor(4) as pool:
        for number in range(40):
            runtime.submit(Agent("unserved"), "Go", id=f"zanzibar-{number}", tenant="acme")
        list(pool.map(purge, range(4)))
        assert not any(rows_of(runtime).values())
    assert list(tmp_path.rglob("zanzibar*")) == []


KILLED_PURGE = """
import os, signal, sys
from jitney import Runtime
from jitney.memory_store.store import Store
from jitney.orchestrator import erasure

holder = Store if hasattr(Store, sys.argv[1]) else erasure
setattr(holder, sys.argv[1], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
Runtime("store").purge("acme")
"""


@pytest.mark.parametrize("place", ["delete", "delete_shared", "sweep"])
def test_a_purge_that_was_killed_can_be_run_again(runtime, tmp_path, spawn, place):
    serve(runtime, tmp_path, "acme", "zanzibar")
    (tmp_path / "killed.py").write_text(KILLED_PURGE)
    assert spawn("killed.py", place).wait() == -9

    runtime.purge("acme")

    assert b"zanzibar" not in bytes_under(tmp_path / "store")


def test_prune_drops_the_index_of_a_workspace_that_is_gone(runtime, tmp_path, cli):
    serve(runtime, tmp_path, None, "zanzibar")
    shutil.rmtree(tmp_path / "documents-None")
    assert b"zanzibar-name" in bytes_under(tmp_path / "store/cache")

    cli("prune", "--older-than", "30d", "--store", "store")

    assert b"zanzibar-name" not in bytes_under(tmp_path / "store/cache")
