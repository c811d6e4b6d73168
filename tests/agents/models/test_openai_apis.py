"""Which of OpenAI's APIs a model is called through, and what the request says."""

import json

import pytest
import streams
from langchain_openai import ChatOpenAI

from jitney import Agent, Compression, Model, Price

BLUE = streams.responses(streams.message("Blue.", "final_answer"))


@pytest.fixture(autouse=True)
def azure_version(monkeypatch):
    monkeypatch.setenv("OPENAI_API_VERSION", "2025-04-01-preview")


@pytest.mark.parametrize("name", ["azure_openai:gpt-5.6", "openai:gpt-5.6-sol", "openai:gpt-6"])
def test_the_responses_api_stores_nothing_on_any_server(runtime, canned, name):
    canned.answer(BLUE)
    model = Model(name, base_url=canned.url, price=Price(1, 1))
    assert runtime.run(Agent(model=model), "Go.").answer == "Blue."
    [(path, _, body)] = canned.requests
    assert "/responses" in path
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])


@pytest.mark.parametrize("name", ["azure_openai:our-deployment", "openai:gpt-5.6"])
def test_a_server_that_asks_for_the_responses_api_gets_it(runtime, canned, name):
    words = "Function tools with reasoning_effort are not supported. Please use /v1/responses."
    canned.script(({"error": {"message": words}}, 400), BLUE)
    model = Model(name, base_url=canned.url, price=Price(1, 1))
    assert runtime.run(Agent(model=model), "Go.").answer == "Blue."
    assert canned.requests[-1][2]["store"] is False


@pytest.mark.parametrize(("name", "marks"), [("gpt-5.6", 1), ("gpt-5.5", 0)])
def test_the_prefix_that_agents_share_ends_in_a_breakpoint(runtime, canned, name, marks):
    canned.answer(BLUE)
    chat = ChatOpenAI(model=name, base_url=canned.url, api_key="dummy", use_responses_api=True)
    runtime.run(Agent(model=chat), "Go.")
    sent = canned.requests[0][2]["input"]
    assert [json.dumps(each).count("prompt_cache_breakpoint") for each in sent] == [marks, 0]
    assert (chat.store, chat.max_retries) == (None, None)  # the user's own is left as it was


def page(n: int) -> str:
    """Read a page."""
    return "The tide rose and fell. " * 250


@pytest.fixture
def compressed(runtime, canned):
    """Gives the last request of a run that reads until its context has been compressed."""

    def play(model, reads, answer):
        canned.script(*map(reads, range(14)), answer)
        agent = Agent(model=model, tools=[page], compression=Compression(context_budget=20_000))
        assert runtime.run(agent, "Go.").answer == "Blue."
        return canned.requests[-1][2]

    return play


def test_so_does_what_has_been_cleared(canned, compressed):
    def reads(n):
        return streams.responses(streams.function_call("page", n=n), usage=None)

    chat = ChatOpenAI(model="gpt-5.6", base_url=canned.url, api_key="dummy", use_responses_api=True)
    body = compressed(Model(chat, price=Price(1, 1)), reads, BLUE)
    assert 2 <= json.dumps(body["input"]).count("prompt_cache_breakpoint") <= 3


@pytest.mark.parametrize("name", ["openai:gemini-flash-latest", "openai:our-alias"])
def test_gemini_behind_chat_completions_gets_stand_in_signatures(canned, compressed, name):
    def reads(n):
        signed = {"google": {"thought_signature": "c2lnbmVk"}}
        return streams.chat(streams.chat_call("page", json.dumps({"n": n}), extra_content=signed))

    model = Model(name, base_url=canned.url, price=Price(1, 1))
    body = compressed(model, reads, streams.chat({"content": "Blue."}))
    calls = [each["tool_calls"][0] for each in body["messages"] if "tool_calls" in each]
    signatures = {call["extra_content"]["google"]["thought_signature"] for call in calls}
    assert signatures == {"skip_thought_signature_validator", "c2lnbmVk"}


@pytest.mark.parametrize("name", ["gemini-flash-latest", "gemini-3-pro"])
def test_so_does_gemini_at_google(canned, compressed, name):
    def reads(n):
        call = {"name": "page", "args": {"n": n}}
        return streams.gemini({"functionCall": call, "thoughtSignature": "c2lnbmVk"})

    model = Model(f"google_genai:{name}", base_url=canned.url, price=Price(1, 1))
    body = compressed(model, reads, streams.gemini({"text": "Blue."}))
    parts = [part for each in body["contents"] for part in each["parts"]]
    signatures = {part.get("thoughtSignature") for part in parts if "functionCall" in part}
    assert signatures == {"skip_thought_signature_validator", "c2lnbmVk"}
