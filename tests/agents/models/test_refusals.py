"""Errors whose status does not tell what to do."""

import json

import pytest
import streams
from langchain_openai import ChatOpenAI
from messages_api import CLAUDE, refuses, says, use

from jitney import Agent, Model
from jitney.agents.models import retry

BLUE = streams.responses(streams.message("Blue.", "final_answer"))


@pytest.fixture(autouse=True)
def no_waits(monkeypatch):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)


def coded(status, code):
    return {"error": {"type": "an_error", "message": "no", "details": {"error_code": code}}}, status


@pytest.mark.parametrize(
    ("status", "code", "outcome"),
    [
        (503, "cmek_key_unreachable", "done"),
        (503, "cmek_context_unavailable", "done"),
        (400, "request_body_timeout", "done"),
        (400, "cmek_key_disabled", "stopped"),
        (400, "inference_geo_required", "stopped"),
        (400, "claude_code_key_creator_not_member", "stopped"),
        (400, "user_profile_required", "stopped"),
        (400, "media_processing_failed", "failed"),
    ],
)
def test_anthropics_error_codes(runtime, canned, status, code, outcome):
    canned.answer(*coded(status, code), {"request-id": "req_7"})
    canned.plans.append(canned.plan)
    canned.script(streams.anthropic({"type": "text", "text": "Blue."}))
    run = runtime.run(Agent(model=Model(CLAUDE, base_url=canned.url)), "Go.")

    assert (run.status, run.unconfirmed_cost) == (outcome, 0)
    assert "[request req_7]" in f"{run.reason} {[event.data for event in run.events()]}"


def test_a_request_of_too_many_values_is_summarised(runtime, serve):
    def count(n: int) -> int:
        """Count."""
        counted.append(n)
        return n

    def answer(body):
        if len(body["messages"]) > 12:
            code = {"error_code": "request_json_values_limit_exceeded"}
            return refuses(400, "invalid_request_error", details=code)
        if "summar" in json.dumps(body["messages"][-1]).lower() or len(counted) == 20:
            return says("Counted.")
        return says(use("count", n=len(counted)))

    counted = []
    serve(answer)
    run = runtime.run(Agent(model=CLAUDE, tools=[count]), "Go.")
    assert (run.answer, counted) == ("Counted.", list(range(20)))


@pytest.fixture
def gpt(canned):
    chat = ChatOpenAI(model="gpt-5.6", base_url=canned.url, api_key="dummy", use_responses_api=True)
    return lambda **more: Agent(model=chat, **more)


LIMITED = {"code": "rate_limit_exceeded", "message": "Rate limit reached. Try again in 20ms."}
RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
WROTE = {"type": "response.output_text.delta", "delta": "Bl", "output_index": 0, "content_index": 0}


@pytest.mark.parametrize("written", [[], [WROTE]], ids=["before any output", "after some"])
@pytest.mark.parametrize(
    "event",
    [
        {"type": "response.failed", "response": RESPONSE | {"status": "failed", "error": LIMITED}},
        {"type": "error", "error": LIMITED},
        {"type": "error", **LIMITED},
    ],
)
def test_a_rate_limit_inside_a_stream_is_free_until_there_is_output(
    runtime, canned, gpt, event, written
):
    created = {"type": "response.created", "response": RESPONSE}
    canned.script(streams.sse(created, *written, event), BLUE)
    run = runtime.run(gpt(), "Go.")
    assert (run.answer, run.unconfirmed_cost > 0) == ("Blue.", bool(written))


def above(limit, status=429):
    words = f"Request too large for m on tokens per min (TPM): Limit {limit}, Requested 99000."
    return {"error": {"message": words, "code": "rate_limit_exceeded"}}, status


def limits_sent(canned):
    return [body["max_output_tokens"] for _, _, body in canned.requests]


@pytest.mark.parametrize("status", [429, 413])
def test_a_request_above_a_minutes_tokens_asks_for_a_shorter_reply(runtime, canned, gpt, status):
    canned.script(above(12_000, status), BLUE)
    assert runtime.run(gpt(), "Go.").answer == "Blue."
    assert limits_sent(canned) == [16_000, 3_000]


def test_if_that_is_not_enough_the_agent_compresses(runtime, canned, gpt):
    def page(n: int) -> str:
        """Read a page."""
        return "The tide rose and fell. " * 300

    reads = [streams.responses(streams.function_call("page", n=n), usage=None) for n in range(8)]
    canned.script(*reads, above(20_000), above(20_000), BLUE)
    assert runtime.run(gpt(tools=[page]), "Go.").answer == "Blue."
    sizes = [len(json.dumps(body)) for _, _, body in canned.requests]
    assert sizes[-1] < 0.75 * sizes[8]


def test_if_nothing_can_be_compressed_the_run_stops_and_says_why(runtime, canned, gpt):
    canned.script(above(2_000))
    run = runtime.run(gpt(), "Go.", max_wait=3_600)
    assert run.status == "stopped" and "tokens a minute" in run.reason
    assert limits_sent(canned) == [16_000, 500]
