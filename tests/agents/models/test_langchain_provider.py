import asyncio
import json
import re
import sys
from dataclasses import replace

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import ContextOverflowError, ModelAPIError, ModelAuthenticationError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI

from jitney import Agent, Model
from jitney.agents.models.endpoint import connect
from jitney.agents.models.langchain import LangChainProvider
from jitney.agents.models.model import as_model
from jitney.agents.models.protocol import (
    Denied,
    ModelError,
    Overflow,
    RateLimited,
    Request,
    Transient,
    Usage,
)
from jitney.errors import UsageError

READ = {"name": "read", "description": "Read.", "input_schema": {"type": "object"}}
HELLO = Request([], [], [{"role": "user", "content": "hello"}], 100)


class Plain(BaseChatModel):
    """The least that a chat model can be: no streaming, no tools, no usage."""

    outcome: object = AIMessage("hi")

    @property
    def _llm_type(self):
        return "plain"

    def _generate(self, messages, stop=None, run_manager=None, **options):
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return ChatResult(generations=[ChatGeneration(message=self.outcome)])


def ask(model, request=HELLO, on_text=lambda text: None):
    return asyncio.run(LangChainProvider(as_model(model)).reply(request, on_text))


def describe(model):
    endpoint = connect(as_model(model))
    return endpoint.name, endpoint.window


def failure(model, request=HELLO):
    with pytest.raises(ModelError) as caught:
        ask(model, request)
    return caught.value


def openai_stream(*deltas, finish="stop", usage=None):
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}} for delta in deltas]
    choices += [{"index": 0, "delta": {}, "finish_reason": finish}] if finish else []
    chunks = [{"choices": [choice]} for choice in choices] + [{"choices": [], "usage": usage}]
    return "".join(f"data: {json.dumps({'id': 'c', **chunk})}\n\n" for chunk in chunks)


def call(index, arguments, name=None):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": name and "same id!", "function": function}]}


@pytest.fixture
def openai(canned):
    """With its own retries on, and no check that a stream ends, as LangChain has it."""
    return ChatOpenAI(model="gpt-4o", base_url=canned.url, api_key="dummy")


def test_the_history_is_translated(canned, openai):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    mark = {"cache_control": {"type": "ephemeral"}}
    said = [
        {"type": "thinking", "thinking": "hm", "signature": "s"},
        {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "x"}},
        {"type": "tool_use", "id": "b", "name": "read", "input": {}},
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [image]},
        {"type": "tool_result", "tool_use_id": "b", "content": "no \ud800", "is_error": True},
        {"type": "text", "text": "Go on.", **mark},
    ]
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": results}]
    canned.answer(openai_stream({"content": "ok"}))
    system = [{"type": "text", "text": "Be brief.", **mark}]
    ask(openai, Request(system, [READ], HELLO.messages + turns, 99_000))
    [(_, _, body)] = canned.requests
    assert [(message["role"], message["content"]) for message in body["messages"]] == [
        ("system", "Be brief."),
        ("user", "hello"),
        ("assistant", None),
        ("tool", "[no text]"),
        ("tool", "Error: no ?"),
        (
            "user",
            [
                {"type": "text", "text": "Go on."},
                {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}},
            ],
        ),
    ]
    assert [call["id"] for call in body["messages"][2]["tool_calls"]] == ["a", "b"]
    assert body["tools"][0]["function"]["name"] == "read"
    assert body["max_completion_tokens"] == 16_384  # the most that this model can write
    assert openai.max_tokens is None


def test_the_reply_is_translated(canned, openai):
    usage = {"prompt_tokens": 100, "completion_tokens": 9, "total_tokens": 109}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    texts = {"content": "Let me"}, {"content": " look."}
    calls = call(0, '{"path":', "read"), call(0, ' "x"}'), call(1, '{"path": "y', "read")
    canned.answer(openai_stream(*texts, *calls, usage=usage))
    shown = []
    reply = ask(openai, replace(HELLO, tools=[READ]), shown.append)
    text, whole, half = reply.content
    assert shown == ["", "Let me", " look."]
    assert text == {"type": "text", "text": "Let me look."}
    assert (whole["input"], half["input"]) == ({"path": "x"}, {"_unparsed": '{"path": "y'})
    assert whole["id"] != half["id"] and re.fullmatch(r"\w+", whole["id"])
    assert (reply.stop, reply.usage) == ("tool_use", Usage(input=40, cache_read=60, output=9))
    assert canned.requests[0][2]["max_completion_tokens"] == 100


