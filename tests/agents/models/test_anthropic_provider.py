import asyncio
import json
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import anthropic
import httpx2
import pytest
import script
from messages_api import aws_frame
from server import Referee

from jitney import Model
from jitney.agents.models.protocol import (
    Denied,
    ModelError,
    Overflow,
    RateLimited,
    Reply,
    Request,
    StaleThinking,
    TooLarge,
    Transient,
    Usage,
)
from jitney.agents.models.providers import anthropic_key
from jitney.agents.models.providers.anthropic import AnthropicProvider

HELLO = Request([], [], [{"role": "user", "content": "hello"}], 100)
START = {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 7}}}


@pytest.fixture(autouse=True, params=["key", "sdk"])
def client_kind(request, monkeypatch):
    """Both clients must behave alike. Only the SDK knows of custom headers."""
    if request.param == "sdk":
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-team: tests")
    return request.param


def block(start, *deltas):
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}


def ending(stop):
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 2}}
    yield {"type": "message_stop"}


TEXT = list(block({"type": "text", "text": ""}, {"type": "text_delta", "text": "hi"}))
WHOLE = [START, *TEXT, *ending("end_turn")]
HI = Reply([{"type": "text", "text": "hi"}], "end_turn", Usage(input=7, output=2))


def sse(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def error(kind, message="no", **more):
    return {"type": "error", "error": {"type": kind, "message": message, **more}}


def ask(url=None, request=HELLO, on_text=lambda text: None, client=None):
    async def main():
        provider = AnthropicProvider(Model("anthropic:m", base_url=url, client=client))
        try:
            return await provider.reply(request, on_text)
        finally:
            await provider.aclose()

    return asyncio.run(main())


def failure(*args, **options):
    with pytest.raises(ModelError) as caught:
        ask(*args, **options)
    return caught.value


def test_a_reply_can_be_sent_back_and_is_read_from_the_cache():
    move = script.Move("lead", "1", "Let me look.", [("read", {"path": "日本.py"})])
    system = [{"type": "text", "text": "rule " * 999, "cache_control": {"type": "ephemeral"}}]
    request = replace(HELLO, system=system)
    shown = []
    with Referee(decide=lambda body: move) as referee:
        threading.Thread(target=referee.serve_forever, args=(0.005,), daemon=True).start()
        warm = ask(referee.url, replace(request, max_tokens=0))
        first = ask(referee.url, request, shown.append)
        result = {"type": "tool_result", "tool_use_id": first.content[2]["id"], "content": "\ud800"}
        turns = [{"role": "assistant", "content": first.content}]
        turns.append({"role": "user", "content": [result]})
        second = ask(referee.url, replace(request, messages=HELLO.messages + turns))
        referee.shutdown()
    assert not referee.rejections
    assert [block["type"] for block in first.content] == ["thinking", "text", "tool_use"]
    assert (first.stop, first.content[2]["input"]) == ("tool_use", {"path": "日本.py"})
    assert shown == ["", "Let me", " look."]
    assert warm.content == []
    assert warm.usage.cache_write == first.usage.cache_read == second.usage.cache_read > 1000
    assert second.usage.prompt == referee.calls[-1].context


def test_empty_parts_are_left_out_and_a_local_server_needs_no_key(canned):
    canned.answer(sse(WHOLE))
    assert ask(canned.url) == HI
    [(_, headers, body)] = canned.requests
    assert set(body) == {"model", "max_tokens", "messages", "stream"}
    assert headers["authorization"] == "Bearer none"


INVALID = "invalid_request_error"
SPENT = error("rate_limit_error", error_code="enforced_spend_limit_reached")


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (429, error("rate_limit_error"), RateLimited),
        (429, error("rate_limit_error", error_code="ramp_limit_exceeded"), RateLimited),
        (529, error("overloaded_error"), Transient),
        (500, error("api_error"), Transient),
        (502, "<html>\nBad gateway\n</html>", Transient),
        (408, error("timeout_error"), Transient),
        (409, error("conflict_error"), Transient),
        (400, error(INVALID, "messages.1: empty content"), ModelError),
        (400, error(INVALID, "block is bound to a different conversation"), StaleThinking),
        (413, "too large", TooLarge),
        (401, error("authentication_error"), Denied),
        (402, error("billing_error"), Denied),
        (403, error("permission_error"), Denied),
        (404, error("not_found_error", "model: m"), Denied),
        (429, SPENT, Denied),
        (400, error(INVALID, "Your credit balance is too low"), Denied),
    ],
)
def test_each_status_is_sorted_after_one_attempt(canned, status, body, kind):
    canned.answer(body, status)
    raised = failure(canned.url)
    assert type(raised) is kind
    assert not getattr(raised, "billed", False)
    assert str(status) in str(raised) and "\n" not in str(raised)
    assert len(canned.requests) == 1


