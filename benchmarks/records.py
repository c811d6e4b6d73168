"""Many records through `ctx.each`, beside a plain pydantic-ai agent in the same run.

python benchmarks/records.py [--records 100000] [--peer PYTHON]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from random import Random

import compare
from matches import Figures

import bulk  # isort: skip (`matches` puts the referee on the path)
from jitney import Agent, Context, Model, Price, Runtime, ScriptedModel, workflow
from jitney.agents.models.protocol import Reply, Request, Usage

EACH = """
from jitney import Agent, Model, Runtime, workflow
model = Model(MODEL, batch=batch)
sorter = Agent("sorter", instructions=RULES, output=Label, builtin_tools=[], model=model)
@workflow
async def sort(ctx, count: int) -> int:
    total = 0
    async for _, found in ctx.each("sort", sorter, ((f"t{n}", ticket(n)) for n in range(count))):
        total += found.value.number
    return total
with Runtime() as runtime:
    run = runtime.run(sort, count, id="bulk", max_cost=10_000, max_parallel=16).wait()
    print(run.answer, run.cost)
"""
FEW = 20
"""The records of a job that shows what starting costs."""
LIVE = 2_000


def play(contestant: str, python: str, records: int, *, batch: bool = False) -> Figures:
    figures: Figures = bulk.play(contestant, python, records, batch)
    print(contestant, records, "batched" if batch else "live", json.dumps(figures), flush=True)
    if not figures["correct"]:
        sys.exit("The answer was wrong.")
    return figures | {"records": records}


def cpu_each(many: Figures, few: Figures) -> float:
    """Milliseconds for each record, without the start."""
    return float(1000 * (many["cpu_s"] - few["cpu_s"]) / (many["records"] - few["records"]))


def forecast_error() -> float:
    """Of 1,000 agents whose costs vary fourfold, stopped by a cap that about 30 fit."""

    def answer(request: Request) -> Reply:
        usage = Usage(input=Random(request.agent).randint(4_000, 16_000))
        return Reply([{"type": "text", "text": "Done."}], "end_turn", usage)

    agent = Agent(model=Model(ScriptedModel(answer), price=Price(1, 0)), builtin_tools=[])

    @workflow
    async def sort(ctx: Context) -> None:
        async for _ in ctx.each("sort", agent, {str(n): "Sort it." for n in range(1_000)}):
            pass

    with tempfile.TemporaryDirectory() as store, Runtime(store) as runtime:
        pilot = runtime.run(sort, id="sort", max_cost=0.3, max_parallel=1)
        forecast = pilot.forecast or 0
        print(f"pilot: {len(pilot.findings)} agents have ended", flush=True)
        return forecast / runtime.run(sort, id="sort", max_cost=20).cost - 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--peer", help="a Python that has pydantic-ai; by default one is installed")
    args = parser.parse_args()
    peer = args.peer or str(
        compare.install("pydantic-ai", "pydantic-ai-slim[anthropic]") / "python"
    )
    ours = str(Path(sys.executable))
    bulk.PROGRAMS["each"] = EACH
    theirs = play("pydantic", peer, LIVE)
    their_cpu = cpu_each(theirs, play("pydantic", peer, FEW))
    live = play("each", ours, LIVE)
    few = play("each", ours, FEW, batch=True)
    tenth = play("each", ours, args.records // 10, batch=True)
    whole = play("each", ours, args.records, batch=True)
    # The machine's load may have changed meanwhile, so the peer gets the better of two times.
    again = cpu_each(play("pydantic", peer, LIVE), play("pydantic", peer, FEW))
    their_cpu = min(their_cpu, again)
    batched_cost = whole["dollars"] / args.records * LIVE
    bounded = {
        "cost live, to pydantic-ai's": (live["dollars"] / theirs["dollars"], 1.05),
        "cost in batches, to pydantic-ai's": (batched_cost / theirs["dollars"], 0.53),
        "CPU of a record in batches, to pydantic-ai's": (cpu_each(whole, few) / their_cpu, 0.5),
        "CPU, to that of a tenth of the records": (whole["cpu_s"] / tenth["cpu_s"], 12),
        "memory in MB": (whole["memory_mb"], 500),
        "error of the forecast": (abs(forecast_error()), 0.15),
    }
    print(f"ms of CPU a record: {cpu_each(whole, few):.1f}, and {their_cpu:.1f} for pydantic-ai")
    for name, (figure, bound) in bounded.items():
        print(f"{'held  ' if figure <= bound else 'BROKEN'} {name}: {figure:.3g} (bound {bound})")
    sys.exit(any(figure > bound for figure, bound in bounded.values()))


if __name__ == "__main__":
    main()
