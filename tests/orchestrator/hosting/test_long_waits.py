"""Timers, signals, questions and graphs outlive a SIGKILL, wherever the run is hosted."""

import asyncio
import os
import runpy
from collections import Counter
from pathlib import Path

import postgres_server
import pytest
import temporal_server
from support import eventually, own_cache, store_of

from jitney import Runtime
from jitney.memory_store.codec import digest

HERE = Path(__file__).parent
WORKER = """
import runpy, sys

sys.path.append({tests!r})
from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 3
if sys.argv[3:]:
    from jitney.orchestrator.temporal import run_workflow

    run_workflow.HEARTBEAT_SECONDS = 3
from jitney import Runtime

app = runpy.run_path(sys.argv[1])
Runtime(sys.argv[2], temporal=(sys.argv[3:] or [None])[0]).work([*app.values()])
"""


@pytest.fixture(params=["folder", "postgres", "temporal"])
def hosted(request, tmp_path, monkeypatch, spawn):
    """Starts a worker for an app. Gives the app, the worker, and a runtime on the same store."""
    monkeypatch.chdir(tmp_path)
    own_cache(monkeypatch, tmp_path / "cache")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    for name in os.environ.keys() - {"TEMPORAL_CONFIG_FILE"}:
        if name.startswith("TEMPORAL_"):
            monkeypatch.delenv(name)
    store = "store" if request.param == "folder" else postgres_server.shared().new_database()
    address = temporal_server.shared().address if request.param == "temporal" else None
    Path("worker.py").write_text(WORKER.format(tests=str(HERE.parents[1])))
    Path("log").touch()

    def start(name):
        worker = spawn("worker.py", HERE / name, store, *filter(None, [address]))
        return runpy.run_path(HERE / name), worker, runtime

    with Runtime(store, temporal=address) as runtime:
        yield start


def kill(worker):
    worker.kill()
    worker.wait()
    Path("killed").touch()


def take_over(runtime, app, until):
    async def work():
        working = asyncio.create_task(runtime.awork([*app.values()]))
        try:
            await asyncio.to_thread(eventually, until)
        finally:
            working.cancel()
            await asyncio.wait([working])

    asyncio.run(work())


def logged():
    return Counter(Path("log").read_text().splitlines())


def test_waits_outlive_a_killed_worker(hosted):
    app, worker, runtime = hosted("waiting_app.py")
    busy = runtime.submit(app["busy"])
    idle = runtime.submit(app["idle"])
    asking = runtime.submit(app["asker"], "Go", allow=["ask"])
    history = store_of(runtime).record(busy.id).history
    eventually(lambda: idle.status == asking.status == "waiting" and "hold" in logged())
    nap = eventually(lambda: history.read().starts.get(digest("nap")))
    kill(worker)
    busy.signal("signed", "early")
    idle.signal("signed", {"by": "legal"})
    asking.reply(asking.approvals[0].id, "Spain")

    take_over(runtime, app, lambda: {run.status for run in (busy, idle, asking)} == {"done"})
    assert busy.answer == ["early", "too late", None, None]
    assert idle.answer == [{"by": "legal"}, "too late", True]
    assert asking.answer == "Spain"
    assert history.read().starts[digest("nap")] == nap
    assert logged() == {"hold": 2, "before": 1, "turn 1": 1, "turn 2": 1}


def test_graphs_outlive_a_killed_worker(hosted):
    app, worker, runtime = hosted("graphs_app.py")
    stepping = runtime.submit(app["stepping"])
    asking = runtime.submit(app["asking"])
    runs = [stepping, asking, delegating := runtime.submit(app["delegating"], "Go")]
    eventually(lambda: asking.status == "waiting" and {"hold step", "hold brief"} <= {*logged()})
    kill(worker)

    def reply_until_done():
        for run in runs:
            for question in run.approvals:
                run.reply(question.id, "Spain")
        return {run.status for run in runs} == {"done"}

    take_over(runtime, app, reply_until_done)
    assert (stepping.answer, asking.answer) == ("re: step in Spain", "re: question in Spain")
    assert delegating.findings[0].text == "re: brief in Spain\n"
    assert [(run.cost, run.unconfirmed_cost) for run in runs] == [(1, 0)] * 3
    assert logged() == {"step": 1, "question": 1, "brief": 1, "hold step": 2, "hold brief": 2}
