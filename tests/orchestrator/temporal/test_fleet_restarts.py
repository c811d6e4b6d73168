"""Temporal gives up on workers that are alive, as it does when it restarts."""

import asyncio
import threading

import pytest
import temporalio.activity

from jitney import Agent, Runtime, ScriptedModel
from jitney.orchestrator.temporal import ownership, run_workflow
from jitney.orchestrator.temporal.messages import Job

DELEGATE = ScriptedModel.call("delegate", tasks=[{"name": n, "brief": "Go."} for n in "abc"])


def test_no_call_is_bought_again_when_heartbeats_are_lost(fleet, monkeypatch):
    monkeypatch.setattr(run_workflow, "HEARTBEAT_SECONDS", 1.5)
    monkeypatch.setattr(temporalio.activity, "heartbeat", lambda: None)
    reclaim = ownership.reclaim
    given_up = {name: threading.Event() for name in "abc"}

    def noting(store, job):
        try:
            return reclaim(store, job)
        finally:
            given_up.get(job.agent, threading.Event()).set()

    async def slow(request):
        while not given_up[request.agent].is_set():
            await asyncio.sleep(0.02)
        return "Found."

    monkeypatch.setattr(ownership, "reclaim", noting)
    model = ScriptedModel({"lead": [DELEGATE, "Done."], "*": [slow]})
    agent = Agent("boss", model=model)
    fleet.serve(agent, workers=2)
    run = fleet.client.submit(agent, "Go.").wait(60)

    assert (run.answer, run.unconfirmed_cost) == ("Done.", 0)
    assert sorted(request.agent for request in model.requests) == [*"abc", "lead", "lead"]


def test_an_agent_is_taken_only_once_its_lease_is_set_down_or_has_expired(fleet):
    store = fleet.store
    with Runtime(fleet.url) as plain:
        id = plain.submit(Agent(), "Go.").id
    with ownership.holding(store, id, "lead"), pytest.raises(ownership.Declined):
        ownership.reclaim(store, Job(id, "lead"))
    assert store.leases.acquire(id) is None

    late = ownership.take(store, id, "lead")
    store.db.query("UPDATE leases SET expires = 0")
    assert ownership.take(store, id, "lead")
    ownership.set_down(store, late)
    assert store.leases.is_in_use(id, "lead")
