#!/usr/bin/env python3
"""Measure a fleet of workers under faults and load. It starts its own PostgreSQL and Temporal.

Each trial prints its figures as a line of JSON. The exit status is 1 if any misses its mark.
"""

import argparse
import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import psycopg

from jitney import Agent, Context, Runtime, ScriptedModel, workflow
from jitney.agents.models.protocol import Request
from jitney.memory_store.db.connections import SCHEMA
from jitney.memory_store.run.leases import LEASE_SECONDS
from jitney.memory_store.store import Store

HERE = Path(__file__).parent
JITNEY = str(Path(sys.executable).with_name("jitney"))
MODULES = 60
FILES = 8
LATENCY = 0.5
Figures = dict[str, Any]
Process = subprocess.Popen[bytes]


@workflow
async def spread(ctx: Context, agents: int, seconds: float) -> int:
    """The agent is made inline, so that every worker has to rebuild it."""

    async def reply(request: Request) -> str:
        model.requests.clear()  # what the test model keeps is no part of a worker's memory
        await asyncio.sleep(seconds)
        return "Done."

    model = ScriptedModel(reply)
    found = await ctx.map("each", Agent(model=model), {f"n{n}": "Go." for n in range(agents)})
    return sum(finding.text == "Done.\n" for finding in found.values())


class Fleet:
    """An empty store and the processes that use it."""

    def __init__(self, stack: ExitStack, postgres: Any, temporal: Any) -> None:
        self.stack = stack
        self.postgres = postgres
        self.temporal = temporal
        self.url = postgres.new_database()
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.store = Store(self.url)
        stack.callback(self.store.close)

    def start(self, name: str, *words: str, **env: str) -> Process:
        command = [JITNEY, *words, "--store", self.url, "--temporal", self.temporal.address]
        env |= {"PATH": os.environ["PATH"], "HOME": str(self.home), "LANG": "C.UTF-8"}
        with (self.home / name).open("w") as log:
            process = subprocess.Popen(command, cwd=HERE, env=env, stdout=log, stderr=log)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def workers(self, count: int, *words: str, **env: str) -> list[Process]:
        """Each has its name as its key, so that the referee knows who made a call."""
        names = [f"worker-{n}" for n in range(count)]
        started = [self.start(n, "worker", *words, ANTHROPIC_API_KEY=n, **env) for n in names]
        until(lambda: all("worker started" in self.log(name) for name in names))
        return started

    def log(self, name: str) -> str:
        return (self.home / name).read_text()

    def contents(self) -> list[Any]:
        """A fingerprint of every row in the store."""
        with psycopg.connect(self.url) as db:
            tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [SCHEMA])
            sql = "SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {}.{} t"
            return [db.execute(sql.format(SCHEMA, name)).fetchone() for [name] in sorted(tables)]


class Survey:
    """The referee's survey on three workers, a third of the way through."""

    def __init__(self, fleet: Fleet) -> None:
        from match import write_workspace
        from server import Referee

        self.fleet = fleet
        self.referee = Referee(latency=LATENCY)
        threading.Thread(target=self.referee.serve_forever, daemon=True).start()
        fleet.stack.callback(self.referee.shutdown)
        self.total, _ = write_workspace(fleet.home / "workspace", MODULES, FILES, seed=1)
        self.workers = fleet.workers(3, "--concurrency", "32", ANTHROPIC_BASE_URL=self.referee.url)
        flags = f"--id survey --dir {fleet.home}/workspace --max-cost 10000 --max-parallel 16"
        flags += " --model anthropic:claude-sonnet-5-6"
        self.client = fleet.start("client", "run", f"JOB survey modules={MODULES}", *flags.split())
        until(lambda: len(self.referee.calls) > MODULES * FILES / 3)

    def busiest(self) -> tuple[str, Process]:
        [(name, _)] = Counter(call.key for call in self.referee.calls[-50:]).most_common(1)
        return name, self.workers[int(name[-1])]

    def takeovers(self, name: str, since: float) -> Figures:
        """For the agents that a worker had, the time until another made their next call."""
        by_agent = defaultdict(list)
        for call in self.referee.calls:
            by_agent[call.move.step.partition(":")[0]].append(call)
        waits = [
            after.time - LATENCY - since
            for agent, calls in by_agent.items()
            for before, after in pairwise(calls)
            if agent not in ("lead", "") and before.key == name != after.key
        ]
        return {"agents_taken_over": len(waits), "slowest_takeover_s": round(max(waits), 1)}

    def finish(self) -> Figures:
        self.client.wait(600)
        steps = Counter(call.move.step for call in self.referee.calls if call.move.step)
        return {
            "correct": f"ANSWER total={self.total}\n" in self.fleet.log("client"),
            "calls": steps.total(),
            "repeated_calls": steps.total() - len(steps),
        }


