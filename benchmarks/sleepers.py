"""What sleeping runs cost a worker.

    python benchmarks/sleepers.py [--runs 10000] [--store URL]

One run is put to sleep for a week by a worker, and the others are given the same status and time
in the store. The worker is then left idle, and after that is given runs that sleep for a moment.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import time

from jitney import Context, Runtime, workflow
from jitney.memory_store.store import Store

WEEK = 7 * 86_400
IDLE_SECONDS = 20
TRIALS = 20


@workflow
async def nap(ctx: Context, seconds: float) -> list[float]:
    """Returns when it started, and how late it woke."""
    started = await ctx.step("started", time.time)
    await ctx.sleep("nap", seconds)
    return [started, time.time() - started - seconds]


def copy_sleeper(location: str, id: str, copies: int) -> None:
    store = Store(location)
    run = store.get(id)
    for number in range(copies):
        store.create(f"{id}-{number}", run.name, run.spec, {"wake_at": run.wake_at})
    store.close()


async def measure(runtime: Runtime) -> dict[str, str]:
    worker = asyncio.create_task(runtime.awork(nap))
    await asyncio.sleep(1)
    cpu = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    idle = (time.process_time() - cpu) / IDLE_SECONDS
    starts = []
    wakes = []
    for _ in range(TRIALS):
        submitted = time.time()
        run = await runtime.asubmit(nap, random.uniform(0.5, 1))
        started, late = (await run.wait(60)).answer
        starts.append(started - submitted)
        wakes.append(late)
        await asyncio.sleep(random.uniform(0, 0.2))  # out of step with the worker's polls
    worker.cancel()
    await asyncio.wait([worker])
    return {
        "idle worker": f"{idle:.1%} of a core",
        "start": _spread(starts),
        "wake": _spread(wakes),
    }


def _spread(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description="What sleeping runs cost a worker.")
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--store", metavar="URL", help="An empty database. By default, a folder.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Runtime(given.store or folder) as runtime:
        sleeper = runtime.submit(nap, WEEK)
        runtime.work(nap, until_idle=True)
        copy_sleeper(given.store or folder, sleeper.id, given.runs - 1)
        for name, figure in asyncio.run(measure(runtime)).items():
            print(f"{name}: {figure}")
        print(f"still asleep: {len(runtime.runs(status='queued', limit=given.runs)):,}")


if __name__ == "__main__":
    main()
