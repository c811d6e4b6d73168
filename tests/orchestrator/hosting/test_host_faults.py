"""jitney beside its host: the caller's event loop, the store's delays, and the machine's limits."""

import asyncio
import errno
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from postgres_server import shared
from support import Strict, call, delegate, eventually, own_cache, store_of

from jitney import Agent, Runtime, ScriptedModel, tool, workflow
from jitney.graphs.agent.nodes import act
from jitney.memory_store.db.postgres import Postgres
from jitney.memory_store.db.sqlite import Sqlite
from jitney.memory_store.run import leases
from jitney.orchestrator.hosting import watch


@pytest.fixture(params=["folder", "postgres"])
def location(request, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    return str(tmp_path / "store") if request.param == "folder" else shared().clean_database()


def test_the_store_is_never_called_on_the_callers_loop(location, workspace, monkeypatch):
    def off_the_loop(method):
        def checked(*args):
            if asyncio._get_running_loop():
                on_the_loop.append(args[1:2])
            return method(*args)

        return checked

    on_the_loop = []
    for database in (Sqlite, Postgres):
        for name in ("query", "execute", "transaction"):
            monkeypatch.setattr(database, name, off_the_loop(getattr(database, name)))
    reads = [call("read", path="src/db.py"), call("write", path="/memories/a.md", text="Kept.")]
    scripts = {"lead": [delegate(a="Go"), "Done."], "*": [reads, "See src/app.py:2.", "No."]}
    agent = Agent(model=Strict(scripts))

    @workflow
    async def job(ctx):
        await ctx.map("map", agent, {"a": await ctx.step("brief", str, "Go")})
        await ctx.approve("go", "Go on?")

    async def main():
        async with Runtime(location) as runtime:
            options = {"dir": workspace, "memory": "team"}
            await runtime.arun(agent, "Go", id="first", **options)
            await runtime.arun(agent, "Go", reuse="first", **options)
            run = await runtime.arun(job, **options)
            [asked] = [event async for event in run.events() if event.kind == "approval"]
            await (await run.approve(asked.data["id"])).wait(timeout=60)
            await runtime.asubmit(job)
            await runtime.awork(job, until_idle=True)
            return await asyncio.to_thread(lambda: [run.status for run in runtime.runs()])

    assert asyncio.run(main()) == ["waiting", "done", "done", "done"]
    assert on_the_loop == []


def test_a_locked_store_holds_up_neither_the_loop_nor_a_look_at_a_run(runtime):
    async def main():
        first = await runtime.arun(Agent(model=ScriptedModel(["First."])), "Go")
        with closing(sqlite3.connect(store_of(runtime).folder / "store.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            second = asyncio.create_task(
                runtime.arun(Agent(model=ScriptedModel(["Second."])), "Go")
            )
            await asyncio.sleep(0.3)
            assert (first.status, second.done()) == ("done", False)
        return (await second).answer

    assert asyncio.run(main()) == "Second."


def test_a_slow_deps_factory_keeps_its_lease(tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path)
    for module in (leases, watch):
        monkeypatch.setattr(module, "LEASE_SECONDS", 1.0)

    def expiry():
        return store_of(runtime).db.query("SELECT expires FROM leases")[0]["expires"]

    def factory(_):  # it blocks the loop, too
        first = expiry()
        eventually(lambda: expiry() > first + 1.0)

    with Runtime(shared().clean_database(), deps=factory) as runtime:
        assert runtime.run(Agent(model=ScriptedModel(["Done."])), "Go").answer == "Done."


@pytest.mark.parametrize("status", ["cancelled", "stopped"])
def test_a_cancel_or_a_deadline_reaches_a_deps_factory(tmp_path, status):
    began = threading.Event()

    async def factory(_):
        began.set()
        await asyncio.Future()

    agent = Agent(model=ScriptedModel(["Done."]))
    deadline = 0.5 if status == "stopped" else None
    with Runtime(tmp_path, deps=factory) as runtime, ThreadPoolExecutor() as pool:
        running = pool.submit(runtime.run, agent, "Go", id="r", deadline=deadline)
        if not deadline:
            began.wait()
            runtime.get("r").cancel()
        assert running.result(60).status == status


CROWD = """
import asyncio, resource, threading
from jitney import Agent, Runtime, ScriptedModel

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

async def main():
    together, watchers = asyncio.Barrier(260), set()

    async def meet(_):
        await together.wait()
        watchers.update(t for t in threading.enumerate() if t.name == "jitney-watch")
        return "Done."

    runtime, agent = Runtime("store"), Agent(model=ScriptedModel(meet))
    runs = await asyncio.gather(*(runtime.arun(agent, "Go") for _ in range(260)))
    print({run.status for run in runs}, len(watchers))

asyncio.run(main())
"""


def test_260_runs_at_once_fit_in_1024_files_and_share_one_watcher(spawn, tmp_path):
    (tmp_path / "crowd.py").write_text(CROWD)
    assert spawn("crowd.py").communicate() == ("{'done'} 1\n", "")


@pytest.mark.parametrize("place", ["model", "tool", "jitney"])
def test_a_fault_of_the_machine_or_of_jitney_stops_the_run_and_fails_no_agent(
    runtime, monkeypatch, place
):
    def fail_once_in(here):
        if here == place and not faults:
            faults.append(place)
            raise KeyError("a bug") if place == "jitney" else OSError(errno.EMFILE, "Too many")

    @tool(read_only=True)
    def look() -> str:
        return fail_once_in("tool") or "Seen."

    faults = []
    repeats = act.repeats
    monkeypatch.setattr(act, "repeats", lambda view: fail_once_in("jitney") or repeats(view))
    child = [lambda _: fail_once_in("model") or call("look"), lambda request: request.results[0]]
    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": child})

    run = runtime.run(Agent(model=model, tools=[look]), "Go")
    assert (run.status, run.findings, "machine" in run.reason) == ("stopped", [], True)
    assert [finding.text for finding in run.resume().wait().findings] == ["Seen.\n"]


ASCII = """
from jitney import Agent, Runtime, ScriptedModel

lead = [ScriptedModel.call("delegate", tasks=[{"name": "caf\\xe9", "brief": "Go"}]), "Done."]
agent = Agent(model=ScriptedModel({"lead": lead, "*": ["Found."]}))
run = Runtime("store").run(agent, "Go", id="r")
print(run.findings[0].file.read_text())
"""


def test_a_finding_is_saved_under_a_locale_that_cannot_spell_its_name(tmp_path):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", ASCII]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | locale) == b"Found.\n\n"
    assert (tmp_path / "store/runs/r/findings/café.md").exists()


def test_a_findings_file_that_was_deleted_is_written_again(runtime):
    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": ["Found."]})
    run = runtime.run(Agent(model=model), "Go")
    run.findings[0].file.unlink()

    assert run.findings[0].file.read_text() == "Found.\n"
