import asyncio
import time
from datetime import UTC, datetime

import genai_prices
import pytest
import script
import wire
from support import Strict, call, delegate, filler, journal, reply

from jitney import Agent, Compression, Model, Price, UsageError, tool
from jitney.agents.models import prices, retry
from jitney.agents.models.protocol import Denied, Transient
from jitney.graphs.model_calls import prompt_cache as cache

DOLLAR_A_CALL = {"price": Price(0, 1_000), "max_output": 1_000}
"""A reply of 1,000 tokens, which is the most, costs one dollar."""


@tool(read_only=True)
def fetch(n: int) -> str:
    return filler(f"page-{n}", 4_000)


def test_the_cost_is_the_sum_of_all_calls_with_sub_agents_and_summaries(runtime, start_referee):
    def decide(body):
        seen = str(body["messages"])
        if "<summary_request>" in seen:
            return script.Move("summary", "", "A summary.")
        if "The lead" in seen:
            first = [("delegate", {"tasks": [{"name": n, "brief": "Read"} for n in "ab"]})]
            return script.Move("lead", "", "Done.", [] if "/findings/a.md" in seen else first)
        calls = [] if "<summary>" in seen else [("fetch", {"n": len(seen)})]
        return script.Move("sub", "", "Thinking aloud. " * 60, calls)

    referee = start_referee(decide=decide)
    agent = Agent(tools=[fetch], compression=Compression(context_budget=12_000))
    run = runtime.run(agent, "The lead")

    assert sum(call.move.role == "summary" for call in referee.calls) == 2
    assert run.cost == pytest.approx(sum(wire.dollars(call.usage) for call in referee.calls))
    assert sum(run.cost_by_agent.values()) == pytest.approx(run.cost)
    assert (set(run.cost_by_agent), run.unconfirmed_cost) == ({"lead", "a", "b"}, 0)


def test_calls_wait_for_each_other_and_the_run_stops_only_when_one_cannot_fit(runtime):
    in_flight = 0
    most = 0

    async def sub_agent(_):
        nonlocal in_flight, most
        in_flight += 1
        most = max(most, in_flight)
        await asyncio.sleep(0.05)
        in_flight -= 1
        return reply("x" * 1_500)

    model = Strict({"lead": [delegate(**dict.fromkeys("abcdefgh", "Go")), "Done."], "*": sub_agent})
    agent = Agent(model=Model(model, **DOLLAR_A_CALL))
    run = runtime.run(agent, "Go", id="r", max_cost=3.5)

    assert (run.status, most) == ("stopped", 3)
    assert 2.5 < run.cost <= 3.5 and "--max-cost" in run.reason
    assert {finding.status for finding in run.findings} == {"done"}

    assert runtime.run(agent, "Go", id="r").status == "stopped"
    assert run.resume(max_cost=7).wait().answer == "Done."
    assert len(model.requests) == 10


def test_a_call_whose_reply_was_lost_counts_at_its_reservation(runtime):
    faults = [Transient("429", wait=0), Transient("the stream broke", wait=0, billed=True)]

    def play(_):
        if faults:
            raise faults.pop()
        return "Done."

    agent = Agent(model=Model(Strict(play), **DOLLAR_A_CALL))
    run = runtime.run(agent, "Go", max_cost=1.5)

    assert (run.status, run.cost, run.unconfirmed_cost) == ("stopped", 0, 1)
    assert run.resume(max_cost=2).wait().answer == "Done."
    assert run.unconfirmed_cost == 1


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (Denied("invalid key"), 1),
        (Transient("overloaded", wait=0), retry.ATTEMPTS),
        (Transient("come back tomorrow", wait=86_400), 1),
    ],
)
def test_a_rejected_key_or_an_outage_stops_the_run_and_marks_no_agent(runtime, error, attempts):
    is_down = True

    def play(_):
        if is_down:
            raise error
        return "Found."

    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": play})
    run = runtime.run(Agent(model=model), "Go")

    assert (run.status, run.findings, len(model.of("a"))) == ("stopped", [], attempts)
    assert str(error) in run.reason
    is_down = False
    assert (run.resume().wait().answer, run.findings[0].status) == ("Done.", "done")


def test_retry_after_is_honoured(runtime):
    times = []

    def play(_):
        times.append(time.monotonic())
        if len(times) == 1:
            raise Transient("429", wait=1.1)
        return "Done."

    runtime.run(Agent(model=Strict(play)), "Go")

    assert times[1] - times[0] >= 1.1


