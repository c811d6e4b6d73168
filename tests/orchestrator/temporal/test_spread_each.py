"""`ctx.each` on a fleet."""

import asyncio

import pytest

from jitney import Agent, ScriptedModel, workflow
from jitney.graphs.workflows.calls import each_work


@pytest.mark.parametrize("concurrency", [None, 2])
def test_the_window_slides_over_all_briefs_and_each_is_bought_once(fleet, monkeypatch, concurrency):
    monkeypatch.setattr(each_work, "SPREAD_WIDTH", 6)
    at_work = set()
    peaks = []

    async def answer(request):
        at_work.add(request.agent)
        peaks.append(len(at_work))
        await asyncio.sleep(0.02)
        at_work.remove(request.agent)
        return request.agent.removeprefix("s/")

    agent = Agent(model=ScriptedModel(answer), output=int)

    @workflow
    async def add(ctx):
        briefs = ((str(n), "Go.") for n in range(14))
        found = ctx.each("s", agent, briefs, concurrency=concurrency)
        return sorted([finding.value async for _, finding in found])

    fleet.serve(add, workers=2)
    assert fleet.client.run(add).answer == list(range(14))
    assert len(peaks) == 14 and max(peaks) <= (concurrency or 6)
