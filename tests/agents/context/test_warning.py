"""An agent hears of clearing before the first one, whatever the size of its turns."""

import pytest
from support import Strict, call, filler, journal

from jitney import Agent, Compression, tool


@tool(read_only=True)
def page(number: int, size: int) -> str:
    return filler(f"page-{number}", size)


def before_the_first_clearing(runtime, kilobytes, **settings):
    """What the agent was told, in the last request that held all its pages."""
    reading = [call("page", number=n, size=int(size * 1_000)) for n, size in enumerate(kilobytes)]
    model = Strict([*reading, "Done."])
    compression = Compression(context_budget=20_000)
    run = runtime.run(Agent(model=model, tools=[page], compression=compression, **settings), "Go.")
    assert run.answer == "Done." and journal(run, kind="clear") + journal(run, kind="summary")
    last = [request for request in model.of("lead") if "page-0 line 0" in request.text][-1]
    blocks = [block for message in last.messages for block in message["content"]]
    return [block["text"] for block in blocks if block.get("text", "").startswith("<notice>")]


@pytest.mark.parametrize(
    "kilobytes",
    [
        [3] * 25,
        [10] * 8,
        [20] * 4,
        [40] * 3,
        [1, 2, 4, 8, 16, 32, 64],
        [2] * 10 + [60, 60],
        [2] * 12 + [60, 60],
        [2] * 17 + [60, 60],
    ],
    ids=str,
)
def test_the_first_clearing_comes_after_a_warning(runtime, kilobytes):
    assert any("/notes" in notice for notice in before_the_first_clearing(runtime, kilobytes))
