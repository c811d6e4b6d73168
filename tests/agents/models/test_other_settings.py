"""`effort` and `extra` on the providers that are called through LangChain."""

import re

import pytest
import streams
from langchain_core.language_models import FakeListChatModel
from langchain_openai import ChatOpenAI

from jitney import Agent, Model, Price, UsageError
from jitney.agents.models.providers import openai

CHAT = streams.chat({"content": "Hi."})


@pytest.fixture
def sent(runtime, canned):
    def play(source, answer, **settings):
        canned.answer(answer)
        url = canned.url if isinstance(source, str) else None
        model = Model(source, base_url=url, price=Price(1, 1), max_output=500, **settings)
        assert runtime.run(Agent(model=model), "Go").answer == "Hi."
        [(_, _, body)] = canned.requests
        assert body["tools"]
        return body

    return play


@pytest.mark.parametrize(
    "name", ["openai:local", "deepseek:deepseek-v4-pro", "mistralai:mistral-medium-latest"]
)
def test_chat_completions(sent, name):
    body = sent(name, CHAT, effort="high", extra={"new_field": {"a": 1}})
    assert (body["reasoning_effort"], body["new_field"]) == ("high", {"a": 1})


def test_a_chat_model_keeps_its_own_fields(sent, canned):
    chat = ChatOpenAI(model="m", base_url=canned.url, api_key="dummy", extra_body={"a": 1})
    body = sent(chat, CHAT, effort="low", extra={"b": 2})
    assert (body["reasoning_effort"], body["a"], body["b"]) == ("low", 1, 2)


@pytest.mark.parametrize("more", [{}, {"summary": "auto"}])
def test_responses(sent, monkeypatch, more):
    monkeypatch.setattr(openai, "OWN_HOST", re.compile(r"127\.0\.0\.1"))
    answer = streams.responses(streams.message("Hi.", "final_answer"))
    body = sent("openai:gpt-5.6", answer, effort="xhigh", extra=more and {"reasoning": more})
    assert body["reasoning"] == {"effort": "xhigh", **more} and "reasoning_effort" not in body


def test_gemini(sent):
    extra = {"generationConfig": {"seed": 7}}
    answer = streams.gemini({"text": "Hi."})
    body = sent("google_genai:gemini-3.5-flash", answer, effort="low", extra=extra)
    config = body["generationConfig"]
    assert (config["seed"], config["maxOutputTokens"]) == (7, 500)
    assert list(config["thinkingConfig"].values()) == ["LOW"]


@pytest.mark.parametrize(("effort", "think"), [("low", "low"), ("none", False)])
def test_ollama(sent, effort, think):
    extra = {"options": {"min_p": 0.1}, "keep_alive": "1h"}
    body = sent("ollama:x", streams.ollama(content="Hi."), effort=effort, extra=extra)
    assert (body["think"], body["keep_alive"]) == (think, "1h")
    assert body["options"] == {"num_ctx": 32_768, "num_predict": 500, "min_p": 0.1}


@pytest.mark.parametrize(
    ("source", "settings", "said"),
    [
        ("openai:gpt-4o", {"effort": "low"}, "takes no effort"),
        ("openai:gpt-5.6", {"effort": "minimal"}, "effort of none, low.*not 'minimal'"),
        ("openai:local", {"effort": "hihg"}, "not 'hihg'"),
        ("mistralai:codestral-latest", {"effort": "low"}, "takes no effort"),
        ("google_genai:gemini-2.5-pro", {"effort": "low"}, "takes no effort"),
        (FakeListChatModel(responses=[]), {"effort": "low"}, "takes no effort"),
        (FakeListChatModel(responses=[]), {"extra": {"a": 1}}, "takes no extra"),
        ("openai:gpt-5.6", {"extra": {"max_output_tokens": 9}}, "Use max_output"),
        ("openai:gpt-5.6", {"extra": {"service_tier": "scale"}}, "Give its price"),
        ("ollama:x", {"extra": {"options": {"num_ctx": 9}}}, "Use window"),
        ("ollama:x", {"extra": {"options": 9}}, "takes a dict"),
        ("ollama:x", {"extra": {"temperature": 0}}, "goes inside options"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(runtime, canned, source, settings, said):
    url = canned.url if isinstance(source, str) else None
    with pytest.raises(UsageError, match=said):
        runtime.run(Agent(model=Model(source, base_url=url, **settings)), "Go")
    assert not canned.requests and not runtime.runs()
