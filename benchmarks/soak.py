"""Many runs through `jitney worker` processes on one store, while workers are killed.

    python benchmarks/soak.py [--runs 500] [--workers 4] [--kill-every 3]

The first worker is never killed, so that its memory can be followed. Ownership is judged without
the store: each worker appends to one log when it takes a run up and when it puts it down, and the
killer when it kills. `--without-locks` disables the lease's file lock, to show that this check
can fail. The model is scripted. Linux only. Prints JSON, and exits 0 if all is well.
"""

import argparse
import fcntl
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from asyncio import sleep
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

from jitney import Agent, Context, Run, Runtime, ScriptedModel, workflow

PARTS = 3
LATENCY = 0.1
FLAT = 1.05
FOLDER = Path(os.environ.get("SOAK_FOLDER", "."))
call = ScriptedModel.call


class Line(NamedTuple):
    time: float
    pid: int
    what: str
    """take, leave, ask, kill or end."""
    subject: str


def note(folder: Path, what: str, subject: str = "-", pid: int | None = None) -> None:
    """On Linux all processes share the monotonic clock, and a short append is atomic."""
    with (folder / "log").open("a") as log:
        log.write(f"{time.monotonic()} {pid or os.getpid()} {what} {subject}\n")


# What the workers run.


def owning(id: str) -> Iterator[None]:
    """As a deps factory, it spans all that a process does on a run."""
    note(FOLDER, "take", id)
    try:
        yield
    finally:
        note(FOLDER, "leave", id)


async def play(request: Any) -> Any:
    """The lead delegates a file to each sub-agent, and adds up what their findings say."""
    model.requests.clear()  # or the script's own record would be the leak
    subject = re.findall(r"SUBJECT (\S+)", request.text)[0]
    note(FOLDER, "ask", f"{subject}:{request.turn}")
    await sleep(LATENCY)
    values = map(int, re.findall(r"VALUE (\d+)", "\n".join(request.results)))
    if "/" in subject:
        return call("read", path=subject) if request.turn == 1 else f"VALUE {sum(values)}"
    tasks = [{"name": f"part{n}", "brief": f"SUBJECT {subject}/{n}.txt"} for n in range(PARTS)]
    moves = [call("delegate", tasks=tasks), call("grep", pattern="VALUE", path="/findings")]
    return [*moves, str(sum(values))][request.turn - 1]


model = ScriptedModel(play)


@workflow
async def add_up(ctx: Context, folder: str) -> int:
    task = await ctx.step("plan", lambda: f"SUBJECT {folder}")
    found = await ctx.run("add", Agent(model=model), task)
    return await ctx.step("parse", lambda: int(found.text))


runtime = Runtime(FOLDER / "store", deps=owning)
if os.environ.get("SOAK_WITHOUT_LOCKS"):
    fcntl.flock = lambda *_: None


# What drives and judges them.


def submit(folder: Path, count: int) -> list[tuple[Run, int]]:
    """Each run, with its right answer."""
    dice = random.Random(1)
    client = Runtime(folder / "store")
    runs = []
    for id in (f"run{n}" for n in range(count)):
        values = [dice.randrange(10**6) for _ in range(PARTS)]
        (folder / "work" / id).mkdir(parents=True)
        for n, value in enumerate(values):
            (folder / "work" / id / f"{n}.txt").write_text(f"VALUE {value}\n" + "filler\n" * 200)
        runs.append((client.submit(add_up, id, id=id, deps=id, dir=folder / "work"), sum(values)))
    return runs


def start_worker(folder: Path, without_locks: bool) -> subprocess.Popen[bytes]:
    settings = {"SOAK_FOLDER": str(folder), "SOAK_WITHOUT_LOCKS": "1" * without_locks}
    command = [str(Path(sys.executable).with_name("jitney")), "worker", "soak:runtime"]
    with (folder / "stderr").open("a") as stderr:
        here = Path(__file__).parent
        return subprocess.Popen(command, cwd=here, env=os.environ | settings, stderr=stderr)


def footprint(pid: int) -> tuple[float, int, int]:
    """Resident MB, open files and threads."""
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    files, threads = (len(os.listdir(f"/proc/{pid}/{name}")) for name in ("fd", "task"))
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6, files, threads


