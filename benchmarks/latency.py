#!/usr/bin/env python3
"""Measure what a distant database costs: a held event loop, and round trips.

It starts its own PostgreSQL, behind a proxy that adds 5 ms to each round trip. Each trial prints
its figures as a line of JSON. The exit status is 1 if any misses its mark.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from jitney import Agent, Runtime, ScriptedModel

HERE = Path(__file__).parent
DELAY = 0.005
TICK = 0.001
RUNS = 20
FAN_OUT = 3
HELD_MARK = 0.25
TRIPS_MARK = 10
CLAUDE = "anthropic:claude-sonnet-5-6"
FRESH = multiprocessing.get_context("spawn")  # a fork would inherit warm imports
Figures = dict[str, Any]
Call = tuple[str, dict[str, Any]]

BRIEF = "Do one part."
LEAD_CALLS: list[Call] = [
    *(("note", {"n": n}) for n in range(3)),
    ("delegate", {"tasks": [{"name": f"part{n}", "brief": BRIEF} for n in range(FAN_OUT)]}),
]
PART_CALLS: list[Call] = [("note", {"n": 0})]


def note(n: int) -> str:
    """Write a number down."""
    return f"Noted {n}."


def script_of(calls: list[Call]) -> list[Any]:
    return [*(ScriptedModel.call(name, **arguments) for name, arguments in calls), "Done."]


def serve_proxy(pipe: Connection, postgres_port: int, trips: Any) -> None:
    """A round trip begins when a client sends, unless it was also the last to speak."""

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client_spoke_last = False

        async def relay(
            source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_client: bool
        ) -> None:
            nonlocal client_spoke_last
            with closing(sink), suppress(ConnectionError):
                while data := await source.read(1 << 16):
                    begins_trip = is_client and not client_spoke_last
                    client_spoke_last = is_client
                    if begins_trip:
                        trips.value += 1
                        await asyncio.sleep(DELAY)
                    sink.write(data)
                    await sink.drain()

        answers, requests = await asyncio.open_connection("127.0.0.1", postgres_port)
        await asyncio.gather(relay(reader, requests, True), relay(answers, writer, False))

    async def serve() -> None:
        server = await asyncio.start_server(connect, "127.0.0.1", 0)
        pipe.send(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    asyncio.run(serve())


def serve_referee(pipe: Connection) -> None:
    """Makes the same calls as the scripted model does."""
    from script import Move
    from server import Referee

    def decide(body: dict[str, Any]) -> Move:
        messages = body["messages"]
        calls = PART_CALLS if BRIEF in json.dumps(messages[0]) else LEAD_CALLS
        due = calls[sum(message["role"] == "assistant" for message in messages) :][:1]
        return Move("latency", "", "" if due else "Done.", due)

    referee = Referee(decide=decide)
    pipe.send(referee.server_port)
    referee.serve_forever()


@contextmanager
def serving(server: Callable[..., None], *arguments: Any) -> Iterator[int]:
    """Runs a server in a process of its own, and gives its port."""
    ours, theirs = FRESH.Pipe()
    process = FRESH.Process(target=server, args=(theirs, *arguments))
    process.start()
    theirs.close()  # so that a server that fails to start is an error, not a wait
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()


def watch_loop(url: str, model: str | None) -> Figures:
    """The longest gap between a ticker's turns, from making the runtime to closing it."""
    gaps = []

    async def tick() -> None:
        while True:
            began = time.monotonic()
            await asyncio.sleep(TICK)
            gaps.append(time.monotonic() - began - TICK)

    async def run_all() -> list[str]:
        ticker = asyncio.create_task(tick())
        await asyncio.sleep(0)
        scripts = {"lead": script_of(LEAD_CALLS), "*": script_of(PART_CALLS)}
        agent = Agent(model=model or ScriptedModel(scripts), tools=[note])
        async with Runtime(url) as runtime:
            runs = await asyncio.gather(*(runtime.arun(agent, "Go.") for _ in range(RUNS)))
        await asyncio.sleep(2 * TICK)  # for the ticker to note the last gap
        ticker.cancel()
        return [run.id for run in runs]

    began = time.monotonic()
    ids = asyncio.run(run_all())
    seconds = time.monotonic() - began
    with Runtime(url) as runtime:
        for run in map(runtime.get, ids):
            if run.answer != "Done." or [f.status for f in run.findings] != ["done"] * FAN_OUT:
                raise RuntimeError(f"Run {run.id} did not follow its script.")
    return {"runs": RUNS, "longest_hold_s": round(max(gaps), 3), "wall_s": round(seconds, 1)}


def _held(url: str, model: str | None) -> tuple[Figures, bool]:
    with ProcessPoolExecutor(1, FRESH) as process:
        figures = process.submit(watch_loop, url, model).result()
    return figures, figures["longest_hold_s"] < HELD_MARK


def loop_scripted(url: str, trips: Any) -> tuple[Figures, bool]:
    return _held(url, None)


def loop_anthropic(url: str, trips: Any) -> tuple[Figures, bool]:
    with serving(serve_referee) as port:
        os.environ["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{port}"
        os.environ["ANTHROPIC_API_KEY"] = "dummy-key-for-benchmarks"
        return _held(url, CLAUDE)


def round_trips(url: str, trips: Any) -> tuple[Figures, bool]:
    """Over every connection, so that heartbeats and polls count too."""

    def count(tool_turns: int) -> int:
        model = ScriptedModel(script_of([("note", {"n": n}) for n in range(tool_turns)]))
        before = trips.value
        run = runtime.run(Agent(model=model, tools=[note]), "Go.")
        made = trips.value - before
        if run.answer != "Done." or len(model.requests) != tool_turns + 1:
            raise RuntimeError(f"Run {run.id} did not follow its script.")
        return int(made)

    with Runtime(url) as runtime:
        count(1)  # the first run also makes the tables and opens the connections
        answer_only = count(0)
        short = count(10)
        long = count(50)
    a_turn = (long - short) / 40
    figures = {"a_turn": a_turn, "run_of_one_turn": answer_only}
    return figures | {"run_of_10": short, "run_of_50": long}, 0 < a_turn <= TRIPS_MARK


def main() -> bool:
    trials = {t.__name__: t for t in (loop_scripted, loop_anthropic, round_trips)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=trials, help="by default, all")
    names = parser.parse_args().only or trials
    for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
        del os.environ[name]
    sys.path += [str(HERE / "referee"), str(HERE.parent / "tests")]
    from postgres_server import PostgresServer

    trips = FRESH.RawValue("q", 0)
    are_met = []
    with PostgresServer() as postgres, serving(serve_proxy, postgres.port, trips) as port:
        for name in names:
            url = postgres.new_database().replace(f":{postgres.port}/", f":{port}/")
            figures, is_met = trials[name](url, trips)
            print(json.dumps({"trial": name, **figures, "met": is_met}), flush=True)
            are_met.append(is_met)
    return all(are_met)


if __name__ == "__main__":
    sys.exit(not main())
