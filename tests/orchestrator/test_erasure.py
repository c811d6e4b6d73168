"""What a purge or a prune removes, and what it leaves."""

import asyncio
import json
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from postgres_server import shared
from support import Strict, call, delegate, eventually, store_of

from jitney import Agent, Model, Price, Runtime, workflow
from jitney.memory_store.db import schema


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


def bytes_under(folder):
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return b"".join(bytes(path) + path.read_bytes() for path in paths)


def rows_of(runtime):
    return {name: store_of(runtime).db.query(f"SELECT * FROM {name}") for name in schema.tables()}


def test_after_a_purge_no_byte_of_the_tenants_is_left_and_the_other_is_whole(
    runtime, tmp_path, cli
):
    kept = serve(runtime, tmp_path, "other", "kumquat")
    before = rows_of(runtime)
    cost = serve(runtime, tmp_path, "acme", "zanzibar").cost
    packed = zlib.compress(json.dumps("zanzibar").encode(), level=1)
    assert all(each in bytes_under(tmp_path / "store") for each in (b"zanzibar-name", packed))

    assert cli("purge", "acme", "--store", "store").stderr == "Purged acme: 1 run.\n"

    left = bytes_under(tmp_path / "store")
    assert b"zanzibar" not in left and packed not in left and b"kumquat-name" in left
    assert rows_of(runtime) | {"spending": []} == before | {"spending": []}
    assert (kept.findings[0].file.read_text(), runtime.spent("acme")) == ("kumquat\n", cost)


def test_a_purge_stops_live_runs_and_other_machines_clear_their_caches(tmp_path, monkeypatch):
    @workflow
    async def job(ctx):
        await ctx.step("hang", asyncio.Event().wait)

    def runtime_on(machine):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / machine))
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


KILLED_PURGE = """
import os, signal, sys
from jitney import Runtime
from jitney.memory_store.store import Store
from jitney.orchestrator import erasure

holder = erasure if hasattr(erasure, sys.argv[1]) else Store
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
    serve(runtime, tmp_path, None, "zanzibar").delete()
    shutil.rmtree(tmp_path / "documents-None")
    assert b"zanzibar-name" in bytes_under(tmp_path / "store/cache")

    cli("prune", "--older-than", "30d", "--store", "store")

    assert b"zanzibar-name" not in bytes_under(tmp_path / "store")