@pytest.mark.parametrize(
    ("body", "window"),
    [
        (error(INVALID, "prompt is too long: 250000 tokens > 200000 maximum"), 200_000),
        (error(INVALID, "prompt is too long"), None),
        (error("exceed_context_size_error", n_prompt_tokens=9000, n_ctx=4096), 4096),
    ],
)
def test_an_overflow_gives_the_window(canned, body, window):
    canned.answer(body, 400)
    raised = failure(canned.url)
    assert (type(raised), raised.window) == (Overflow, window)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({}, None),
        ({"retry-after": "3"}, 3),
        ({"retry-after": "3", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "nan"}, None),
        ({"retry-after": formatdate(0)}, 0),
        ({"retry-after": formatdate(time.time() + 9000)}, pytest.approx(9000, abs=900)),
    ],
)
def test_the_wait_comes_from_the_headers(canned, headers, wait):
    canned.answer(error("rate_limit_error"), 429, headers)
    assert failure(canned.url).wait == wait


@pytest.mark.parametrize(
    ("status", "header", "kind"), [(400, "true", Transient), (500, "false", ModelError)]
)
def test_x_should_retry_overrides_the_status(canned, status, header, kind):
    canned.answer(error("api_error"), status, {"x-should-retry": header})
    assert type(failure(canned.url)) is kind


@pytest.mark.parametrize(
    ("body", "then", "billed"),
    [
        (sse([START, *TEXT, error("overloaded_error")]), None, True),
        (sse([START, *TEXT]), "break", True),
        (sse([START, *TEXT]), None, True),
        (sse(WHOLE[:-1]), None, True),
        (sse([START]) + "event: message_delta\ndata: {half\n\n", None, True),
        ("", None, False),
        ("<html>Sign in</html>", None, False),
    ],
)
def test_a_reply_counts_only_after_message_stop(canned, body, then, billed):
    canned.answer(body, then=then)
    raised = failure(canned.url)
    assert (type(raised), raised.billed) == (Transient, billed)


def test_an_error_event_is_sorted_by_its_type(canned):
    canned.answer(sse([START, error(INVALID)]))
    assert type(failure(canned.url)) is ModelError


def test_a_warm_up_that_gets_html_is_transient(canned):
    canned.answer("<html>Sign in</html>", headers={"content-type": "text/html"})
    assert type(failure(canned.url, replace(HELLO, max_tokens=0))) is Transient


@pytest.mark.parametrize("status", [None, 200], ids=["before the response", "inside the stream"])
def test_a_time_out_may_have_been_billed(canned, status):
    canned.answer(sse([START]), status, then="stall")
    timeout = anthropic.Timeout(10, read=0.1)
    client = anthropic.AsyncAnthropic(api_key="dummy", base_url=canned.url, timeout=timeout)
    raised = failure(client=client)
    assert (type(raised), raised.billed) == (Transient, True)


def test_a_refused_connection_was_not_billed():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        raised = failure(f"http://127.0.0.1:{unheard.getsockname()[1]}")
    assert (type(raised), raised.billed) == (Transient, False)


def test_a_message_holds_no_secret_and_no_escape_code(canned, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-1234")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", canned.url)
    echo = "bad key dummy-key-1234\n\x1b[2J at http://me:hunter2@proxy/"
    canned.answer(error("authentication_error", echo), 401)
    raised = failure(canned.url)
    assert str(raised).endswith("(401: bad key *** [2J at http://proxy/)")
    assert raised.__suppress_context__


@pytest.mark.parametrize(
    ("written", "parsed"),
    [("", {}), ('{"a": 1, "b": "x', {"_unparsed": '{"a": 1, "b": "x'}), ("7", {"_unparsed": "7"})],
)
def test_tool_input_that_is_not_whole(canned, written, parsed):
    start = {"type": "tool_use", "id": "abc", "name": "read"}
    call = block(start, {"type": "input_json_delta", "partial_json": written})
    canned.answer(sse([START, *call, *ending("max_tokens")]))
    reply = ask(canned.url)
    assert (reply.content, reply.stop) == ([{**start, "input": parsed}], "max_tokens")


def test_redacted_thinking_keeps_its_wire_form(canned):
    hidden = {"type": "redacted_thinking", "data": "abc"}
    canned.answer(sse([START, *block(hidden), *ending("end_turn")]))
    assert ask(canned.url).content == [hidden]


def test_a_fault_in_the_listener_is_not_the_models(canned):
    canned.answer(sse(WHOLE))
    with pytest.raises(ZeroDivisionError):
        ask(canned.url, on_text=lambda text: 1 / 0)


