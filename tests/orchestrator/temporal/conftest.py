import asyncio
import os
import threading
import time

import postgres_server
import pytest
import temporal_server
from support import own_cache
from temporalio.client import Client

from jitney import Runtime
from jitney.memory_store.store import Store


class Fleet:
    """A new store, a client of it, and workers on threads, each with a runtime of its own."""

    def __init__(self, address):
        self.url = postgres_server.shared().new_database()
        self.address = address
        self.client = Runtime(self.url, temporal=address)
        self.store = Store(self.url)
        self.flags = ["--store", self.url, "--temporal", address]
        self._stopping = threading.Event()
        self._threads = []

    def serve(self, *targets, workers=1, concurrency=8, **settings):
        async def work():
            async with Runtime(self.url, temporal=self.address, **settings) as runtime:
                task = asyncio.create_task(runtime.awork([*targets], concurrency=concurrency))
                while not (self._stopping.is_set() or task.done()):
                    await asyncio.sleep(0.02)
                task.cancel()
                await asyncio.wait([task])
                assert task.cancelled(), task.exception()

        for _ in range(workers):
            self._threads.append(threading.Thread(target=lambda: asyncio.run(work())))
            self._threads[-1].start()

    def histories(self, run):
        """Of each execution of the run's Temporal workflow."""

        async def fetch():
            client = await Client.connect(self.address)
            id = f"jitney-{self.store.identity()}/{run}"
            found = []
            execution = None
            while not found or execution:
                found.append(await client.get_workflow_handle(id, run_id=execution).fetch_history())
                started = found[-1].events[0].workflow_execution_started_event_attributes
                execution = started.continued_execution_run_id
            return found

        return asyncio.run(fetch())

    @staticmethod
    def until(condition, seconds=30):
        give_up = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < give_up, "it never came to pass"
            time.sleep(0.02)
        return found

    def close(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        self.client.close()
        self.store.close()


@pytest.fixture(autouse=True)
def own_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    own_cache(monkeypatch, tmp_path / "cache")


@pytest.fixture
def new_fleet():
    fleets = []

    def new(address=None):
        fleets.append(Fleet(address or temporal_server.shared().address))
        return fleets[-1]

    yield new
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def fleet(new_fleet):
    return new_fleet()
