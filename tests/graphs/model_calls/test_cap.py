"""What may have been billed counts against the cap, and what surely was not is refunded."""

import json
import os
import random
import signal
import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import script
import server
import wire
from support import Strict, journal, reply

from jitney import Agent, Model, Price, Runtime
from jitney.agents.models import retry

PRICES = {"cheap": (2, 10), "dear": (5, 25), "spare": (1, 4)}
FREE = {"429": 429, "500": 500, "529": 529, "bad_key": 401, "overload_in_stream": 200}
BILLED = ["hang_up", "gateway_timeout", "stream_cut", "error_mid_stream", "bad_mid_stream"]
REPLIES = ["reply", "refusal", "cut_off"]


class FaultyApi(ThreadingHTTPServer):
    """A Messages API that fails as `pick(run)` says, and bills all that a service could."""

    daemon_threads = True

    def __init__(self, pick):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pick = pick
        self.lock = threading.Lock()
        self.billed = Counter()
        self.seen = Counter()

    def handle_error(self, request, client_address):
        """Clients are killed on purpose."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        run, _, pid = self.headers["authorization"].split()[-1].partition("/")
        positions, signature = wire.lay_out(body, "")
        prompt = positions[-1].tokens
        output = body["max_tokens"]
        api = self.server
        with api.lock:
            fate = api.pick(run)
            api.seen.update([fate, body["model"]])
            if fate not in FREE:
                input_price, output_price = PRICES[body["model"]]
                api.billed[run] += (prompt * input_price + output * output_price) / 1e6
        message = server._message(body["model"], move(body, fate), signature, {})
        message["usage"] = {"input_tokens": prompt, "output_tokens": output}
        events = list(server._events(message))
        match fate:
            case "kill":
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            case "overload_in_stream":
                self.send(200, [error("overloaded_error")])
            case "error_mid_stream":
                self.send(200, [*events[:3], error("overloaded_error")])
            case "bad_mid_stream":
                self.send(200, [*events[:3], error("invalid_request_error")])
            case "stream_cut":
                self.send(200, events[:-2])
            case "gateway_timeout":
                self.send(504, [])
            case _ if fate != "hang_up":
                self.send(FREE.get(fate, 200), [] if fate in FREE else events)

    def send(self, status, events):
        self.send_response(status)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        self.wfile.write("".join(lines).encode())


def error(kind):
    return {"type": "error", "error": {"type": kind, "message": kind}}


def move(body, fate):
    """Nobody ever finishes, unless the task is to."""
    task = str(body["messages"][0])
    turn = len(body["messages"])
    calls = [("ls", {"pattern": str(turn)})] * ("Finish" not in task)
    if "The lead" in task:
        calls = [("delegate", {"tasks": [{"name": f"{n}{turn}", "brief": "Go"} for n in "abcd"]})]
    stop = {"refusal": "refusal", "cut_off": "max_tokens"}.get(fate)
    return script.Move("", "", "Text.", calls, stop)


def test_what_the_server_billed_never_passes_the_cap(start_api, spawn, tmp_path):
    dice = {f"seed{seed}": random.Random(seed) for seed in range(4)}
    caps = {run: round(each.uniform(0.8, 2), 3) for run, each in dice.items()}
    fates = [*FREE, *BILLED, *REPLIES, "kill"]
    api = start_api(FaultyApi(lambda run: dice[run].choice(fates + ["reply"] * 12)))
    app = spawn(Path(__file__).with_name("killed_app.py"), json.dumps(PRICES), json.dumps(caps))
    assert app.communicate() and app.returncode == 0

    assert api.seen.keys() >= {"kill", "refusal", *BILLED, *PRICES}
    for id, cap in caps.items():
        with Runtime(tmp_path / id) as runtime:
            run = runtime.get(id)
            assert api.billed[id] - 1e-9 <= run.cost + run.unconfirmed_cost <= cap
    assert max(api.billed[id] / cap for id, cap in caps.items()) > 0.8


@pytest.mark.parametrize("fate", [*FREE, *BILLED])
def test_a_failure_counts_only_if_it_may_have_been_billed(runtime, start_api, monkeypatch, fate):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)
    fates = [fate]
    start_api(FaultyApi(lambda run: fates.pop() if fates else "reply"))
    run = runtime.run(Agent(model=Model("anthropic:cheap", price=Price(0, 10))), "Finish")

    assert (fates, run.unconfirmed_cost) == ([], 0.16 if fate in BILLED else 0)


def test_a_small_cap_gets_a_shorter_reply_from_the_default_model(runtime, start_referee):
    asked = []
    start_referee(decide=lambda body: asked.append(body) or script.Move("", "", "Done."))
    run = runtime.run(Agent(), "Go", max_cost=0.10)

    assert run.answer == "Done." and 7_000 < asked[0]["max_tokens"] < 10_000
    assert journal(run, kind="reply")[0]["max_tokens"] == asked[0]["max_tokens"]


@pytest.mark.parametrize(("cap", "small", "large"), [("max_cost", 2, 99), ("max_tokens", 9e3, 1e6)])
def test_a_reply_that_the_cap_cut_off_stops_the_run_and_not_the_agent(runtime, cap, small, large):
    def play(request):
        return reply("Done.") if request.max_tokens == 16_000 else reply("Do", "max_tokens")

    model = Strict(play)
    run = runtime.run(
        Agent(model=Model(model, price=Price(0, 1_000))), "Go", **{"max_cost": 99, cap: small}
    )
    assert (run.status, len(model.requests)) == ("stopped", 1) and cap in run.reason

    assert run.resume(**{cap: large}).wait().answer == "Done."