def kill(fleet: Fleet) -> tuple[Figures, bool]:
    survey = Survey(fleet)
    record = fleet.store.record("survey")
    name, victim = survey.busiest()
    victim.kill()
    killed = time.monotonic()
    time.sleep(3 * LATENCY)  # by now a live worker's calls of that moment have ended
    sent = time.time() - (time.monotonic() - killed)
    in_flight = len(record.scope.select("calls", "state = 'open' AND time <= ?", sent))
    figures = survey.finish()
    figures |= {"calls_in_flight": in_flight, **survey.takeovers(name, killed)}
    is_paid_once = figures["repeated_calls"] <= in_flight
    return figures, figures["correct"] and is_paid_once and figures["slowest_takeover_s"] <= 15


def freeze(fleet: Fleet) -> tuple[Figures, bool]:
    """The others finish the run, so that whatever changes afterwards is the frozen one's doing."""
    survey = Survey(fleet)
    name, victim = survey.busiest()
    victim.send_signal(signal.SIGSTOP)
    frozen = time.monotonic()
    figures = survey.finish() | survey.takeovers(name, frozen)
    time.sleep(max(frozen + LEASE_SECONDS - time.monotonic(), 0))
    before = fleet.contents()
    calls = len(survey.referee.calls)
    figures["frozen_s"] = round(time.monotonic() - frozen)
    victim.send_signal(signal.SIGCONT)
    time.sleep(3)
    victim.terminate()
    victim.wait(60)
    figures["attempts_refused_on_waking"] = refused = fleet.log(name.split()[-1]).count(
        "attempt failed"
    )
    figures["tables_changed"] = changed = sum(map(tuple.__ne__, before, fleet.contents()))
    figures["calls_after_waking"] = len(survey.referee.calls) - calls
    return figures, figures["correct"] and refused > 0 and changed == 0


def restart_postgres(fleet: Fleet) -> tuple[Figures, bool]:
    return _restart(fleet, fleet.postgres)


def restart_temporal(fleet: Fleet) -> tuple[Figures, bool]:
    figures, is_correct = _restart(fleet, fleet.temporal)
    return figures, is_correct and figures["repeated_calls"] == 0


def _restart(fleet: Fleet, server: Any) -> tuple[Figures, bool]:
    survey = Survey(fleet)
    server.stop()
    time.sleep(5)
    server.start()
    figures = survey.finish()
    return figures, figures["correct"]


def scale(fleet: Fleet) -> tuple[Figures, bool]:
    seconds = {}
    for count in (4, 1):
        workers = fleet.workers(count, "fleet", "--concurrency", "8")
        _timed(fleet, 8 * count, 2)  # every worker has then made its first-use imports
        seconds[count] = _timed(fleet, 200, 2)
        for worker in workers:
            worker.terminate()
            worker.wait()
    ratio = round(seconds[1] / seconds[4], 2)
    return {"one_worker_s": seconds[1], "four_workers_s": seconds[4], "ratio": ratio}, ratio >= 3.2


def many(fleet: Fleet) -> tuple[Figures, bool]:
    workers = fleet.workers(2, "fleet")
    figures = {}
    for agents in (300, 3000):
        figures[f"{agents}_agents_s"] = _timed(fleet, agents, 0)
        figures[f"{agents}_agents_worker_mb"] = max(map(_peak_mb, workers))
    return figures, figures["3000_agents_worker_mb"] <= 1.5 * figures["300_agents_worker_mb"]


def _timed(fleet: Fleet, agents: int, seconds: float) -> float:
    """From submitting a map to seeing it done."""
    with Runtime(fleet.url, temporal=fleet.temporal.address) as runtime:
        began = time.monotonic()
        run = runtime.run(spread, agents, seconds, max_parallel=32)
        if run.answer != agents:
            raise SystemExit(f"Only {run.answer} of {agents} sub-agents were done.")
        return round(time.monotonic() - began, 1)


def _peak_mb(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) // 1024


def until(condition: Callable[[], bool], seconds: float = 300) -> None:
    give_up = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > give_up:
            raise TimeoutError
        time.sleep(0.05)


@contextmanager
def new_fleet() -> Iterator[Fleet]:
    sys.path += [str(HERE / "referee"), str(HERE.parent / "tests")]
    from postgres_server import PostgresServer
    from temporal_server import TemporalServer

    with ExitStack() as stack:
        postgres = stack.enter_context(PostgresServer())
        yield Fleet(stack, postgres, stack.enter_context(TemporalServer(is_durable=True)))


def main() -> bool:
    trials = {
        t.__name__: t for t in (kill, freeze, restart_postgres, restart_temporal, scale, many)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=trials, help="by default, all")
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        del os.environ[name]
    os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
    are_met = []
    for name in parser.parse_args().only or trials:
        with new_fleet() as fleet:
            figures, is_met = trials[name](fleet)
        print(json.dumps({"trial": name, **figures, "met": is_met}), flush=True)
        are_met.append(is_met)
    return all(are_met)


if __name__ == "__main__":
    sys.exit(not main())
