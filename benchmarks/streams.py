"""How late a chat window gets a model's text, and what open streams ask of the store.

    python benchmarks/streams.py [--streams 200] [--store URL]

A worker in another process streams a piece of text a second for each thread. Each piece is the
time at which the model gave it. The app is asked over HTTP, first for one thread and then for many.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import socket
import statistics
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

import httpx2
import uvicorn

from jitney import Agent, Runtime, ScriptedModel
from jitney.agents.models.protocol import Reply, Request

SECONDS = 10


class Ticking(ScriptedModel):
    """A model that tells the time until it is cancelled."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        on_text("")
        while True:
            await asyncio.sleep(random.uniform(0.5, 1.5))
            on_text(f"{time.time()} ")


clock = Agent("clock", model=Ticking([]))


def work(store: str, streams: int) -> None:
    Runtime(store).work(clock, concurrency=streams + 1)


class Delays(list[float]):
    """The seconds that pieces of text took to arrive."""

    def note(self, text: str) -> None:
        self.extend(time.time() - float(piece) for piece in text.split())

    def __str__(self) -> str:
        return f"median {statistics.median(self):.2f} s, worst {max(self):.2f} s"


async def watch(client: httpx2.AsyncClient, delays: Delays, began: asyncio.Event) -> None:
    message = {"id": "1", "role": "user", "content": "What time is it?"}
    given = {"threadId": uuid.uuid4().hex, "runId": "1", "messages": [message]}
    async with client.stream("POST", "/", json=given) as response:
        async for line in response.aiter_lines():
            if line.startswith("data: ") and (delta := json.loads(line[6:]).get("delta")):
                delays.note(delta)
                began.set()


async def follow(store: str, delays: Delays, stored: Delays) -> None:
    async with Runtime(store) as runtime:
        async for event in runtime.aevents():
            if event.kind == "text":
                delays.note(event.data["text"])
                stored.append(time.time() - event.time)


async def measure(
    runtime: Runtime, store: str, url: str, streams: int, queries: list[str]
) -> float:
    """Print the figures, and give the app's queries a second."""
    in_chat = Delays()
    in_feed = Delays()
    stored = Delays()
    begun = [asyncio.Event() for _ in range(streams)]
    limits = httpx2.Limits(max_connections=None)
    async with httpx2.AsyncClient(
        base_url=url, timeout=None, limits=limits, trust_env=False
    ) as client:
        tasks = [asyncio.create_task(watch(client, in_chat, began)) for began in begun]
        tasks.append(asyncio.create_task(follow(store, in_feed, stored)))
        for began in begun:
            await began.wait()
        await asyncio.sleep(2)
        for figures in (in_chat, in_feed, stored, queries):
            figures.clear()
        await asyncio.sleep(SECONDS)
        rate = len(queries) / SECONDS
        print(f"{streams} open: {rate:.0f} queries a second")
        print(f"  to a chat window: {in_chat}\n  to runtime.events: {in_feed}")
        print(f"  of that, since the worker stored it: {stored}")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for run in runtime.runs(status="running", limit=streams):
        run.cancel()
    return rate


async def serve(runtime: Runtime, store: str, streams: int) -> None:
    db: Any = runtime._host.store.db
    query = db.query
    queries: list[str] = []

    def counting(sql: str, *params: object) -> object:
        queries.append(sql)
        return query(sql, *params)

    db.query = counting
    app = runtime.as_app(clock, authorize=lambda request: {"user": "7"}, concurrency=0)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0), backlog=streams) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        one = await measure(runtime, store, url, 1, queries)
        many = await measure(runtime, store, url, streams, queries)
        print(f"{streams} streams make {many / one:.1f} times the queries of one")
        server.should_exit = True
        await serving


def main() -> None:
    parser = argparse.ArgumentParser(description="What open streams cost, and how late they are.")
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--store", metavar="URL", help="An empty database. By default, a folder.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Runtime(given.store or folder) as runtime:
        store = given.store or folder
        worker = multiprocessing.get_context("spawn").Process(
            target=work, args=(store, given.streams)
        )
        worker.start()
        try:
            asyncio.run(serve(runtime, store, given.streams))
        finally:
            worker.kill()


if __name__ == "__main__":
    main()
