"""What each provider wants back of its replies, in whole runs against its protocol."""

import json
import re

import pytest
import streams
from langchain_deepseek import ChatDeepSeek
from langchain_openai import ChatOpenAI

from jitney import Agent, Model, Price, Runtime
from jitney.agents.models.providers import openai

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "look", "arguments": "{}"}
LOOKS = streams.responses(REASONING, streams.message("Looking.", "commentary"), CALL)
ANSWERS = streams.responses(
    streams.message("Nearly there.", "commentary"), streams.message("Blue.", "final_answer")
)
NO_MODEL = {"error": {"message": "no such model"}}, 404


def look() -> str:
    """Look."""
    return "blue"


@pytest.fixture
def at(canned):
    def at(source, **more):
        url = canned.url if isinstance(source, str) else None
        return Model(source, base_url=url, price=Price(1, 1), **more)

    return at


@pytest.fixture(autouse=True)
def loopback_is_openai(request, monkeypatch):
    if "gpt" in request.fixturenames:
        monkeypatch.setattr(openai, "OWN_HOST", re.compile(r"127\.0\.0\.1"))


@pytest.fixture
def gpt(at):
    return lambda **more: at("openai:gpt-5.6", **more)


@pytest.fixture
def resumed(canned, tmp_path):
    """Plays a call, a pause for its approval, and an answer in a new runtime. Gives the request."""

    def play(model, *replies):
        canned.script(*replies)
        agent = Agent(model=model, tools=[look], approve=["look"])
        with Runtime(tmp_path / "store") as first:
            run = first.run(agent, "What colour?", id="r")
            [approval] = run.approvals
            run.approve(approval.id)
        with Runtime(tmp_path / "store") as second:
            assert second.run(agent, "What colour?", id="r").answer == "Blue."
        assert len(canned.requests) == len(replies)
        return canned.requests[-1][2]

    return play


@pytest.mark.parametrize(
    ("settings", "uses_responses"),
    [
        ({"model": "gpt-5.6"}, True),
        ({"model": "o3", "base_url": "https://eu.api.openai.com/v1"}, True),
        ({"model": "gpt-4o"}, False),
        ({"model": "gpt-5.6", "base_url": "http://127.0.0.1:1/api.openai.com"}, False),
        ({"model": "gpt-5.6", "use_responses_api": False}, False),
    ],
)
def test_which_models_use_the_responses_api(settings, uses_responses):
    """Nothing is sent."""
    chat = ChatOpenAI(api_key="dummy", **settings)
    assert (
        bool(openai.OpenAI(chat, "openai:m", Model(chat)).chat.use_responses_api) is uses_responses
    )


def test_reasoning_items_and_phases_go_back_to_openai(canned, gpt, resumed):
    body = resumed(gpt(), LOOKS, ANSWERS)

    assert [path for path, _, _ in canned.requests] == ["/responses"] * 2
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert "look" in [tool["name"] for tool in body["tools"]]
    thought, said, call, result = body["input"][2:]
    assert thought == REASONING
    assert (said["phase"], said["content"][0]["text"]) == ("commentary", "Looking.")
    assert (call["id"], call["arguments"], call["call_id"]) == ("fc_1", "{}", result["call_id"])


def test_reasoning_that_openai_refuses_is_left_out_and_the_phase_stays(gpt, resumed):
    refusal = {"error": {"message": "Not verified.", "code": "invalid_encrypted_content"}}, 400
    said, call, result = resumed(gpt(), LOOKS, refusal, ANSWERS)["input"][2:]
    assert said["phase"] == "commentary"
    assert "id" not in call and call["call_id"] == result["call_id"]


def test_a_reply_of_the_responses_api_that_is_cut_off_or_refused(canned, gpt, runtime):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    refusal = streams.message("", "final_answer")
    refusal["content"] = [{"type": "refusal", "refusal": "No."}]
    canned.script(streams.responses(REASONING, **cut), streams.responses(refusal))
    run = runtime.run(Agent(model=gpt(max_output=500)), "Go")
    assert [body["max_output_tokens"] for _, _, body in canned.requests] == [500, 1000]
    assert run.status == "failed" and "declined" in run.reason


@pytest.mark.parametrize(
    ("other", "answer"),
    [
        ("anthropic:claude-sonnet-5-6", streams.anthropic({"type": "text", "text": "Blue."})),
        ("google_genai:gemini-3-pro", streams.gemini({"text": "Blue."})),
        ("deepseek:deepseek-v4-pro", streams.chat({"content": "Blue."})),
    ],
    ids=["anthropic", "gemini", "deepseek"],
)
def test_a_fallback_gets_none_of_it(at, gpt, resumed, other, answer):
    sent = json.dumps(resumed(gpt(fallback=at(other)), LOOKS, NO_MODEL, answer))
    assert "Looking." in sent
    assert not re.search('sealed|rs_1|fc_1|"phase"|"thinking"', sent)


@pytest.mark.parametrize("source", ["deepseek:deepseek-v4-pro", "openai:local", ChatDeepSeek])
def test_reasoning_content_goes_back(canned, at, resumed, source):
    if source is ChatDeepSeek:
        source = ChatDeepSeek(model="deepseek-v4-pro", base_url=canned.url, api_key="dummy")
    thought = {"reasoning_content": "I should"}, {"reasoning_content": " look."}
    looks = streams.chat(*thought, streams.chat_call("look"))
    body = resumed(at(source), looks, streams.chat({"content": "Blue."}))
    assert body["messages"][2]["reasoning_content"] == "I should look."


@pytest.mark.parametrize(("name", "blank"), [("deepseek:deepseek-v4-pro", " "), ("openai:m", None)])
def test_only_a_model_that_needs_it_gets_blank_reasoning(at, resumed, name, blank):
    looks = streams.chat(streams.chat_call("look"))
    body = resumed(at(name), looks, streams.chat({"content": "Blue."}))
    assert body["messages"][2].get("reasoning_content") == blank


def test_thought_signatures_go_back_to_gemini(at, resumed):
    parts = [
        {"text": "Looking.", "thoughtSignature": "dGV4dA=="},
        {"functionCall": {"name": "look", "args": {}}, "thoughtSignature": "Y2FsbA=="},
    ]
    model = at("google_genai:gemini-3-pro")
    body = resumed(model, streams.gemini(*parts), streams.gemini({"text": "Blue."}))
    assert body["contents"][1]["parts"] == parts


def test_thought_signatures_go_back_through_chat_completions(at, resumed):
    signed = {"google": {"thought_signature": "Y2FsbA=="}}
    looks = streams.chat(streams.chat_call("look", extra_content=signed))
    body = resumed(at("openai:gemini-3-pro"), looks, streams.chat({"content": "Blue."}))
    assert body["messages"][2]["tool_calls"][0]["extra_content"] == signed


def test_reasoning_details_go_back_whole_to_openrouter(at, resumed):
    text = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = {"type": "reasoning.encrypted", "data": "sealed", "index": 0}
    pieces = [
        text | {"text": "I should", "signature": None},
        text | {"text": " look."},
        text | {"signature": "signed"},
        sealed | {"id": "abcdefghi"},  # Gemini's names the call that it signs
    ]
    deltas = ({"reasoning_details": [piece]} for piece in pieces)
    looks = streams.chat(*deltas, streams.chat_call("look"))
    reply = resumed(at("openai:a/b"), looks, streams.chat({"content": "Blue."}))["messages"][2]
    assert reply["reasoning_details"] == [
        text | {"text": "I should look.", "signature": "signed"},
        sealed | {"id": reply["tool_calls"][0]["id"]},
    ]
