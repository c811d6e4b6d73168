import os
import runpy
from pathlib import Path

import postgres_server
import pytest
import temporal_server
from support import own_cache

from jitney import Runtime

HERE = Path(__file__).parent
WORKER = """
import runpy, sys

sys.path.append({tests!r})
from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 3
if sys.argv[3:]:
    from jitney.orchestrator.temporal import host, run_workflow, worker

    run_workflow.HEARTBEAT_SECONDS = 3
    host.TemporalHost.schedule_seconds = worker.SWEEP_SECONDS = 1
from jitney import Runtime

app = runpy.run_path(sys.argv[1])
Runtime(sys.argv[2], temporal=(sys.argv[3:] or [None])[0]).work([*app.values()])
"""


class Hosted:
    """A runtime, and the way to start workers on its store."""

    def __init__(self, runtime, spawn, *where):
        self.runtime = runtime
        self.worker = lambda app, **options: spawn("worker.py", HERE / app, *where, **options)

    def app(self, name):
        return runpy.run_path(HERE / name)

    def __call__(self, name):
        """Starts a worker for an app. Gives the app, the worker, and the runtime."""
        worker = self.worker(name)
        return self.app(name), worker, self.runtime


@pytest.fixture(params=["folder", "postgres", "temporal"])
def hosted(request, tmp_path, monkeypatch, spawn):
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

    with Runtime(store, temporal=address) as runtime:
        yield Hosted(runtime, spawn, store, *filter(None, [address]))
