"""What a pass over a workflow's history costs, and a stream of signals.

    python benchmarks/replay.py [--against PYTHON]

`--against` names the interpreter of another install of jitney, to measure beside this one.
"""

import argparse
import asyncio
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jitney import Context, Runtime, workflow

STEPS = (2_000, 20_000)
SIGNALS = (50, 500)
REPEATS = 3


async def double(number: int) -> int:
    return 2 * number


@workflow
async def in_a_row(ctx: Context, count: int) -> int:
    total = sum([await ctx.step(f"step-{n}", double, n) for n in range(count)])
    await ctx.approve("go", "Go on?")
    return total


@workflow
async def side_by_side(ctx: Context, count: int) -> int:
    total = sum(await asyncio.gather(*(ctx.step(f"step-{n}", double, n) for n in range(count))))
    await ctx.approve("go", "Go on?")
    return total


@workflow
async def inbox(ctx: Context, count: int) -> int:
    return sum(
        [await ctx.step(f"use-{n}", double, await ctx.receive(f"{n}")) for n in range(count)]
    )


def cpu(work: Callable[[], object]) -> float:
    before = time.process_time()
    work()
    return time.process_time() - before


def a_pass(target: object, count: int, folder: Path) -> float:
    """By a runtime that has none of the run in memory."""
    with Runtime(folder / "first") as runtime:
        runtime.run(target, count, id="run").approve("go")
    seconds = []
    for number in range(REPEATS):
        with Runtime(shutil.copytree(folder / "first", folder / f"copy-{number}")) as runtime:
            seconds.append(cpu(partial(runtime.run, target, count, id="run")))
            assert runtime.get("run").answer == count * (count - 1)
    return statistics.median(seconds)


def signals(count: int, folder: Path) -> float:
    with Runtime(folder) as runtime:
        run = runtime.run(inbox, count)
        seconds = cpu(lambda: [run.signal(f"{n}", n).wait() for n in range(count)])
        assert run.answer == count * (count - 1)
    return seconds


def measure() -> dict[str, list[float]]:
    trials = {
        "A pass over steps in a row": (partial(a_pass, in_a_row), STEPS),
        "A pass over steps side by side": (partial(a_pass, side_by_side), STEPS),
        "Signals, one at a time": (signals, SIGNALS),
    }
    with tempfile.TemporaryDirectory() as scratch:
        return {
            f"{name}: {sizes[0]:,} and {sizes[1]:,}": [
                trial(size, Path(tempfile.mkdtemp(dir=scratch))) for size in sizes
            ]
            for name, (trial, sizes) in trials.items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="PYTHON")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    ours = measure()
    if options.json:
        return json.dump(ours, sys.stdout)
    command = [options.against, __file__, "--json"]
    theirs = json.loads(subprocess.check_output(command)) if options.against else {}
    for name, (small, large) in ours.items():
        line = f"{name}: {small:.3f} s and {large:.3f} s of CPU, {large / small:.1f} times"
        if name in theirs:
            line += f"; the larger is {large / theirs[name][1]:.2f} of {theirs[name][1]:.3f} s"
        print(line)


if __name__ == "__main__":
    main()