@pytest.mark.parametrize(
    ("finish", "stop"),
    [
        ("stop", "end_turn"),
        ("length", "max_tokens"),
        ("content_filter", "refusal"),
        ("error", "error"),
        ("insufficient_system_resource", "error"),
    ],
)
def test_stop_reasons(canned, openai, finish, stop):
    canned.answer(openai_stream({"content": "x"}, finish=finish))
    assert ask(openai).stop == stop


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"message": "slow down"}, RateLimited),
        (500, {"message": "oops"}, Transient),
        (429, {"message": "pay", "code": "insufficient_quota"}, Denied),
        (401, {"message": "bad key"}, Denied),
        (404, {"message": "no model"}, Denied),
        (400, {"message": "bad"}, ModelError),
        (400, {"message": "This model's maximum context length is 8192 tokens."}, Overflow),
        (400, {"message": "no", "type": "exceed_context_size_error", "n_ctx": 8192}, Overflow),
    ],
)
def test_each_status_is_sorted_after_one_attempt(canned, openai, status, error, kind):
    canned.answer({"error": error}, status, {"retry-after": "2"})
    raised = failure(openai)
    assert type(raised) is kind
    assert (getattr(raised, "window", 8192), getattr(raised, "wait", 2)) == (8192, 2)
    assert len(canned.requests) == 1


def test_a_reply_that_ends_in_an_error_is_no_answer(runtime, canned, openai):
    canned.script(
        openai_stream({"content": "Bl"}, finish="error"), openai_stream({"content": "Blue."})
    )
    assert runtime.run(Agent(model=openai), "Go.").answer == "Blue."


@pytest.mark.parametrize("then", ["break", None])
def test_a_stream_that_ends_early_is_transient(canned, openai, then):
    canned.answer(openai_stream({"content": "half"}, finish=None), then=then)
    raised = failure(openai)
    assert (type(raised), raised.billed) == (Transient, True)


def test_an_empty_stream_is_transient(openai):
    assert type(failure(openai)) is Transient


def test_ollama(canned):
    message = {"role": "assistant", "content": ""}
    message["tool_calls"] = [{"function": {"name": "read", "arguments": {"path": p}}} for p in "xy"]
    counts = {"prompt_eval_count": 30, "eval_count": 5}
    canned.answer({"message": message, "done": True, "done_reason": "stop", **counts})
    model = Model("ollama:qwen3:8b", base_url=canned.url)
    reply = ask(model, replace(HELLO, tools=[READ]))
    assert [block["input"] for block in reply.content] == [{"path": "x"}, {"path": "y"}]
    assert (reply.stop, reply.usage) == ("tool_use", Usage(input=30, output=5))
    assert canned.requests[0][2]["options"] == {"num_ctx": 32_768, "num_predict": 100}
    assert describe(model) == ("ollama:qwen3:8b", 32_768)


def test_missing_usage_is_estimated_and_invalid_calls_are_kept():
    said = AIMessage("hi", invalid_tool_calls=[{"name": "read", "args": "{oops", "id": None}])
    request = replace(HELLO, messages=[{"role": "user", "content": "字" * 1000}])
    reply = ask(Plain(outcome=said), request)
    assert reply.content[1]["input"] == {"_unparsed": "{oops"}
    assert 1000 <= reply.usage.input < 1100 and reply.usage.output > 0


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (ContextOverflowError("no"), Overflow),
        (ModelAuthenticationError("no"), Denied),
        (ModelAPIError("no"), Transient),
        (ConnectionResetError(), Transient),
        (KeyError("no"), ModelError),
    ],
)
def test_errors_of_any_chat_model(error, kind):
    assert type(failure(Plain(outcome=error))) is kind


def test_a_model_that_cannot_call_tools_stops_the_run():
    assert type(failure(Plain(), replace(HELLO, tools=[READ]))) is Denied


def test_an_outer_graph_does_not_hear_the_call():
    heard = []

    class Listener(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **more):
            heard.append(messages[0][0].text)

    async def node(_):
        await Plain().ainvoke("the graph's own call")
        await LangChainProvider(Model(Plain())).reply(HELLO, lambda text: None)

    asyncio.run(RunnableLambda(node).ainvoke(None, {"callbacks": [Listener()]}))
    assert heard == ["the graph's own call"]


def test_describe(openai):
    assert describe(openai) == ("openai:gpt-4o", 128_000)
    assert describe(Plain()) == ("plain:Plain", None)


@pytest.mark.parametrize(
    ("provider", "advice"),
    [
        ("opnai", "one of: anthropic, .*openai"),
        ("openai", "Set OPENAI_API_KEY"),
        ("groq", "pip install langchain-groq"),
        ("ollama", "`ollama` extra: pip install 'langchain-ollama"),
    ],
)
def test_a_provider_that_cannot_be_used_says_what_to_do(monkeypatch, provider, advice):
    monkeypatch.setitem(sys.modules, "langchain_groq", None)
    monkeypatch.setitem(sys.modules, "langchain_ollama", None)
    with pytest.raises(UsageError, match=advice):
        connect(Model(f"{provider}:m"))
