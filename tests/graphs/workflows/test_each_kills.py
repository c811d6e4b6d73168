"""`ctx.each` in a process that is killed."""

import json

PROGRAM = """
import asyncio, json, os, signal, sys
from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.memory_store.run import leases
from jitney.orchestrator.hosting import watch

leases.LEASE_SECONDS = watch.LEASE_SECONDS = 1.0  # each death is waited out

seen = []

async def answer(request):
    with open("asked", "a") as file:
        print(request.agent, file=file)
    while request.agent == "s/0" and len(seen) < 3:
        await asyncio.sleep(0.01)
    return request.agent.removeprefix("s/")

@workflow
async def add(ctx):
    agent = Agent(model=ScriptedModel(answer), output=int, builtin_tools=[])
    async for _, finding in ctx.each("s", agent, ((str(n), "Go.") for n in range(60))):
        seen.append(finding.value)
        if len(seen) == int(sys.argv[1]):
            print(json.dumps(seen), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
    return seen

with Runtime() as runtime:
    print(json.dumps(runtime.run(add, id="a", max_parallel=3).answer))
"""


def test_the_order_outlasts_kills_and_only_calls_in_flight_are_bought_again(spawn, tmp_path):
    (tmp_path / "job.py").write_text(PROGRAM)
    first, second, whole = (json.loads(spawn("job.py", n).communicate()[0]) for n in (7, 31, 0))
    assert whole[:7] == first and whole[:31] == second
    assert sorted(whole) == list(range(60)) and whole[0] != 0
    assert len((tmp_path / "asked").read_text().split()) <= 60 + 2 * 3
