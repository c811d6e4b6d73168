"""A reply is billed as it says that it was served, and its reservation covers that."""

import pytest
import streams
from langchain_openai import ChatOpenAI
from messages_api import CLAUDE

from jitney import Agent, Model, Price
from jitney.agents.models import prices
from jitney.agents.models.endpoint import connect
from jitney.agents.models.tariff import Tariff

MILLION = 1e6


@pytest.fixture
def claude(runtime, canned):
    """Gives a run whose reply has 1,000 tokens of output, and this usage."""

    def play(name=CLAUDE, settings=(), **usage):
        message = {"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn"}
        message["usage"] = {"output_tokens": 1_000, **usage}
        start = {"type": "message_start", "message": message}
        canned.answer(streams.sse(start, {"type": "message_stop"}))
        return runtime.run(Agent(model=Model(name, base_url=canned.url, **dict(settings))), "Go.")

    return play


@pytest.fixture
def gpt(canned):
    """Gives an agent whose reply has 10,000 tokens of input and 1,000 of output."""

    def agent(tier, extra=None, written=0, **fields):
        usage = {"input_tokens": 10_000, "output_tokens": 1_000, "total_tokens": 11_000}
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": written}
        said = streams.message("Hi.", "final_answer")
        canned.answer(streams.responses(said, usage=usage, service_tier=tier))
        fields |= {"base_url": canned.url, "api_key": "dummy", "use_responses_api": True}
        chat = ChatOpenAI(model="gpt-5.6", **fields)
        return Agent(model=Model(chat, extra=extra, max_output=1_000))

    return agent


@pytest.mark.parametrize(
    ("usage", "factor"),
    [
        ({"inference_geo": "us"}, 1.1),
        ({"inference_geo": "global", "service_tier": "standard"}, 1),
        ({"inference_geo": "not_available", "service_tier": "priority"}, 1),
        ({"service_tier": "batch"}, 0.5),
    ],
)
def test_claudes_region_and_tier(claude, usage, factor):
    cost = claude(input_tokens=2_000, **usage).cost
    assert cost == pytest.approx(factor * (2_000 * 2 + 1_000 * 10) / MILLION)


def test_claudes_fast_mode_needs_no_price_where_one_is_listed(claude):
    run = claude("anthropic:claude-opus-5-6", {"extra": {"speed": "fast"}}, speed="fast")
    assert run.cost == pytest.approx(1_000 * 40 / MILLION)


@pytest.mark.parametrize("price", [None, Price(2, 10)], ids=["listed", "with no cache rates"])
def test_cache_writes_are_billed_by_their_lifetime(claude, price):
    split = {"ephemeral_5m_input_tokens": 1_000, "ephemeral_1h_input_tokens": 3_000}
    run = claude(settings={"price": price}, cache_creation_input_tokens=4_000, cache_creation=split)
    assert run.cost == pytest.approx((1_000 * 2.5 + 3_000 * 4 + 1_000 * 10) / MILLION)


def test_a_given_price_is_final(claude):
    run = claude(settings={"price": Price(3, 20)}, inference_geo="us")
    assert run.cost == pytest.approx(1_000 * 20 / MILLION)


@pytest.mark.parametrize(
    ("served", "asked", "factor"),
    [("priority", None, 2), ("flex", "flex", 0.5), ("default", "flex", 1), (None, "priority", 2)],
)
def test_openais_tier(runtime, gpt, served, asked, factor):
    run = runtime.run(gpt(served, service_tier=asked), "Go.")
    assert run.cost == pytest.approx(factor * (10_000 * 5 + 1_000 * 30) / MILLION)


@pytest.mark.parametrize(
    ("tier", "ttl", "rate", "output"),
    [("flex", "30m", 3.125, 15), ("priority", "30m", 12.5, 60), ("default", "12h", 10, 30)],
)
def test_openais_cache_writes(runtime, gpt, tier, ttl, rate, output):
    run = runtime.run(gpt(tier, {"prompt_cache_options": {"ttl": ttl}}, written=10_000), "Go.")
    assert (run.usage["input"], run.usage["cache_write"]) == (0, 10_000)
    assert run.cost == pytest.approx((10_000 * rate + 1_000 * output) / MILLION)


def test_the_cap_holds_when_a_project_has_priority_as_its_default(runtime, gpt, canned):
    run = runtime.run(gpt("priority"), "Go.", max_cost=0.1)  # the reply would cost $0.16
    assert (run.status, canned.requests) == ("stopped", [])
    run = runtime.run(gpt("default", service_tier="default"), "Go.", max_cost=0.1)
    assert (run.status, run.cost) == ("done", pytest.approx(0.08))


@pytest.mark.parametrize(
    ("name", "extra", "output"),
    [
        (CLAUDE, {}, 11),
        (CLAUDE, {"inference_geo": "global"}, 10),
        ("anthropic:global.anthropic.claude-sonnet-5-6", {}, 10),
        ("openai:gpt-5.6", {}, 60),
        ("openai:gpt-5.6", {"service_tier": "auto"}, 60),
        ("openai:gpt-5.6", {"service_tier": "default"}, 30),
        ("openai:gpt-5.6", {"service_tier": "flex"}, 30),
        ("azure_openai:gpt-5.6", {}, 60),
    ],
)
def test_a_call_reserves_the_dearest_that_its_account_may_choose(name, extra, output):
    assert prices.look_up(name, Tariff.of_request(extra)).dearest_at(1).output == output


@pytest.mark.parametrize(
    "name",
    [
        "anthropic:us-gov.anthropic.claude-sonnet-5-6",
        "anthropic:us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "openai:text-embedding-3-small",
    ],
)
def test_a_model_with_only_part_of_a_price_has_none(canned, name):
    assert connect(Model(name, base_url=canned.url)).listing is None
