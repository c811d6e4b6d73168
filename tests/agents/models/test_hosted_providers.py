"""Whole runs against the protocols of Azure, Bedrock, Groq and xAI."""

import needs
import pytest
import streams
from messages_api import aws_event

from jitney import Agent, Model, Price
from jitney.agents.models import retry
from jitney.agents.models.langchain import PROVIDERS

BEDROCK = "bedrock:us.anthropic.claude-sonnet-4-6"
PATHS = {
    "azure_openai:gpt-5": "/openai/deployments/gpt-5/chat/completions",
    "groq:openai/gpt-oss-120b": "/openai/v1/chat/completions",
    "xai:grok-3-mini": "/chat/completions",
}
DUMMIES = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "OPENAI_API_VERSION": "2025-04-01-preview",
}


def look() -> str:
    """Look."""
    return "blue"


@pytest.fixture
def play(runtime, canned, monkeypatch):
    for variable, value in DUMMIES.items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)

    def play(name, *answers, **settings):
        needs.package(PROVIDERS[name.partition(":")[0]].package)
        canned.script(*answers)
        model = Model(name, base_url=canned.url, max_output=500, **settings)
        return runtime.run(Agent(model=model, tools=[look]), "What colour?")

    return play


@pytest.mark.parametrize("name", PATHS)
def test_a_call_and_an_answer_with_settings_at_the_listed_price(play, canned, name):
    answers = streams.chat(streams.chat_call("look")), streams.chat({"content": "Blue."})
    run = play(name, *answers, effort="low", extra={"seed": 7})

    path, _, body = canned.requests[-1]
    assert (run.answer, path.partition("?")[0]) == ("Blue.", PATHS[name]) and run.cost > 0
    assert (body["reasoning_effort"], body["seed"]) == ("low", 7)
    assert 500 in (body.get("max_tokens"), body.get("max_completion_tokens"))
    call, result = body["messages"][2:]
    assert (result["tool_call_id"], result["content"]) == (call["tool_calls"][0]["id"], "blue")


def test_bedrock_gets_its_settings_and_its_signed_reasoning_back(play, canned):
    thought = [{"reasoningContent": {"text": "Hm."}}, {"reasoningContent": {"signature": "signed"}}]
    call = [{"toolUse": {"toolUseId": "t1", "name": "look"}}, {"toolUse": {"input": "{}"}}]
    looks = streams.converse(thought, call, stop="tool_use")
    answer = streams.converse([{"text": "Blue."}])
    run = play(BEDROCK, looks, answer, effort="low", extra={"top_k": 7})

    body = canned.requests[-1][2]
    assert run.answer == "Blue." and run.cost == pytest.approx(2 * (900 * 3.3 + 200 * 16.5) / 1e6)
    fields = body["additionalModelRequestFields"]
    assert (fields["output_config"], fields["top_k"]) == ({"effort": "low"}, 7)
    assert body["inferenceConfig"]["maxTokens"] == 500
    (reasoning, use, _), (result, _) = (message["content"] for message in body["messages"][1:])
    assert reasoning["reasoningContent"]["reasoningText"] == {"text": "Hm.", "signature": "signed"}
    assert use["toolUse"]["toolUseId"] == result["toolResult"]["toolUseId"]


@pytest.mark.parametrize("name", [*PATHS, BEDROCK])
def test_an_outage_is_tried_again_and_a_bad_key_stops_the_run(play, canned, name):
    error = {"message": "no", "error": {"message": "no"}}
    run = play(name, (error, 503), (error, 403))

    assert (run.status, len(canned.requests)) == ("stopped", 2) and "--key-env" in run.reason
    assert [event.kind for event in run.events()].count("retry") == 1  # ours, and not the SDK's
    assert run.cost == run.unconfirmed_cost == 0


def cut_and_whole(name):
    match name.partition(":")[0]:
        case "bedrock":
            whole = streams.converse([{"text": "Blue."}])
            return whole[
                : whole.index(aws_event("contentBlockStop", {"contentBlockIndex": 0}))
            ], whole
        case "google_genai":
            whole = streams.gemini({"text": "Blue."})
            return whole.replace(', "finishReason": "STOP"', ""), whole
        case "ollama":
            whole = streams.ollama(content="Blue.")
            return {"message": whole["message"], "done": False}, whole
    whole = streams.chat({"content": "Bl"}, {"content": "ue."})
    return whole[: whole.rindex("data:")], whole


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_stream_that_ends_early_is_no_answer_from_any_provider(play, provider):
    name = BEDROCK if provider == "bedrock" else f"{provider}:m"
    run = play(name, *cut_and_whole(name), price=Price(1, 1))

    assert run.answer == "Blue." and run.unconfirmed_cost > 0