def soak(folder: Path, runs: list[Run], given: argparse.Namespace) -> list[tuple[float, int, int]]:
    """Kill and replace workers until no run is active. Gives samples of the first's footprint."""
    workers = [start_worker(folder, given.without_locks) for _ in range(given.workers)]
    samples = []
    kills = 0
    began = time.monotonic()
    try:
        while runs and time.monotonic() < began + given.timeout:
            time.sleep(0.5)
            if any(worker.poll() is not None for worker in workers):
                sys.exit(f"A worker ended by itself:\n{(folder / 'stderr').read_text()[-2000:]}")
            samples.append(footprint(workers[0].pid))
            if time.monotonic() > began + (kills + 1) * given.kill_every:
                victim = 1 + kills % (given.workers - 1)
                note(folder, "kill", pid=workers[victim].pid)
                workers[victim].kill()
                workers[victim].wait()
                workers[victim] = start_worker(folder, given.without_locks)
                kills = kills + 1
            runs = [run for run in runs if run.status in ("queued", "running")]
    finally:
        for worker in workers:
            note(folder, "end", str(worker is workers[0]), worker.pid)
            worker.kill()
            worker.wait()
    return samples


def tenures(log: list[Line]) -> dict[str, list[tuple[float, float]]]:
    """For each run, the times from and to which some process certainly held it."""
    held: dict[str, list[tuple[float, float]]] = defaultdict(list)
    last = {line.pid: line.time for line in log}
    open: dict[tuple[int, str], list[float]] = defaultdict(list)
    for line in log:
        if line.what == "take":
            open[line.pid, line.subject].append(line.time)
        elif line.what == "leave":
            held[line.subject].append((open[line.pid, line.subject].pop(), line.time))
    for (pid, id), starts in open.items():
        held[id] += [(start, last[pid]) for start in starts]
    return held


def judge(
    runs: list[tuple[Run, int]], log: list[Line], samples: list[tuple[float, int, int]]
) -> dict[str, Any]:
    held = tenures(log)
    shared = [
        id
        for id, spans in held.items()
        if any(a[0] < b[1] and b[0] < a[1] for a, b in combinations(spans, 2))
    ]
    asked = Counter(line.subject for line in log if line.what == "ask")
    [survivor] = [line.pid for line in log if (line.what, line.subject) == ("end", "True")]
    size = len(samples) // 4
    quarters = [list(zip(*samples[n * size : (n + 1) * size], strict=True)) for n in range(4)]
    memory, files, threads = ([statistics.median(q[n]) for q in quarters] for n in range(3))
    return {
        "runs": len(runs),
        "correct": sum(run.status == "done" and run.answer == right for run, right in runs),
        "statuses": Counter(run.status for run, _ in runs),
        "kills": sum(line.what == "kill" for line in log),
        "runs_taken_over": sum(len(spans) > 1 for spans in held.values()),
        "runs_with_two_owners": len(shared),
        "model_calls": asked.total(),
        "calls_sent_again": asked.total() - len(asked),
        "seconds": round(log[-1].time - log[0].time),
        "survivor": {
            "runs": sum(line.what == "take" and line.pid == survivor for line in log),
            "mb_by_quarter": [round(mb, 1) for mb in memory],
            "files_by_quarter": files,
            "threads_by_quarter": threads,
            "growth": round(memory[3] / memory[1], 3),  # the first quarter is its warm-up
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--workers", type=int, default=4, choices=range(2, 33), metavar="N")
    parser.add_argument("--kill-every", type=float, default=3, metavar="SECONDS")
    parser.add_argument("--timeout", type=float, default=900, metavar="SECONDS")
    parser.add_argument("--without-locks", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs = submit(folder, given.runs)
        samples = soak(folder, [run for run, _ in runs], given)
        rows = map(str.split, (folder / "log").read_text().splitlines())
        log = sorted(Line(float(t), int(pid), what, subject) for t, pid, what, subject in rows)
        figures = judge(runs, log, samples)
    print(json.dumps(figures, indent=1))
    is_sound = figures["correct"] == given.runs and not figures["runs_with_two_owners"]
    is_tried = figures["runs_taken_over"] > 0
    sys.exit(0 if is_tried and is_sound and figures["survivor"]["growth"] <= FLAT else 1)


if __name__ == "__main__":
    main()
