"""A loopback server that stands in for LangSmith, and keeps the runs that it is sent."""

import json
from collections import defaultdict
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import langsmith


class Ingest(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.received += body
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        for part in message_from_bytes(head + body).get_payload():
            _, id, *field = part.get_param("name", header="Content-Disposition").split(".")
            value = json.loads(part.get_payload(decode=True))
            self.server.by_id[id] |= {field[0]: value} if field else value
        self.do_GET()

    def log_message(self, *_): ...


class LangSmith(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Ingest)
        self.received = b""
        self.by_id = defaultdict(dict)

    def runs(self, **fields):
        self.client.flush()
        runs = sorted(self.by_id.values(), key=lambda run: run["dotted_order"])
        return [run for run in runs if fields.items() <= run.items()]

    def tree(self):
        runs = self.runs()
        assert all(run["end_time"] for run in runs)
        return ["  " * run["dotted_order"].count(".") + run["name"] for run in runs]

    def tracing(self):
        return langsmith.tracing_context(enabled=True, client=self.client)
