"""A loopback Messages API whose answers a test writes by hand."""

import json
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLAUDE = "anthropic:claude-sonnet-5-6"
PROMPT_TOKENS = 2_000


class MessagesApi(ThreadingHTTPServer):
    """`answer(body)` gives a status, a content type and bytes; or None, to hang up."""

    daemon_threads = True

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer, self.bodies, self.headers = answer, [], []


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.headers.append(self.headers)
        if answer := self.server.answer(body):
            status, kind, data = answer
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)


def use(tool, **arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": arguments}


def says(*content, stop=None, prompt=PROMPT_TOKENS, output=10, **ending):
    """A streamed reply of these texts and blocks."""
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    stop = stop or ("tool_use" if any(b["type"] == "tool_use" for b in blocks) else "end_turn")
    delta = {"stop_reason": stop, **ending}
    return stream(
        {"type": "message_start", "message": {"usage": {"input_tokens": prompt}}},
        *(
            {"type": "content_block_start", "index": n, "content_block": block}
            for n, block in enumerate(blocks)
        ),
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    )


def stream(*events):
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return 200, "text/event-stream", text.encode()


def refuses(status, kind, message="no", **more):
    body = {"type": "error", "error": {"type": kind, "message": message, **more}}
    return status, "application/json", json.dumps(body).encode()
