"""A loopback service with the batches of Anthropic and of OpenAI, which a test can make misbehave.

A request is billed when its batch ends. A cancel ends a batch at once, with half of it answered.
"""

import asyncio
import json
import random
import re
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from support import eventually

from jitney import Run
from jitney.graphs.model_calls.batches import collector
from jitney.orchestrator.hosting.driver import drive

INPUT, OUTPUT = 100, 10
MODELS = {"anthropic": "anthropic:claude-sonnet-5-6", "openai": "openai:gpt-5.6"}


class Call(NamedTuple):
    name: str
    arguments: dict


class Error(NamedTuple):
    status: int
    type: str
    message: str = "No."


EXPIRED = "expired"
CANCELLED = "canceled"
INVALID = Error(400, "invalid_request_error", "tools.0: the schema is not valid")
OVERLOADED = Error(529, "overloaded_error", "Overloaded")


def task_of(body):
    return re.findall(r"TASK (\w+)", json.dumps(body))[0]


@dataclass
class Batch:
    id: str
    requests: dict
    metadata: dict | None = None
    input: str = ""
    created: float = field(default_factory=time.time)
    results: list | None = None
    """Each an id and an outcome, once it has ended."""
    succeeded: int = 0
    failure: str = ""

    @property
    def tasks(self):
        return sorted(map(task_of, self.requests.values()))


class BatchServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.batches = {}
        self.files = {}
        self.billed = []
        """The body of each request that was answered."""
        self.deleted = []
        self.looks = 0
        self.listings = 0
        self.upload_errors = []
        self.answer = lambda body: f"Answer {task_of(body)}"
        """Gives a text, a Call, an Error or EXPIRED."""
        self.is_held = False
        self.minds_cancels = True
        self.before_create = lambda batch: None
        self.after_create = lambda batch: None
        """Either may give an Error to answer with."""
        self.edit_results = lambda results: results

    def handle_error(self, request, client_address):
        """Clients are killed in the middle of a request."""

    @property
    def sizes(self):
        return [len(batch.requests) for batch in self.batches.values()]

    @property
    def billed_tasks(self):
        return sorted(map(task_of, self.billed))

    def end(self, batch, answered=None):
        results = [
            (id, self.answer(body) if answered is None or n < answered else CANCELLED)
            for n, (id, body) in enumerate(batch.requests.items())
        ]
        billed = [batch.requests[id] for id, outcome in results if _is_reply(outcome)]
        self.billed += billed
        batch.succeeded = len(billed)
        random.Random(0).shuffle(results)
        batch.results = self.edit_results(results)


@contextmanager
def serving(monkeypatch):
    """A server that this process and its children are pointed at, and that is looked at often."""
    server = BatchServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy-key-for-tests")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key-for-tests")
    hurry(monkeypatch)
    yield server
    server.shutdown()
    server.server_close()


def hurry(monkeypatch):
    monkeypatch.setattr(collector, "LOOK_SECONDS", (0.02, 0.02))
    for doubt in ("DOUBT_SECONDS", "LISTING_SECONDS", "SENDING_SECONDS"):
        monkeypatch.setattr(collector, doubt, 0)
    monkeypatch.setattr(collector, "CALLS_A_SECOND", 10_000)


