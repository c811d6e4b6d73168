"""The sync API, where it meets other ways of running code side by side."""

import pytest

from jitney import Agent, UsageError

GREENLETS = """
from gevent import monkey

monkey.patch_all()
import asyncio, gevent
from jitney import Agent, Runtime, ScriptedModel

def look() -> str:
    gevent.sleep(0.01)
    return "Seen."

async def meet(request):
    await together.wait()
    return request.results[0]

runtime = Runtime("store")
agent = Agent(model=ScriptedModel([ScriptedModel.call("look"), meet]), tools=[look])
for _ in range(2):
    together = asyncio.Barrier(2)
    both = [gevent.spawn(runtime.run, agent, "Go") for _ in range(2)]
    print([greenlet.get().answer for greenlet in both])
    gevent.sleep(0.2)
"""


def test_two_greenlets_run_at_once(spawn, tmp_path):
    (tmp_path / "greenlets.py").write_text(GREENLETS)

    assert spawn("greenlets.py").communicate(timeout=120) == ("['Seen.', 'Seen.']\n" * 2, "")


@pytest.mark.parametrize("task", [[[{"type": "text", "text": "Go"}]], [None], ["Go", "Now"]])
def test_a_task_that_is_no_string_is_told_what_a_task_may_be(runtime, task):
    with pytest.raises(UsageError, match=r"task is one string, not (list|NoneType|str, str)\."):
        runtime.run(Agent(model="offline"), *task)