@pytest.fixture
def builds(client_kind, monkeypatch):
    """Records the clients that are built. Building waits until `allowed` is set."""
    builds = SimpleNamespace(clients=[], closed=[], allowed=threading.Event())
    home, name = (
        (anthropic, "AsyncAnthropic") if client_kind == "sdk" else (anthropic_key, "KeyClient")
    )
    build = getattr(home, name)

    class Held(build):
        def __init__(self, *arguments, **options):
            assert builds.allowed.wait(30), "the event loop was blocked"
            super().__init__(*arguments, **options)
            builds.clients.append(self)

        async def close(self):
            builds.closed.append(self)
            await super().close()

    monkeypatch.setattr(home, name, Held)
    return builds


@pytest.mark.parametrize("kept", [0, 2])
def test_racing_calls_build_one_client_off_the_loop_and_a_cancel_leaks_none(canned, builds, kept):
    async def main():
        provider = AnthropicProvider(Model("anthropic:m", base_url=canned.url))
        calls = [asyncio.create_task(provider.reply(HELLO, len)) for _ in range(1 + kept)]
        await asyncio.sleep(0)
        calls[0].cancel()
        await asyncio.wait(calls[:1])
        asyncio.get_running_loop().call_soon(builds.allowed.set)
        replies = [await call for call in calls[1:]]
        await provider.aclose()
        return replies

    canned.answer(sse(WHOLE))
    assert asyncio.run(main()) == [HI] * kept
    assert len(builds.clients) == 1 and builds.closed == builds.clients


def test_it_sends_the_headers_that_the_installed_sdk_does(canned):
    def last_sent():
        path, headers, _ = canned.requests[-1]
        own = (
            "x-stainless-",
            "x-team",
            "user-agent",
            "content-length",
            "connection",
            "idempotency-key",
        )
        return path, {k.lower(): v for k, v in headers.items() if not k.lower().startswith(own)}

    canned.answer(sse(WHOLE))
    sdk = anthropic.Anthropic(api_key="none", base_url=canned.url)
    list(sdk.messages.create(model="m", max_tokens=1, messages=HELLO.messages, stream=True))
    expected = last_sent()
    provider = AnthropicProvider(Model("anthropic:m", base_url=canned.url))
    asyncio.run(provider.reply(HELLO, len))
    assert last_sent() == expected


def test_a_plain_key_does_not_load_the_sdk(canned, client_kind):
    code = (
        "import asyncio, sys; from jitney import Model;"
        "from jitney.agents.models.protocol import Request;"
        "from jitney.agents.models.providers.anthropic import AnthropicProvider;"
        f"provider = AnthropicProvider(Model('anthropic:m', base_url={canned.url!r}));"
        f"print(asyncio.run(provider.reply({HELLO!r}, len)).stop, 'anthropic' in sys.modules)"
    )
    canned.answer(sse(WHOLE))
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert said.split() == ["end_turn", str(client_kind == "sdk")]


def test_a_client_that_could_not_be_built_is_tried_again(canned, monkeypatch):
    async def main():
        provider = AnthropicProvider(Model("anthropic:m", base_url=canned.url))
        with monkeypatch.context() as patch, pytest.raises(FileNotFoundError):
            patch.setenv("SSL_CERT_FILE", "no-such-file.pem")
            await provider.reply(HELLO, len)
        reply = await provider.reply(HELLO, len)
        await provider.aclose()
        return reply

    canned.answer(sse(WHOLE))
    assert asyncio.run(main()) == HI


def test_providers_that_start_together_load_certificates_once(canned, monkeypatch, tmp_path):
    async def main():
        return await asyncio.gather(*(asyncio.to_thread(ask, canned.url) for _ in range(4)))

    loads = []
    load = httpx2.create_ssl_context
    monkeypatch.setattr(httpx2, "create_ssl_context", lambda: loads.append(1) or load())
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))  # a new setting, so nothing is cached
    canned.answer(sse(WHOLE))
    assert (asyncio.run(main()), loads) == ([HI] * 4, [1])


@pytest.mark.parametrize("prefix", ["", "Async"])
@pytest.mark.parametrize(
    ("kind", "options", "path"),
    [
        ("Anthropic", {"api_key": "dummy"}, "/v1/messages"),
        (
            "AnthropicBedrock",
            {"api_key": "dummy", "aws_region": "r"},
            "/model/m/invoke-with-response-stream",
        ),
        (
            "AnthropicVertex",
            {"access_token": "dummy", "region": "r", "project_id": "p"},
            "/projects/p/locations/r/publishers/anthropic/models/m:streamRawPredict",
        ),
    ],
)
def test_a_ready_made_client(canned, prefix, kind, options, path):
    client = getattr(anthropic, prefix + kind)(base_url=canned.url, **options)
    canned.answer(error("overloaded_error"), 529, {"connection": "close"})
    assert type(failure(client=client)) is Transient
    canned.answer(b"".join(map(aws_frame, WHOLE)) if "Bedrock" in kind else sse(WHOLE))
    assert ask(client=client) == HI
    assert [request[0] for request in canned.requests] == [path, path]
    assert not client.is_closed()
