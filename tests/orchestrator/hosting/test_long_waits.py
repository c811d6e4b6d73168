"""Timers, signals and questions outlive a SIGKILL, wherever the run is hosted."""

import asyncio
import os
import runpy
from collections import Counter
from pathlib import Path

import postgres_server
import pytest
import temporal_server
from support import eventually, store_of

from jitney import Runtime

APP = Path(__file__).with_name("waiting_app.py")
WORKER = """
import runpy, sys
from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 3
if sys.argv[3:]:
    from jitney.orchestrator.temporal import schedule

    schedule.HEARTBEAT_SECONDS = 3
from jitney import Runtime

app = runpy.run_path(sys.argv[1])
Runtime(sys.argv[2], temporal=(sys.argv[3:] or [None])[0]).work([*app.values()])
"""


@pytest.mark.parametrize("host", ["folder", "postgres", "temporal"])
def test_waits_outlive_a_killed_worker(host, tmp_path, monkeypatch, spawn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    for name in os.environ.keys() - {"TEMPORAL_CONFIG_FILE"}:
        if name.startswith("TEMPORAL_"):
            monkeypatch.delenv(name)
    store = "store" if host == "folder" else postgres_server.shared().new_database()
    address = temporal_server.shared().address if host == "temporal" else None
    app = runpy.run_path(APP)
    Path("worker.py").write_text(WORKER)
    worker = spawn("worker.py", APP, store, *filter(None, [address]))

    with Runtime(store, temporal=address) as runtime:
        busy, idle = runtime.submit(app["busy"]), runtime.submit(app["idle"])
        asking = runtime.submit(app["asker"], "Go", allow=["ask"])
        steps = store_of(runtime).record(busy.id).steps
        eventually(lambda: idle.status == asking.status == "waiting" and steps.get("nap"))
        eventually(lambda: "hold" in Path("log").read_text())
        worker.kill()
        worker.wait()
        Path("killed").touch()
        nap = steps.get("nap")
        busy.signal("signed", "early")
        idle.signal("signed", {"by": "legal"})
        asking.reply(asking.approvals[0].id, "Spain")

        async def take_over():
            working = asyncio.create_task(runtime.awork([*app.values()]))
            runs = (busy, idle, asking)
            try:
                await asyncio.to_thread(eventually, lambda: {r.status for r in runs} == {"done"})
            finally:
                working.cancel()
                await asyncio.wait([working])

        asyncio.run(take_over())
        assert busy.answer == ["early", "too late", None, None]
        assert idle.answer == [{"by": "legal"}, "too late", True]
        assert asking.answer == "Spain"
        assert steps.get("nap") == nap
    lines = Counter(Path("log").read_text().splitlines())
    assert lines == {"hold": 2, "before": 1, "turn 1": 1, "turn 2": 1}
