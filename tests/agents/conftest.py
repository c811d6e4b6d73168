import json
import os
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

OTHERS = ("AZURE_", "DEEPSEEK_", "GEMINI_", "GOOGLE_", "GROQ_", "MISTRAL_", "XAI_")


@pytest.fixture(autouse=True)
def no_inherited_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "OLLAMA_", "AWS_", "LANGSMITH_", *OTHERS)):
            monkeypatch.delenv(name)


class Canned(ThreadingHTTPServer):
    """A loopback server that gives every request the answer it was last told to."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.plans = []
        self.released = threading.Event()
        self.answer("")

    def answer(self, body, status=200, headers=None, then=None):
        """`then` is "break" or "stall": what happens in place of the body's end."""
        kind = "text/event-stream" if status == 200 else "text/plain"
        if isinstance(body, dict):
            body = json.dumps(body)
            kind = "application/json"
        body = body.encode() if isinstance(body, str) else body
        self.plan = body, status, {"content-type": kind, **(headers or {})}, then

    def script(self, *answers):
        """Give these in turn, and then the last one again. Each is a body, or one and a status."""
        for answer in answers:
            self.answer(*answer if isinstance(answer, tuple) else [answer])
            self.plans.append(self.plan)

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers, self.body))
        body, status, headers, then = (self.server.plans or [self.server.plan]).pop(0)
        if status:
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in {**headers, "content-length": len(body) + bool(then)}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)
        if then == "stall":
            self.server.released.wait(30)
        self.close_connection = bool(then)


@pytest.fixture
def canned():
    with Canned() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()
