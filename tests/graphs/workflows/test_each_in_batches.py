"""`ctx.each` with a model whose calls go in batches."""

import bulk
import pytest
import wire
from batch_server import MODELS, hurry

from jitney import Agent, Model, workflow
from jitney.graphs.workflows.calls import each_work


def sorting(*, batch):
    model = Model(MODELS["anthropic"], batch=batch, max_output=300)
    sorter = Agent(output=dict, builtin_tools=[], model=model)

    @workflow
    async def sort(ctx):
        found = ctx.each("s", sorter, {str(n): f"TICKET {n}" for n in range(70)})
        return sorted([finding.value["number"] async for _, finding in found])

    return sort


def test_a_live_pilot_goes_on_in_batches_as_wide_as_the_window(runtime, start_referee, monkeypatch):
    hurry(monkeypatch)
    monkeypatch.setattr(each_work, "MOST_CALLS", 30)
    referee = start_referee(decide=bulk.decide, batch_seconds=0)
    pilot = runtime.run(sorting(batch=False), id="a", max_cost=0.015, max_parallel=1)
    assert pilot.status == "stopped" and 0 < (live := len(referee.calls)) < 20
    run = runtime.run(sorting(batch=True), id="a", max_cost=5).wait()
    sizes = [len(batch.results) for batch in referee.batches.values()]
    assert run.answer == list(range(70)) and sum(sizes) == 70 - live and max(sizes) == 30
    assert run.cost == pytest.approx(sum(wire.dollars(call.usage) for call in referee.calls))
