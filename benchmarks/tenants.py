"""A tenant's budget under kills, and the cost of listing and queueing in a large store.

    python benchmarks/tenants.py [--only budget|size]

Each trial is made on a folder and on a PostgreSQL that it starts. Prints JSON, and exits 0 if all
marks are met.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE.parent / "tests"), str(HERE / "referee")]

import postgres_server  # noqa: E402
import wire  # noqa: E402
from script import Move  # noqa: E402
from server import Referee  # noqa: E402

from jitney import Agent, Model, Runtime  # noqa: E402
from jitney.memory_store import upgrades  # noqa: E402
from jitney.memory_store.store import Store  # noqa: E402

Figures = dict[str, Any]
RUNS = 100
WORKERS = 4
KILL_SECONDS = 5.0
TURNS = 3
SIZES = (5_000, 500_000)
TENANTS = 50
AGENT = Agent(model=Model("anthropic:claude-sonnet-5-6", max_output=2_000))


def decide(body: dict[str, Any]) -> Move:
    """Each reply is long, so that a call's worst case is within a few times of its cost."""
    turn = len(body["messages"]) // 2 + 1
    calls = [("ls", {"path": "/notes"})] if turn < TURNS else []
    return Move("lead", str(turn), "Some words. " * 400, calls)


@contextmanager
def serving() -> Iterator[Referee]:
    with Referee(latency=0.4, decide=decide) as referee:
        threading.Thread(target=referee.serve_forever, daemon=True).start()
        os.environ["ANTHROPIC_BASE_URL"] = referee.url
        os.environ["ANTHROPIC_API_KEY"] = "dummy"
        try:
            yield referee
        finally:
            referee.shutdown()


def work_with_kills(runtime: Runtime, location: str) -> int:
    """Until no run is active, kill and replace one worker after another. Returns the kills."""

    def start() -> subprocess.Popen[bytes]:
        command = [str(Path(sys.executable).with_name("jitney")), "worker", "--store", location]
        return subprocess.Popen([*command, "--concurrency", "2"], stderr=subprocess.DEVNULL)

    workers = [start() for _ in range(WORKERS)]
    kills = 0
    try:
        while runtime.runs(status="queued", limit=1) or runtime.runs(status="running", limit=1):
            time.sleep(KILL_SECONDS)
            with workers.pop(0) as victim:
                victim.kill()
            workers.append(start())
            kills += 1
    finally:
        for worker in workers:
            with worker:
                worker.kill()
    return kills


def budget(location: str) -> tuple[Figures, bool]:
    with serving() as referee, Runtime(location) as runtime:
        costs = [
            runtime.run(AGENT, f"Trial {n}.").cost for n in range(2)
        ]  # the first writes a cache
        dollars = round(costs[-1] * RUNS / 2, 2)
        referee.calls.clear()
        runtime.set_budget("acme", dollars)
        runs = [runtime.submit(AGENT, f"Task {n}.", tenant="acme") for n in range(RUNS)]
        kills = work_with_kills(runtime, location)
        bill = sum(wire.dollars(call.usage) for call in referee.calls)
        statuses = [run.status for run in runs]
        figures = {
            "budget": dollars,
            "bill": round(bill, 3),
            "share": round(bill / dollars, 3),
            "unconfirmed": round(sum(run.unconfirmed_cost for run in runs), 3),
            "kills": kills,
            **{status: statuses.count(status) for status in set(statuses)},
        }
        return figures, kills > 0 and 0.8 * dollars < bill <= dollars


def grow(store: Store, start: int, end: int) -> None:
    """Copy the first run's row, as making each would take minutes. A tenth of them are queued."""
    made = {
        "id": "'r' || n",
        "tenant": f"'t' || (n / 10 - n / 10 / {TENANTS} * {TENANTS})",
        "created": "created + n",
        "status": "CASE WHEN n / 10 * 10 = n THEN 'queued' ELSE 'done' END",
    }
    columns = list(upgrades.tables()["runs"].columns)
    store.db.execute(
        f"INSERT INTO runs ({', '.join(columns)}) WITH RECURSIVE numbers(n) AS"
        f" (SELECT {start} UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {end})"
        f" SELECT {', '.join(made.get(column, column) for column in columns)}"
        " FROM runs, numbers WHERE id = 'first'"
    )
    if not store.is_local:  # as the server's autovacuum does within a minute
        store.db.execute("ANALYZE runs")


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(200):
        began = time.perf_counter()
        assert work()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times), 3)


def size(location: str) -> tuple[Figures, bool]:
    def next_run() -> object:
        """What a worker asks of the store before it takes one."""
        return store.unowned(["agent"], 16) and store.next_in_turn(["agent"], "t17", 8)

    def page() -> object:
        return runtime.runs(tenant="t7", limit=50, before=f"r{last}")

    figures: Figures = {"page_ms": [], "next_run_ms": []}
    with Runtime(location) as runtime, closing(Store(location)) as store:
        runtime.submit(Agent(model="offline"), "Go", id="first")
        for start, end in zip((0, *SIZES), SIZES, strict=False):
            grow(store, start, end)
            last = end - 10 * TENANTS * 2 + 70  # a run of t7, two pages' depth from the newest
            figures["page_ms"].append(milliseconds(page))
            figures["next_run_ms"].append(milliseconds(next_run))
    return figures, all(large <= 2 * small for small, large in figures.values())


def main() -> None:
    trials = {"budget": budget, "size": size}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=trials)
    only = parser.parse_args().only
    all_met = True
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    for name in [only] if only else trials:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["XDG_CACHE_HOME"] = folder
            stores = {"folder": f"{folder}/s", "postgres": postgres_server.shared().new_database()}
            for kind, location in stores.items():
                figures, is_met = trials[name](location)
                print(
                    json.dumps({"trial": name, "store": kind, **figures, "met": is_met}), flush=True
                )
                all_met &= is_met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