def _is_reply(outcome):
    return not isinstance(outcome, Error) and outcome not in (EXPIRED, CANCELLED)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    @property
    def wire(self):
        return _Anthropic if self.path.startswith("/v1/messages") else _OpenAI

    def do_POST(self):
        server = self.server
        raw = self.rfile.read(int(self.headers["content-length"] or 0))
        if self.path == "/v1/files":
            if server.upload_errors:
                error = server.upload_errors.pop()
                return self._send({"error": error._asdict()}, error.status)
            head = f"content-type: {self.headers['content-type']}\r\n\r\n".encode()
            [file] = [part for part in message_from_bytes(head + raw).walk() if part.get_filename()]
            id = f"file-{len(server.files)}"
            server.files[id] = file.get_payload(decode=True)
            return self._send({"id": id})
        if self.path.endswith("/cancel"):
            batch = server.batches[self.path.split("/")[-2]]
            if server.minds_cancels and batch.results is None:
                server.end(batch, len(batch.requests) // 2)
            return self._send(self.wire.describe(batch))
        batch = self.wire.batch(f"batch_{len(server.batches)}", json.loads(raw), server.files)
        if not (error := server.before_create(batch)):
            server.batches[batch.id] = batch
            error = server.after_create(batch)
        if error:
            return self._send({"error": error._asdict()}, error.status)
        return self._send(self.wire.describe(batch))

    def do_GET(self):
        server = self.server
        address = urlsplit(self.path)
        name, _, part = re.sub(r"/v1/(messages/)?(batches|files)/?", "", address.path).partition(
            "/"
        )
        if not name:
            return self._list(dict(parse_qsl(address.query)))
        if not (batch := server.batches.get(name.partition(".")[0])):
            return self._send({"error": {"type": "not_found_error", "message": "Unknown"}}, 404)
        if part:
            results = [r for r in batch.results if self.wire.is_in(name, r[1])]
            lines = [
                self.wire.result(id, outcome, batch.requests.get(id)) for id, outcome in results
            ]
            return self._send(
                "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
            )
        server.looks += 1
        self._go_on(batch)
        return self._send(self.wire.describe(batch))

    def do_DELETE(self):
        self.server.deleted.append(self.path.rpartition("/")[2])
        self._send({})

    def _go_on(self, batch):
        if batch.results is None and not (self.server.is_held or batch.failure):
            self.server.end(batch)

    def _list(self, query):
        """Two to a page."""
        self.server.listings += 1
        ids = list(self.server.batches)[::-1]
        if after := query.get("after_id", query.get("after")):
            ids = ids[ids.index(after) + 1 :]
        page = [self.server.batches[id] for id in ids[:2]]
        for batch in page:
            self._go_on(batch)
        data = [*map(self.wire.describe, page)]
        self._send({"data": data, "has_more": len(ids) > 2, "last_id": page and page[-1].id})

    def _send(self, body, status=200):
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


class _Anthropic:
    @staticmethod
    def batch(id, body, files):
        return Batch(id, {each["custom_id"]: each["params"] for each in body["requests"]})

    @staticmethod
    def describe(batch):
        has_ended = batch.results is not None
        others = {"errored" if has_ended else "processing": len(batch.requests) - batch.succeeded}
        return {
            "id": batch.id,
            "processing_status": "ended" if has_ended else "in_progress",
            "request_counts": {"succeeded": batch.succeeded, **others},
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
        }

    @staticmethod
    def is_in(file, outcome):
        return True

    @staticmethod
    def result(id, outcome, body):
        if isinstance(outcome, Error):
            error = {"type": outcome.type, "message": outcome.message}
            result = {"type": "errored", "error": {"type": "error", "error": error}}
        elif not _is_reply(outcome):
            result = {"type": outcome}
        else:
            block = {"type": "text", "text": outcome}
            if isinstance(outcome, Call):
                block = {"type": "tool_use", "id": "t", "name": outcome[0], "input": outcome[1]}
            usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "service_tier": "batch"}
            stop = "tool_use" if isinstance(outcome, Call) else "end_turn"
            message = {"content": [block], "stop_reason": stop, "usage": usage}
            result = {"type": "succeeded", "message": message}
        return {"custom_id": id, "result": result}


class _OpenAI:
    @staticmethod
    def batch(id, body, files):
        lines = [*map(json.loads, files[body["input_file_id"]].splitlines())]
        assert {(line["method"], line["url"]) for line in lines} == {("POST", body["endpoint"])}
        requests = {line["custom_id"]: line["body"] for line in lines}
        return Batch(id, requests, body["metadata"], body["input_file_id"])

    @staticmethod
    def describe(batch):
        described = {"id": batch.id, "created_at": int(batch.created), "metadata": batch.metadata}
        described |= {"input_file_id": batch.input, "status": "in_progress"}
        if batch.failure:
            errors = {"data": [{"code": batch.failure, "message": "It cannot be taken."}]}
            return described | {"status": "failed", "errors": errors}
        if batch.results is None:
            return described
        files = {"output_file_id": f"{batch.id}.out", "error_file_id": f"{batch.id}.err"}
        counts = {"total": len(batch.requests), "completed": batch.succeeded, "failed": 0}
        return described | files | {"status": "completed", "request_counts": counts}

    @staticmethod
    def is_in(file, outcome):
        return file.endswith(".out") == _is_reply(outcome)

    @staticmethod
    def result(id, outcome, body):
        response = error = None
        if isinstance(outcome, Error):
            said = {"error": {"type": outcome.type, "message": outcome.message}}
            response = {"status_code": outcome.status, "body": said}
        elif not _is_reply(outcome):
            error = {"code": "batch_expired" if outcome == EXPIRED else "batch_cancelled"}
        else:
            reply = _response if body and "input" in body else _completion
            response = {"status_code": 200, "body": reply(outcome) | {"service_tier": "default"}}
        return {"custom_id": id, "response": response, "error": error}


def _response(outcome):
    text = [{"type": "output_text", "text": outcome, "annotations": []}]
    item = {"type": "message", "id": "m", "role": "assistant", "content": text}
    if isinstance(outcome, Call):
        item = {"type": "function_call", "id": "f", "call_id": "c", "name": outcome.name}
        item["arguments"] = json.dumps(outcome.arguments)
    thought = {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "sealed"}
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    return {"id": "resp", "status": "completed", "output": [thought, item], "usage": usage}


def _completion(outcome):
    message = {"role": "assistant", "content": outcome}
    if isinstance(outcome, Call):
        function = {"name": outcome.name, "arguments": json.dumps(outcome.arguments)}
        calls = [{"id": "c", "type": "function", "function": function}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage}


def queued(runtime, target, *arguments, **options):
    """A run that this process works on only while it waits for it."""
    return Run(runtime._host, runtime.submit(target, *arguments, **options).id, target, drives=True)


def work_until(run, condition):
    """Take a run and leave it at its pause, as a worker does, until a condition holds."""

    def has_come():
        asyncio.run(drive(run._host.resources, run.id, run._target))
        return condition()

    eventually(has_come, 10)
