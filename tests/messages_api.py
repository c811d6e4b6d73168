"""A loopback Messages API whose answers a test writes by hand."""

import base64
import json
import struct
import uuid
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CLAUDE = "anthropic:claude-sonnet-5-6"
PROMPT_TOKENS = 2_000


class MessagesApi(ThreadingHTTPServer):
    """`answer(body)` gives a status, a content type and bytes; or None, to hang up."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = answer
        self.bodies = []
        self.headers = []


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


def says(*content, **options):
    """A streamed reply of these texts and blocks."""
    text = "".join(
        f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(*content, **options)
    )
    return 200, "text/event-stream", text.encode()


def aws_says(*content, **options):
    frames = b"".join(map(aws_frame, _events(*content, **options)))
    return 200, "application/vnd.amazon.eventstream", frames


def aws_frame(event):
    return aws_event("chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def aws_event(name, payload, kind="event"):
    fields = {f":{kind}-type": name, ":message-type": kind}
    head = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in fields.items()
    )
    body = json.dumps(payload).encode()
    frame = struct.pack(">II", len(head) + len(body) + 16, len(head))
    frame += struct.pack(">I", zlib.crc32(frame)) + head + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def _events(*content, stop=None, prompt=PROMPT_TOKENS, output=10, **ending):
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for b in content]
    stop = stop or ("tool_use" if any(b["type"] == "tool_use" for b in blocks) else "end_turn")
    delta = {"stop_reason": stop, **ending}
    return (
        {"type": "message_start", "message": {"usage": {"input_tokens": prompt}}},
        *(
            {"type": "content_block_start", "index": n, "content_block": block}
            for n, block in enumerate(blocks)
        ),
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": output}},
        {"type": "message_stop"},
    )


def refuses(status, kind, message="no", **more):
    body = {"type": "error", "error": {"type": kind, "message": message, **more}}
    return status, "application/json", json.dumps(body).encode()
