"""A loopback relay to a Messages API, which notes the usage that the service reports.

It shares no code with jitney's own reader of replies, so that the one can check the other.
"""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx2

_PER_CONNECTION = {"host", "connection", "content-length", "transfer-encoding"}
_NOT_RELAYED = _PER_CONNECTION | {"accept-encoding", "content-encoding"}


class Tokens(NamedTuple):
    input: int
    cache_read: int
    cache_write: int
    output: int

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


class Exchange(NamedTuple):
    request: bytes
    status: int
    """0 if the connection failed."""
    reply: str
    path: str

    @property
    def usages(self) -> list[Tokens]:
        """Of each reply that it holds: none, one, or those of a batch."""
        if self.status == 200 and self.path.endswith("/results"):
            results = [json.loads(line)["result"] for line in self.reply.split("\n") if line]
            return [_tokens([result]) for result in results if result["type"] == "succeeded"]
        return [self.usage] if self.usage else []

    @property
    def usage(self) -> Tokens | None:
        """None unless it is a live call whose reply came whole."""
        if self.status != 200 or "/batches" in self.path:
            return None
        if json.loads(self.request).get("stream"):
            lines = (line for line in self.reply.split("\n")[:-1] if line.startswith("data:"))
            parts = [json.loads(line.removeprefix("data:")) for line in lines]
            if not any(part["type"] == "message_stop" for part in parts):
                return None
        else:
            parts = [json.loads(self.reply)]
        return _tokens(parts)


def _tokens(parts: list[dict]) -> Tokens:
    counts = [part.get("message", part).get("usage") or {} for part in parts]
    latest = {name: n for count in counts for name, n in count.items() if n is not None}
    names = ("input", "cache_read_input", "cache_creation_input", "output")
    return Tokens(*(latest.get(f"{name}_tokens", 0) for name in names))


class Relay(ThreadingHTTPServer):
    def __init__(self, service: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = httpx2.Client(base_url=service, timeout=httpx2.Timeout(300, connect=10))
        self.exchanges: list[Exchange] = []
        self.admit: Callable[[bytes], bool] = lambda request: True
        """A request that it turns down is dropped, and the service never sees it."""

    def __enter__(self) -> "Relay":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()
        self.client.close()


class _Handler(BaseHTTPRequestHandler):
    """A reply ends when its connection closes, so it is noted before the client has all of it."""

    server: Relay

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"] or 0))
        if not self.server.admit(request):
            return
        headers = {k: v for k, v in self.headers.items() if k.lower() not in _NOT_RELAYED}
        try:
            with self.server.client.stream(
                self.command, self.path, content=request, headers=headers
            ) as response:
                outcome = response.status_code, self._pass_on(response)
        except httpx2.TransportError as error:
            outcome = 0, f"{type(error).__name__}: {error}"
        self.server.exchanges.append(Exchange(request, *outcome, self.path))

    do_GET = do_DELETE = do_POST

    def _pass_on(self, response: httpx2.Response) -> str:
        self.send_response_only(response.status_code)
        for name, value in response.headers.items():
            if name.lower() not in _NOT_RELAYED:
                self.send_header(name, value)
        self.end_headers()
        chunks = []
        for chunk in response.iter_bytes():
            chunks.append(chunk)
            with suppress(ConnectionError):  # the service bills a reply that nobody reads, too
                self.wfile.write(chunk)
        return b"".join(chunks).decode(errors="replace")
