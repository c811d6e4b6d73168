"""A workflow's timers and signals, while its agents are on other workers."""

import asyncio
import threading

from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.orchestrator.temporal import run_workflow, worker


def endless(turns):
    async def play(request):
        turns.append(request.turn)
        await asyncio.sleep(0.1)
        return ScriptedModel.call("write", path="/notes/a.md", text=str(request.turn))

    return Agent(model=ScriptedModel(play))


def test_a_timeout_fires_on_temporals_timer_and_recalls_the_agent(fleet, monkeypatch):
    monkeypatch.setattr(worker, "SWEEP_SECONDS", 3600)  # so that nothing else wakes the run
    turns = []

    @workflow
    async def hurried(ctx):
        try:
            async with ctx.timeout("patience", 2):
                await ctx.run("work", endless(turns), "Go.")
        except TimeoutError:
            await ctx.sleep("nap", 2)
            return "too late"

    fleet.serve(hurried)
    run = fleet.client.run(hurried)
    assert run.answer == "too late"
    assert 0 < len(turns) < 100
    assert [finding.cause for finding in run.findings] == ["the workflow ended without it"]


def test_a_signal_is_received_while_an_agent_is_at_work(fleet):
    began = threading.Event()
    received = threading.Event()

    async def play(request):
        began.set()
        return str(await asyncio.to_thread(received.wait, 30))

    @workflow
    async def both(ctx):
        async def receive():
            await ctx.receive("go")
            received.set()

        work = ctx.run("work", Agent(model=ScriptedModel(play)), "Go.")
        return (await asyncio.gather(work, receive()))[0].text

    fleet.serve(both)
    run = fleet.client.submit(both)
    assert began.wait(30)
    assert run.signal("go").wait(60).answer == "True\n"


def test_a_sleeping_workflow_is_woken_by_news_that_temporal_was_not_told(fleet, monkeypatch):
    monkeypatch.setattr(worker, "SWEEP_SECONDS", 0.2)

    @workflow
    async def contract(ctx):
        async with ctx.timeout("patience", 604_800):
            return await ctx.receive("signed")

    fleet.serve(contract)
    run = fleet.client.run(contract)
    assert run.status == "waiting"
    fleet.client.work(contract, until_idle=True)  # it does not wait for the week
    with Runtime(fleet.url) as plain:
        plain.get(run.id).signal("signed", "yes")
    assert run.wait(30).answer == "yes"


def test_a_long_sleep_is_taken_in_parts_so_the_workflow_of_a_purged_run_ends(fleet, monkeypatch):
    monkeypatch.setattr(run_workflow, "LONGEST_TIMER_SECONDS", 0.2)
    passes = []

    @workflow
    async def sleeper(ctx):
        passes.append("before")
        await ctx.sleep("year", 365 * 86_400)
        passes.append("after")

    def has_ended():
        last = fleet.histories(run.id)[0].events[-1]
        return last.HasField("workflow_execution_completed_event_attributes")

    fleet.serve(sleeper)
    run = fleet.client.submit(sleeper, tenant="acme")
    fleet.until(lambda: len(passes) >= 2)
    fleet.client.purge("acme")
    fleet.until(has_ended)
    assert "after" not in passes
