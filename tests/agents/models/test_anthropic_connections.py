"""With a key or through the SDK, a connection that goes wrong counts the same."""

import asyncio
import gzip
import json
import socket
import ssl
import struct
import subprocess
from contextlib import asynccontextmanager

import pytest
from needs import program

from jitney import Model
from jitney.agents.models.protocol import ModelError, Request, Transient
from jitney.agents.models.providers import anthropic_key
from jitney.agents.models.providers.anthropic import AnthropicProvider

EVENTS = [
    {"type": "message_start", "message": {"content": [{"type": "text", "text": "日\u2028本"}]}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    {"type": "message_stop"},
]
STREAM = "".join(
    f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n" for event in EVENTS
).encode()
OK = b"HTTP/1.1 200 OK\r\nconnection: close\r\n"
RESET = object()
SILENCE = object()


@pytest.fixture(params=["key", "sdk"])
def either_client(request, monkeypatch):
    if request.param == "sdk":
        monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-team: tests")


@asynccontextmanager
async def serving(*answer, heads=None, tls=None):
    """A server that reads a request, and sends these pieces one at a time."""

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readuntil(b'"stream":true}')
        if heads is not None:
            heads.append(head.decode().lower())
        for piece in answer:
            if piece is RESET:
                at_once = struct.pack("ii", 1, 0)
                writer.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, at_once
                )
            elif piece is SILENCE:
                await reader.read()
            else:
                writer.write(piece)
                await asyncio.sleep(0.001)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls) as server:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def ask(url, said=None):
    """The reply's text, or the kind of its failure and whether that may have been billed."""
    provider = AnthropicProvider(Model("anthropic:m", base_url=url))
    try:
        request = Request([], [], [{"role": "user", "content": "Hello"}], 100)
        return (await provider.reply(request, len)).text
    except ModelError as error:
        if said is not None:
            said.append(str(error))
        return type(error), error.billed
    finally:
        await provider.aclose()


def outcome(*answer, said=None, **settings):
    async def main():
        async with serving(*answer, **settings) as url:
            return await ask(url, said)

    return asyncio.run(main())


@pytest.mark.parametrize(
    "answer",
    [
        [OK, b"\r\n", *(STREAM[n : n + 3] for n in range(0, len(STREAM), 3))],
        [OK, b"\r\n", STREAM.replace(b"\n", b"\r\n")],
        [OK, b"\r\n", *STREAM.replace(b"\n", b"\r\0\n").split(b"\0")],
        [OK, b"\r\n", STREAM.replace(b"\n", b"\r")],
        [OK, b"\r\n", STREAM.replace(b"data: ", b": alive\nid: 7\ndata:")],
        [OK, b"\r\n", STREAM.replace(b", ", b",\ndata: ")],
        [OK, b"\r\n", b": alive\n\nevent: ping\ndata: {}\n\n", STREAM, b"data: [DONE]\n\n"],
        [OK, b"content-encoding: gzip\r\n\r\n", gzip.compress(STREAM)],
        [OK, b"set-cookie: a=" + b"b" * 20_000 + b"\r\n\r\n", STREAM],
    ],
    ids=["pieces", "crlf", "cut crlf", "cr", "comments", "lines", "others", "gzip", "long header"],
)
def test_a_stream_is_read_however_a_gateway_lays_it_out(either_client, answer):
    assert outcome(*answer) == "日\u2028本"


@pytest.mark.parametrize(
    "answer",
    [[], [RESET], [b"No HTTP\r\n\r\n"], [OK, b"content-length: 999\r\n\r\nevent:"]],
    ids=["closed", "reset", "garbage", "cut short"],
)
def test_a_request_that_went_out_may_have_been_billed(either_client, answer):
    assert outcome(*answer) == (Transient, True)


@pytest.mark.parametrize("before", [b"", OK + b"\r\n"])
def test_silence_ends(monkeypatch, before):
    monkeypatch.setattr(anthropic_key, "SILENT_SECONDS", 0.2)
    assert outcome(before, SILENCE) == (Transient, True)


@pytest.mark.parametrize("status", [b"200 OK", b"502 Bad Gateway"])
def test_a_malformed_chunk_does_not_hang_the_call(monkeypatch, status):
    monkeypatch.setattr(anthropic_key, "SILENT_SECONDS", 0.3)
    head = b"HTTP/1.1 " + status + b"\r\ntransfer-encoding: chunked\r\n\r\n"
    pause = [b""] * 20
    assert outcome(head, b"1\r\n:\r\n", *pause, b"no size\r\n") == (Transient, True)


def test_a_name_that_is_never_resolved_costs_nothing(monkeypatch):
    monkeypatch.setattr(anthropic_key, "CONNECT_SECONDS", 0.1)
    monkeypatch.setattr(anthropic_key, "SILENT_SECONDS", 2)
    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", lambda *_, **__: asyncio.Future())
    assert asyncio.run(ask("http://localhost")) == (Transient, False)


def test_a_proxy_is_used(monkeypatch):
    async def main():
        async with serving(OK, b"\r\n", STREAM, heads=heads) as proxy, serving() as direct:
            monkeypatch.setenv("http_proxy", proxy)
            return direct, await ask(direct)

    heads = []
    direct, text = asyncio.run(main())
    assert text == "日\u2028本" and heads[0].startswith(f"post {direct}/v1/messages")


def test_a_redirect_to_another_server_is_followed_without_the_key(either_client):
    async def main():
        async with serving(OK, b"\r\n", STREAM, heads=heads) as other:
            moved = f"HTTP/1.1 307 Moved\r\nlocation: {other}/\r\ncontent-length: 0\r\n\r\n"
            async with serving(moved.encode(), heads=heads) as first:
                return await ask(first)

    heads = []
    assert asyncio.run(main()) == "日\u2028本"
    assert ["authorization" in head for head in heads] == [True, False]


def test_endless_redirects_cost_nothing():
    said = []
    moved = b"HTTP/1.1 307 Moved\r\nconnection: close\r\nlocation: /\r\ncontent-length: 0\r\n\r\n"
    assert outcome(moved, said=said) == (ModelError, False)
    assert "check the base URL" in said[0]


def test_an_address_without_a_scheme_is_told_so():
    said = []
    assert asyncio.run(ask("localhost:8080", said)) == (ModelError, False)
    assert "http://" in said[0]


def test_headers_that_break_off_are_not_shown(either_client):
    said = []
    assert outcome(OK, b"set-cookie: s=private\r\nx-a: b\r\n", said=said) == (Transient, True)
    assert "disconnected" in said[0] and "cookie" not in said[0].lower()


def test_a_certificate_must_be_trusted(either_client, tmp_path, monkeypatch):
    key, certificate = (tmp_path / name for name in ("key.pem", "certificate.pem"))
    flags = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=tests"
    flags += " -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *flags.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)

    assert outcome(OK, b"\r\n", STREAM, tls=tls) == (Transient, False)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert outcome(OK, b"\r\n", STREAM, tls=tls) == "日\u2028本"
