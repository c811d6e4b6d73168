"""`run.forecast`, and the cap that would finish a run which a small one has stopped."""

import random

import pytest
from support import delegate, reply, store_of

from jitney import Agent, Model, Price, ScriptedModel, workflow
from jitney.graphs.model_calls.caps import caps_to_go_on
from jitney.memory_store.dollars import dollars
from jitney.orchestrator.cli import progress


def priced(script):
    """A call's worst case is small beside these, as only its prompt is paid for."""
    return Model(ScriptedModel(script), price=Price(1, 0, cache_write=1))


def varied(request):
    """Around a cent each, but the first pays for a long setup too."""
    tokens = random.Random(request.agent).randint(4_000, 16_000)
    return reply("Done.", input=tokens, cache_write=150_000 * request.agent.endswith("/0"))


def sorting(briefs):
    agent = Agent(model=priced(varied), builtin_tools=[])

    @workflow
    async def sort(ctx):
        return len([name async for name, _ in ctx.each("s", agent, briefs())])

    return sort


def numbered(count):
    return {str(n): "Sort it." for n in range(count)}


def ended(run):
    return len(run.findings)


def test_a_pilot_of_30_tells_the_cost_of_200_and_the_cap_that_finishes_them(runtime):
    sort = sorting(lambda: numbered(200))
    run = runtime.run(sort, id="a", max_cost=0.45, max_parallel=1)
    forecast = run.forecast
    assert run.status == "stopped" and 25 <= ended(run) <= 35
    caps = caps_to_go_on(store_of(runtime).record("a"))
    assert f"of 200 agents, the whole is forecast at {dollars(forecast)}. With room" in run.reason
    assert run.reason.endswith(f"max_cost={caps['max_cost']} should finish it.")
    run = runtime.run(sort, id="a", **caps)
    assert run.answer == 200 and run.forecast == run.cost
    assert forecast == pytest.approx(run.cost, rel=0.15) and caps["max_cost"] < 1.4 * run.cost
    assert caps_to_go_on(store_of(runtime).record("a")) == {}


def test_there_is_none_until_lazy_briefs_have_all_been_taken(runtime):
    sort = sorting(lambda: iter(numbered(30).items()))
    run = runtime.run(sort, id="a", max_cost=0.2, max_parallel=1)
    assert ended(run) and run.forecast is None and "forecast" not in run.reason
    assert 0.4 <= caps_to_go_on(store_of(runtime).record("a"))["max_cost"] < 0.5
    run = runtime.run(sort, id="a", max_cost=0.42, max_parallel=1)
    assert run.status == "stopped" and run.cost < run.forecast < 0.5


def test_there_is_none_for_an_agent_that_works_alone_until_it_is_done(runtime):
    agent = Agent(model=priced([reply("Done.", input=1_000)]))
    assert runtime.run(agent, "Go.", id="a", max_cost=0.001).forecast is None
    assert runtime.run(agent, "Go.", id="a", max_cost=1).forecast == pytest.approx(0.001)


@pytest.fixture
def survey():
    part = [reply("Done.", input=100_000)]
    return Agent(model=priced({"lead": [delegate(**numbered(10)), "Done."], "*": part}))


def test_a_leads_sub_agents_are_a_fan_out_and_a_token_cap_is_forecast_too(runtime, survey):
    run = runtime.run(survey, "Go.", id="a", max_tokens=350_000, max_parallel=1)
    assert ended(run) < 5 and run.forecast == pytest.approx(1, abs=0.01)
    [(name, tokens)] = caps_to_go_on(store_of(runtime).record("a")).items()
    assert name == "max_tokens" and tokens == 1_200_000
    assert runtime.run(survey, "Go.", id="a", max_tokens=tokens).status == "done"


def test_the_display_shows_the_forecast_and_the_time_left(runtime, monkeypatch, capsys):
    seen = []

    def answer(request):
        clock.append(len(clock) * 60)
        progress._console().print(display.now())
        seen.append(capsys.readouterr().err)
        return reply("Done.", input=100_000)

    @workflow
    async def sort(ctx):
        await ctx.map("s", Agent(model=priced(answer)), numbered(5), concurrency=1)

    clock = []
    monkeypatch.setattr(progress, "time", type("Time", (), {"monotonic": lambda: clock[-1]}))
    display = progress._Display(store_of(runtime), "a")
    runtime.run(sort, id="a")
    assert "about" not in seen[0] and "about $0.50 for all 5\n" in seen[1]
    assert "2/5 agents ended\nabout $0.50 for all 5, 0:03:00 left" in seen[2]
