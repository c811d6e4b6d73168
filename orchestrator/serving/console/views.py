"""The data of the console's pages. However many pages ask, the store is read as for one."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cachetools import Cache, LRUCache, TTLCache, cached

from jitney.agents.agent import DEFAULT_NAME
from jitney.agents.blocks import Json
from jitney.memory_store.family import line_of
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.waits import open_approvals
from jitney.memory_store.store import Store
from jitney.orchestrator.report.contents import PageContents
from jitney.orchestrator.report.excerpts import FINDING, Share
from jitney.orchestrator.report.page import page_json
from jitney.orchestrator.report.requests import request_of
from jitney.orchestrator.showing import task_of

FRESH_SECONDS = 0.2
"""For so long all pages are given the same data."""
READING_SECONDS = 0.2
"""The most that a first look spends on a run's events. A page that is behind asks again at once."""
CATCHING_UP = 10
"""How many times as long a look reads if the last one was behind."""
PAGE_RUNS = 50
INBOX_REQUESTS = 200
WATCHED_RUNS = 50
GIST_CHARACTERS = 200
T = TypeVar("T")


class Snapshot(NamedTuple):
    """A run's overview as it is sent, and what it was made from."""

    body: str
    version: str
    source: object
    fresh_until: float


class WatchedRun:
    """A run that some page shows. Its methods block."""

    def __init__(self, store: Store, id: str) -> None:
        self._store = store
        self._id = id
        self._lock = threading.Lock()
        self._created = store.get(id).created
        self._contents = PageContents(store, id, is_whole=False)
        self._last = Snapshot("", "", None, 0)

    def snapshot(self) -> Snapshot:
        with self._lock:
            if time.monotonic() >= self._last.fresh_until:
                self._last = self._look()
            return self._last

    def details(self, agent: str) -> Json:
        with self._lock:
            return self._contents.details(agent)

    def _look(self) -> Snapshot:
        began = time.monotonic()
        store = self._store
        run = store.summary(self._id)
        if run.created != self._created:  # it was deleted, and another took its id
            self._created = run.created
            self._contents = PageContents(store, self._id, is_whole=False)
        source = (run, store.workers.served())
        if source == self._last.source and run.status != "running" and not run.children:
            return self._last._replace(fresh_until=began + FRESH_SECONDS)
        was_behind = self._last.body and self._last.source is None
        overview = self._contents.overview(READING_SECONDS * (CATCHING_UP if was_behind else 1))
        overview["files"] = [
            {"path": file["path"], "size": file["size"]}
            for file in store.record(self._id).outputs.listing()
        ]
        now = time.monotonic()
        if overview["isBehind"]:
            return Snapshot(page_json(overview), str(now), None, now)
        # A large run takes long to look at, and must leave time for its workers.
        rest = max(FRESH_SECONDS, now - began)
        return Snapshot(page_json(overview), str(now), source, now + rest)


class Views:
    """The lists and the runs of one store. Its methods block."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.runs = _shared(TTLCache(100, FRESH_SECONDS), self._runs)
        self.inbox = _shared(TTLCache(100, FRESH_SECONDS), self._inbox)
        self.run = _shared(LRUCache(WATCHED_RUNS), self._watch)

    def _watch(self, id: str) -> WatchedRun:
        return WatchedRun(self._store, id)

    def _runs(self, status: str | None, tenant: str | None, before: str | None) -> Json:
        store = self._store
        runs = store.runs(status, PAGE_RUNS + 1, tenant, before)
        held = store.leases.held_among([run.id for run in runs if run.status == "running"])
        served = store.workers.served()

        def row(run: RunState) -> Json:
            is_abandoned = run.status == "running" and run.id not in held
            needs_worker = is_abandoned or run.status == "queued"
            return {
                "id": run.id,
                "name": "" if run.name == DEFAULT_NAME else run.name,
                "task": task_of(run)[:GIST_CHARACTERS],
                "tenant": run.tenant,
                "status": run.status,
                "isAbandoned": is_abandoned,
                "lacksWorker": needs_worker and (run.root_name or run.name) not in served,
                "cost": run.cost,
                "maxCost": run.max_cost,
                "created": run.created,
            }

        shown = {run.id: run for run in runs[:PAGE_RUNS]}
        # A run's cost includes that of its descendants.
        cost = sum(run.cost for id, run in shown.items() if shown.keys() & line_of(id) == {id})
        return {"runs": [*map(row, shown.values())], "cost": cost, "hasMore": len(runs) > PAGE_RUNS}

    def _inbox(self, tenant: str | None) -> Json:
        store = self._store
        found = open_approvals(store.db, tenant, limit=INBOX_REQUESTS + 1)
        share = Share.among(len(found), FINDING)
        requests = [request_of(store, each.run_id, each, share) for each in found[:INBOX_REQUESTS]]
        return {"requests": requests, "hasMore": len(found) > INBOX_REQUESTS}


def _shared(cache: Cache[Any, Any], function: Callable[..., T]) -> Callable[..., T]:
    """Threads that ask at once wait for the first one's result."""
    return cached(cache, condition=threading.Condition())(function)