def test_a_model_with_no_price_needs_a_token_cap(runtime, start_referee):
    referee = start_referee(
        decide=lambda body: script.Move(
            "", "", "", [("ls", {"pattern": str(len(body["messages"]))})]
        )
    )
    agent = Agent(model=Model("anthropic:home-made", max_output=500))

    with pytest.raises(UsageError, match="No price is known for anthropic:home-made"):
        runtime.run(agent, "Go")
    run = runtime.run(agent, "Go", max_tokens=12_000)

    assert run.status == "stopped" and "--max-tokens" in run.reason
    assert (
        6_000 < sum(call.context + call.usage["output_tokens"] for call in referee.calls) <= 12_000
    )


@pytest.mark.parametrize(
    ("name", "prompt", "input", "cache_read"),
    [
        ("anthropic:claude-sonnet-5-6", 1, 2, 0.1),
        ("anthropic:global.anthropic.claude-opus-5-6", 1, 4, 0.2),
        ("anthropic:claude-haiku-5-5", 100_000, 0.1, 0.01),
        ("anthropic:claude-haiku-5-5", 100_001, 0.5, 0.05),
        ("openai:gpt-5", 1, 1.25, 0.125),
    ],
)
def test_prices(name, prompt, input, cache_read):
    price = prices.look_up(name).price_at(prompt)

    assert (price.input, price.cache_read) == pytest.approx((input, cache_read))


def lead_and_sub_agents(names, *, reads_first=0):
    def decide(body):
        seen = str(body["messages"])
        if "The lead" not in seen:
            return script.Move(
                "sub", "", "Found.", [("pause", {})] * ("Wait" in seen and "paused" not in seen)
            )
        turn = len(body["messages"]) // 2
        tasks = [{"name": name, "brief": name} for name in names]
        calls = [("fetch", {"n": turn})] if turn < reads_first else [("delegate", {"tasks": tasks})]
        return script.Move("lead", "", "Done.", calls * (turn <= reads_first))

    return decide


def test_the_prefix_that_sub_agents_share_is_written_once(runtime, start_referee):
    referee = start_referee(decide=lead_and_sub_agents("abcdef"), latency=0.1)
    runtime.run(Agent(), "The lead")

    reads = [
        call.usage["cache_read_input_tokens"] for call in referee.calls if call.move.role == "sub"
    ]
    assert [read > 0 for read in reads] == [False] + [True] * 5
    assert referee.most_in_flight > 1


def test_a_lead_that_waits_renews_its_cache_until_a_rewrite_is_cheaper(
    runtime, start_referee, monkeypatch
):
    monkeypatch.setattr(cache, "MARGIN_SECONDS", cache.CACHE_SECONDS - 0.01)
    referee = start_referee(decide=lead_and_sub_agents(["Wait"]))

    def renewals():
        return [call for call in referee.calls if call.move.role == "warm-up"]

    async def pause() -> str:
        while len(renewals()) < 24:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        return "paused"

    run = runtime.run(Agent(tools=[pause]), "The lead")

    assert (run.answer, referee.rejections, len(renewals())) == ("Done.", [], 24)
    assert {call.usage["cache_read_input_tokens"] for call in renewals()} == {
        referee.calls[0].context
    }
    assert run.cost == pytest.approx(sum(wire.dollars(call.usage) for call in referee.calls))


def test_once_its_cache_has_expired_an_agent_clears_before_it_pays_again(
    runtime, start_referee, monkeypatch
):
    start_referee(decide=lead_and_sub_agents(["a"], reads_first=8))
    agent = Agent(
        tools=[fetch], compression=Compression(context_budget=18_000, clear_at_least=8_000)
    )
    assert not journal(runtime.run(agent, "The lead"), kind="clear")

    monkeypatch.setattr(cache, "CACHE_SECONDS", 0)
    assert journal(runtime.run(agent, "The lead"), kind="clear")


def test_a_deadline_stops_a_call_in_flight(runtime):
    async def hang(_):
        await asyncio.Future()

    moves = [call("ls"), hang]
    run = runtime.run(Agent(model=Strict(moves)), "Go", deadline=0.5)
    assert run.status == "stopped" and "deadline" in run.reason

    moves[1] = "Done."
    assert run.resume().wait().status == "stopped"
    assert run.resume(deadline=60).wait().answer == "Done."


@pytest.mark.parametrize("hour", [0, 2, 5, 7, 20])
def test_a_price_that_changes_by_the_hour_counts_at_its_highest(monkeypatch, hour):
    hours = [datetime(2026, 12, 1, n, tzinfo=UTC) for n in range(24)]
    million = genai_prices.Usage(input_tokens=10**6)
    model = "deepseek-v4-pro"
    bills = [
        float(
            genai_prices.calc_price(
                million, model, provider_id="deepseek", genai_request_timestamp=at
            ).total_price
        )
        for at in hours
    ]
    monkeypatch.setattr(time, "time", hours[hour].timestamp)

    assert prices.look_up(f"deepseek:{model}").price_at(1).input == max(bills) > min(bills)
