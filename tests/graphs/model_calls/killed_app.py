"""Works on each run in a forked child, and again for as long as the child is killed."""

import json
import os
import sys
from importlib import import_module

from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 0.5

from jitney import Agent, Model, Price, Runtime  # noqa: E402
from jitney.agents.models import retry  # noqa: E402
from jitney.graphs.model_calls import rate_limits  # noqa: E402

retry.delay = lambda error, failures: 0.001
rate_limits.DOWN_SECONDS = (0.05, 0.05)
rate_limits.LEAST_FIRST_GUESS = 1e6
for module in ("anthropic", "jitney.graphs.entry", "genai_prices"):
    import_module(module)

prices, caps = map(json.loads, sys.argv[1:])
first, *others = (
    Model(f"anthropic:{name}", price=Price(*price), max_output=4_000)
    for name, price in prices.items()
)
agent = Agent(model=Model(first.source, price=first.price, max_output=4_000, fallback=others))
for id, cap in caps.items():
    while True:
        if not (child := os.fork()):
            os.environ["ANTHROPIC_API_KEY"] = f"{id}/{os.getpid()}"
            with Runtime(id) as runtime:
                runtime.run(agent, "The lead", id=id, max_cost=cap, max_parallel=3)
            os._exit(0)
        if not os.WIFSIGNALED(os.waitpid(child, 0)[1]):
            break
