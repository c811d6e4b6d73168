"""What it costs to redo one agent of many, and how long a fork of a long run takes.

python benchmarks/redo.py [--store postgresql://...]
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from jitney import (
    Agent,
    Compression,
    Context,
    Limits,
    Model,
    Price,
    Runtime,
    ScriptedModel,
    tool,
    workflow,
)

REPEATS = 5
call = ScriptedModel.call


@tool(read_only=True)
def fetch(number: int) -> str:
    """Gives a page."""
    return "\n".join(f"Page {number}, line {line}, of plain words." for line in range(60))


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def redo_one(runtime: Runtime, agents: int) -> dict[str, Any]:
    numbers = count()
    model = ScriptedModel([call("fetch", number=1), lambda _: f"Result {next(numbers)}."])
    agent = Agent(model=Model(model, price=Price(2, 10)), tools=[fetch])

    @workflow
    async def survey(ctx: Context) -> str:
        found = await ctx.map("study", agent, {f"part-{n}": "Study it." for n in range(agents)})
        return (await ctx.run("report", agent, "Report.", inputs=found)).text

    began = time.perf_counter()
    run = runtime.run(survey, max_cost=1_000)
    whole_seconds = time.perf_counter() - began
    whole = run.cost
    before = run.cost_by_agent
    model.requests.clear()
    seconds = timed(lambda: run.retry(f"study/part-{agents // 2}").wait())
    return {
        "agents": agents,
        "status": run.status,
        "billed_again": sorted(id for id, cost in run.cost_by_agent.items() if cost > before[id]),
        "calls": len(model.requests),
        "share_of_cost": round((run.cost - whole) / whole, 4),
        "share_of_time": round(seconds / whole_seconds, 3),
    }


def fork_late(runtime: Runtime, turns: int) -> dict[str, Any]:
    """Each turn reads a page and rewrites a note, and the context is compressed as it goes."""
    moves: list[Any] = [
        [call("fetch", number=n), call("write", path="/notes/plan.md", text=f"At page {n}.")]
        for n in range(1, turns)
    ]
    model = ScriptedModel([*moves, "Done."])
    agent = Agent(
        model=Model(model, price=Price(2, 10)),
        tools=[fetch],
        limits=Limits(turns=2 * turns),
        compression=Compression(context_budget=30_000),
    )
    began = time.perf_counter()
    run = runtime.run(agent, "Read on.", max_cost=1_000)
    whole_seconds = time.perf_counter() - began
    turn = turns - 10
    seconds = statistics.median(timed(lambda: run.fork(turn=turn)) for _ in range(REPEATS))
    model.requests.clear()
    copy = run.fork(turn=turn).resume().wait()
    return {
        "turns": turns,
        "at_turn": turn,
        "fork_s": round(seconds, 3),
        "share_of_time": round(seconds / whole_seconds, 4),
        "status": copy.status,
        "turns_bought": sum(bool(request.turn) for request in model.requests),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=500)
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--store", help="by default, a temporary folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Runtime(args.store or scratch) as runtime:
        redo = redo_one(runtime, args.agents)
        fork = fork_late(runtime, args.turns)
    print(json.dumps({"redo": redo, "fork": fork}, indent=2))
    is_redo_right = redo["billed_again"] == ["report", f"study/part-{args.agents // 2}"]
    return int(not (is_redo_right and fork["turns_bought"] == 11 and fork["fork_s"] < 1))


if __name__ == "__main__":
    sys.exit(main())
