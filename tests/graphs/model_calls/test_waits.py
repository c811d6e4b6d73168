"""A cancel or a deadline ends any wait for a model, and a fallback answers before the deadline."""

import asyncio
from datetime import timedelta

import pytest
from support import store_of

from jitney import Agent, Model, ScriptedModel
from jitney.agents.models.protocol import RateLimited, Transient


def refusing(error):
    def refuse(request):
        raise error

    return ScriptedModel(refuse)


def kinds(run):
    return [event.kind for event in run._record.journals.after(0)]


@pytest.fixture(params=["back-off", "429", "another run's 429", "own limit"])
def waiting_model(request, runtime):
    """Settings of a Model whose next call has to wait for 20 s."""
    if request.param == "own limit":
        settings = {"source": ScriptedModel(["Done."]), "requests_per_minute": 3}
    else:
        kind = Transient if request.param == "back-off" else RateLimited
        settings = {"source": refusing(kind("not now", wait=20))}
    if request.param in ("own limit", "another run's 429"):
        runtime.run(Agent(model=Model(**settings, fallback="offline")), "Go.", deadline=30)
    return settings


async def ends_before_the_wait(running):
    ended, _ = await asyncio.wait([asyncio.ensure_future(running)], timeout=15)
    assert ended


def test_a_deadline_ends_the_wait(runtime, waiting_model):
    agent = Agent(model=Model(**waiting_model))
    running = runtime.arun(agent, "Go.", id="r", deadline=timedelta(seconds=0.5))
    asyncio.run(ends_before_the_wait(running))

    run = runtime.get("r")
    assert run.status == "stopped" and "deadline" in run.reason
    assert len(kinds(run)) < 20


async def until_it_waits(runtime, id):
    while not any(run.id == id and {"wait", "retry"} & set(kinds(run)) for run in runtime.runs()):
        await asyncio.sleep(0.02)


def test_a_cancel_ends_the_wait(runtime, waiting_model):
    async def main():
        running = asyncio.create_task(
            runtime.arun(Agent(model=Model(**waiting_model)), ".", id="r")
        )
        await until_it_waits(runtime, "r")
        await asyncio.to_thread(runtime.get("r").cancel)
        await ends_before_the_wait(running)

    asyncio.run(main())
    run = runtime.get("r")
    assert run.status == "cancelled" and len(kinds(run)) < 20


def test_a_wait_that_would_outlast_the_deadline_gives_way_to_the_fallback(runtime, waiting_model):
    model = Model(**waiting_model, fallback=ScriptedModel(["Spare."]))
    run = runtime.run(Agent(model=model), "Go.", deadline=15)

    assert run.answer == "Spare." and "wait" not in kinds(run)


def test_a_call_with_a_fallback_is_not_held_behind_one_that_waits(runtime, waiting_model):
    hurried = Agent(model=Model(**waiting_model, fallback=ScriptedModel(["Spare."])))

    async def main():
        first = asyncio.create_task(runtime.arun(Agent(model=Model(**waiting_model)), ".", id="r"))
        await until_it_waits(runtime, "r")
        await runtime.arun(hurried, "Go.", id="hurried", deadline=3)
        await asyncio.to_thread(runtime.get("r").cancel)
        await first

    asyncio.run(main())
    assert runtime.get("hurried").answer == "Spare."


def test_a_wait_that_leaves_time_does_not_give_way(runtime):
    def step(request):
        if len(first.requests) == 1:
            raise RateLimited("not now", wait=0.2)
        return "First."

    first = ScriptedModel(step)
    run = runtime.run(Agent(model=Model(first, fallback="offline")), "Go.", deadline=60)
    assert run.answer == "First."


def test_a_damaged_row_of_limits_is_replaced(runtime):
    agent = Agent(model=Model(ScriptedModel(["Done."]), requests_per_minute=6_000))
    runtime.run(agent, "Go.")
    db = store_of(runtime).db
    db.execute("UPDATE rate_limits SET state = ?", b"\xff damaged")

    assert runtime.run(agent, "Go.").answer == "Done."
    [row] = db.query("SELECT state FROM rate_limits")
    assert b"damaged" not in row["state"]
