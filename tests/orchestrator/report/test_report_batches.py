"""What the report says of a run that uses batches."""

import pytest
from batch_server import MODELS, queued, serving, work_until
from support import store_of

from jitney import Agent, Model, Price
from jitney.graphs.model_calls.batches import collector
from jitney.orchestrator.report.contents import PageContents


def test_a_batch_that_outlasts_a_cancel_is_shown_as_unconfirmed(runtime, monkeypatch):
    monkeypatch.setattr(collector, "CANCEL_SECONDS", 0)
    with serving(monkeypatch) as server:
        server.is_held = True
        server.minds_cancels = False
        model = Model(MODELS["anthropic"], price=Price(0, 1_000), max_output=100, batch=True)
        run = queued(runtime, Agent("batched", model=model), "TASK 1")
        work_until(run, lambda: server.batches)
        run.cancel()
    assert PageContents(store_of(runtime), run.id).overview()["unconfirmed"] == pytest.approx(0.1)
