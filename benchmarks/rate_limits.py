#!/usr/bin/env python3
"""Put 200 runs through four worker processes that share the referee's rate limits.

The workers are told nothing of the limits. Each trial prints its figures as a line of JSON, and
the exit status is 1 if any misses its mark. `short_span` and `no_headers` are harder: their bucket
holds fewer requests than there are runs, so a new store's first burst alone can pass 5% of 429s.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fleet import HERE, JITNEY, Figures, until

from jitney import Agent, Model, Runtime

RUNS = 200
WORKERS = 4
TURNS = 4
LATENCY = 0.3
WIDE = 300
MODEL = "anthropic:claude-sonnet-5-6"
AGENT = Agent(model=MODEL)
SIGNING = Agent(model=Model(MODEL, key_env="WORKER_KEY"))
"""It calls with a key of the worker's own, so the referee can tell which worker ran it."""
LIMITS = {
    "requests": {"requests": 400, "input_tokens": 2_000_000},
    "tokens": {"requests": 2_000, "input_tokens": 500_000},
    "short_span": {"requests": 720, "input_tokens": 1_200_000, "span": 5},
    "no_headers": {"requests": 720, "input_tokens": 1_200_000, "span": 5, "has_headers": False},
}


def decide(body: dict[str, Any]) -> Any:
    from script import Move

    task = str(body["messages"][0])
    turn = len(body["messages"]) // 2 + 1
    if "Fan out" in task:
        tasks = [{"name": f"s{n}", "brief": f"Part {n}."} for n in range(WIDE)]
        return Move("wide", "", "Done.", [("delegate", {"tasks": tasks})] * (turn == 1))
    if "Part " in task:
        return Move("wide", "", "Done.")
    calls = [("ls", {"pattern": f"/notes/{turn}"})] * (turn < TURNS)
    return Move("run", "", f"Turn {turn}. " + "Some thoughts. " * 300, calls)


@contextmanager
def serving(store: str, **limits: Any) -> Iterator[tuple[Runtime, Any]]:
    """A client of the store and the referee, with workers that have made their first imports."""
    from buckets import RateLimits
    from postgres_server import PostgresServer
    from server import Referee

    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        location = str(home / "store")
        if store == "postgres":
            location = stack.enter_context(PostgresServer()).new_database()
        referee = Referee(decide=decide, latency=LATENCY)
        threading.Thread(target=referee.serve_forever, daemon=True).start()
        stack.callback(referee.shutdown)
        os.environ["ANTHROPIC_BASE_URL"] = referee.url
        names = [f"worker-{n}" for n in range(WORKERS)]
        for name in names:
            command = [JITNEY, "worker", "--store", location, "--concurrency", str(RUNS // WORKERS)]
            env = os.environ | {"WORKER_KEY": name, "HOME": str(home)}
            worker = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)
            stack.enter_context(worker)
            stack.callback(worker.kill)
        runtime = stack.enter_context(Runtime(location))
        while len({call.key for call in referee.calls}) < WORKERS:
            for run in [runtime.submit(SIGNING, "Part 0.") for _ in range(4 * WORKERS)]:
                run.wait()
        referee.calls = []
        referee.limits = RateLimits(**limits)
        yield runtime, referee


def share(store: str, limits: dict[str, Any], agent: Agent) -> tuple[Figures, bool]:
    from wire import uncached

    with serving(store, **limits) as (runtime, referee):
        began = time.monotonic()
        runs = [runtime.submit(agent, f"Task {n}.") for n in range(RUNS)]
        done = sum(run.wait().status == "done" for run in runs)
        seconds = time.monotonic() - began
        calls = referee.calls
    least = referee.limits.least_seconds(len(calls), sum(uncached(call.usage) for call in calls))
    refused = referee.over_limit / (len(calls) + referee.over_limit)
    figures = {"done": done, "calls": len(calls), "refused_percent": round(100 * refused, 1)}
    figures |= {"seconds": round(seconds, 1), "least": round(least, 1)}
    figures["ratio"] = round(seconds / least, 2)
    return figures, done == RUNS and refused < 0.05 and seconds <= 1.2 * least


def small_behind_wide(store: str) -> tuple[Figures, bool]:
    with serving(store, requests=600, input_tokens=2_000_000, span=5) as (runtime, referee):
        wide = runtime.submit(AGENT, "Fan out.", max_parallel=WIDE, max_cost=1_000)
        until(lambda: len(referee.calls) > WIDE / 3)
        began = time.monotonic()
        status = runtime.submit(AGENT, "A small task.").wait().status
        small = time.monotonic() - began
        is_done = status == wide.wait().status == "done"
        rest = time.monotonic() - began
    figures = {"small_run_s": round(small, 1), "rest_of_fan_out_s": round(rest, 1)}
    return figures, is_done and small < rest / 3


def main() -> bool:
    trials = [*LIMITS, "small_behind_wide"]
    stores = ["sqlite", "postgres"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=trials, help="by default, all")
    parser.add_argument("--store", action="append", choices=stores, help="by default, both")
    parser.add_argument("--own-keys", action="store_true", help="a key for each worker")
    chosen = parser.parse_args()
    agent = SIGNING if chosen.own_keys else AGENT
    are_met = []
    sys.path += [str(HERE / "referee"), str(HERE.parent / "tests")]
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "JITNEY_"))]:
        del os.environ[name]
    os.environ["ANTHROPIC_API_KEY"] = "dummy"
    for trial in chosen.only or trials:
        for store in chosen.store or stores:
            figures, is_met = (
                share(store, LIMITS[trial], agent) if trial in LIMITS else small_behind_wide(store)
            )
            print(
                json.dumps({"trial": trial, "store": store, **figures, "met": is_met}), flush=True
            )
            are_met.append(is_met)
    return all(are_met)


if __name__ == "__main__":
    sys.exit(not main())
