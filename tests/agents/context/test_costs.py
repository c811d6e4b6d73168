"""The model's prices decide when old results are cleared, long before the budget does."""

import pytest
from support import Strict, call, filler, journal

from jitney import Agent, Compression, Model, Price, tool

PRICE = Price(2, 10, cache_read=0.2, cache_write=2.5)
TURNS = 40


@tool(read_only=True)
def fetch(n: int) -> str:
    return filler(f"page-{n}", 4_000)


def play(runtime, price, pages=range(TURNS), **settings):
    """The turns through which it cleared, and the requests. The budget holds every page."""
    model = Strict([*(call("fetch", n=n) for n in pages), "Done."])
    compression = Compression(context_budget=200_000, **settings)
    agent = Agent(model=Model(model, price=price), tools=[fetch], compression=compression)
    run = runtime.run(agent, "Read.")
    assert run.answer == "Done."
    assert model.rejected == []
    return [event["through"] for event in journal(run, kind="clear")], model.of("lead")


def test_it_warns_a_turn_before_it_clears_and_keeps_the_hot_turns(runtime):
    clearings, requests = play(runtime, PRICE)

    assert len(clearings) >= 3
    for through in clearings:
        before, after = requests[through + 2 : through + 4]
        assert fetch(through - 1) in before.text
        assert "soon be cleared" in before.text
        assert "soon be cleared" not in after.text
        assert fetch(through - 1) not in after.text
        assert all(fetch(hot) in after.text for hot in range(through, through + 3))
    assert "soon be cleared" not in requests[clearings[0] + 1].text


def test_the_dearer_a_cache_read_the_sooner_it_clears(runtime):
    prices = [Price(2, 10, cache_read=read, cache_write=2.5) for read in (0.1, 0.5, 2)]

    cheap, middling, dear = (play(runtime, price)[0][0] for price in prices)

    assert cheap > middling > dear


def test_an_agent_that_reads_cleared_results_again_is_cleared_less_often(runtime):
    onwards, _ = play(runtime, PRICE)
    in_circles, _ = play(runtime, PRICE, [n % 15 for n in range(TURNS)])

    assert in_circles[0] == onwards[0]
    assert len(in_circles) < len(onwards)


@pytest.mark.parametrize(
    ("price", "settings"),
    [(Price(0, 0), {}), (PRICE, {"clear_at_least": 100_000}), (PRICE, {"never_clear": ["fetch"]})],
)
def test_it_waits_for_the_budget_if_carrying_is_free_or_the_user_says_so(runtime, price, settings):
    clearings, requests = play(runtime, price, **settings)

    assert clearings == []
    assert fetch(0) in requests[-1].text
