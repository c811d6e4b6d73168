"""OpenAI's flex tier: it is slow, and may turn a call away for nothing."""

import re

import pytest
import streams

from jitney import Agent, Model
from jitney.agents.models import integration, retry
from jitney.agents.models.providers import openai

NO_CAPACITY = {"code": "resource_unavailable", "message": "Please try again later."}


@pytest.fixture
def flex(canned, monkeypatch):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)
    monkeypatch.setattr(openai, "OWN_HOST", re.compile(r"127\.0\.0\.1"))
    settings = {"base_url": canned.url, "extra": {"service_tier": "flex"}, "max_output": 1_000}
    return lambda **more: Model("openai:gpt-5.6", **settings | more)


@pytest.mark.parametrize("status", [200, None], ids=["after the headers", "before them"])
def test_it_may_be_silent_for_longer(runtime, canned, flex, monkeypatch, status):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    monkeypatch.setattr(integration, "TIMEOUT", 0.1)
    monkeypatch.setattr(integration, "FLEX_TIMEOUT", 0.4)
    canned.answer("", status, then="stall")
    assert "0.4s" in runtime.run(Agent(model=flex()), "Go").reason


@pytest.mark.parametrize("is_in_stream", [False, True])
def test_no_capacity_costs_nothing_and_says_what_to_do(
    runtime, canned, flex, monkeypatch, is_in_stream
):
    monkeypatch.setattr(retry, "ATTEMPTS", 1)
    if is_in_stream:
        created = {"type": "response.created", "response": {"id": "r", "output": []}}
        canned.answer(streams.sse(created, {"type": "error", "error": NO_CAPACITY}))
    else:
        canned.answer({"error": NO_CAPACITY}, 429)
    run = runtime.run(Agent(model=flex()), "Go")

    assert run.status == "stopped" and "the flex tier has no capacity now" in run.reason
    assert (run.cost, run.unconfirmed_cost) == (0, 0)


def test_its_pause_does_not_hold_up_a_fallback_at_the_standard_tier(
    runtime, canned, flex, monkeypatch
):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 200)
    usage = {"input_tokens": 0, "output_tokens": 1_000, "total_tokens": 1_000}
    said = streams.message("Hi.", "final_answer")
    standard = streams.responses(said, usage=usage, service_tier="default")
    canned.script(({"error": NO_CAPACITY}, 429), standard)
    run = runtime.run(Agent(model=flex(fallback=flex(extra=None))), "Go")

    assert run.answer == "Hi." and run.cost >= 0.03
    assert [body.get("service_tier") for _, _, body in canned.requests] == ["flex", None]
