"""Works on one run in forked children, each killed at a random write, until one survives."""

import os
import random
import signal
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 0.3

from jitney import Agent, Model, Price, Runtime, tool, workflow  # noqa: E402
from jitney.graphs.model_calls.batches import collector  # noqa: E402
from jitney.memory_store.run.scope import Scope  # noqa: E402

name, store, seed, kills, cap = sys.argv[1:]
collector.LOOK_SECONDS = (0.02, 0.02)
collector.DOUBT_SECONDS = collector.SENDING_SECONDS = 0.1
collector.PAGE = 2
sdk = "anthropic" if name.startswith("anthropic") else "langchain_openai"
for module in (sdk, "jitney.graphs.entry", "jitney.graphs.agent.loop"):
    import_module(module)


@tool(read_only=True)
def fetch() -> str:
    return "Fetched."


model = Model(name, batch=True, price=Price(0, 1_000), max_output=100)
agent = Agent("a", model=model, tools=[fetch], builtin_tools=[])
Runtime(f"{Path.cwd()}/warm").run(Agent(model="offline"), "Load what a run needs.")


@workflow
async def answer_all(ctx):
    found = await ctx.map("all", agent, {f"t{n}": f"TASK {n}" for n in range(8)})
    return [each.text.strip() for each in found.values()]


def die_after(writes):
    """A write inside another counts too, so some kills come in the middle of a transaction."""
    write = Scope.write
    left = iter(range(writes))

    @contextmanager
    def counted(*arguments, **options):
        with write(*arguments, **options) as row:
            yield row
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    Scope.write = counted


dice = random.Random(seed)
lives = [dice.randrange(5, 90) for _ in range(int(kills))]
while True:
    writes = lives.pop() if lives else None
    if not (child := os.fork()):
        Path("pid").write_text(str(os.getpid()))
        if writes:
            die_after(writes)
        with Runtime(store) as runtime:
            runtime.run(answer_all, id="r", max_cost=float(cap))
        os._exit(0)
    if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        break
