import pytest
from batch_server import MODELS, serving

from jitney import Agent, Model, Price, workflow


@pytest.fixture
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.fixture(params=MODELS)
def name(request):
    return MODELS[request.param]


@pytest.fixture
def job(server):
    """Makes a workflow with an agent for each of so many tasks. It gives their texts, by number.

    A reply costs $0.01, and its worst case is $0.10.
    """

    def make(count, name=MODELS["anthropic"], agent=None, passes=None, **settings):
        settings = {"price": Price(0, 1_000), "max_output": 100, "batch": True} | settings
        agent = Agent(
            "a", **{"model": Model(name, **settings), "builtin_tools": []} | (agent or {})
        )

        @workflow
        async def answer_all(ctx):
            if passes is not None:
                passes.append(ctx)
            briefs = {f"t{n}": f"TASK {n}" for n in range(count)}
            found = await ctx.map("all", agent, briefs, on_failure="keep")
            return [each.text.strip() for each in found.values()]

        return answer_all

    return make
