"""One thread that watches all the runs of a process, with one query, and renews their leases."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from jitney.errors import StoreError
from jitney.memory_store.run.leases import LEASE_SECONDS, Lease
from jitney.memory_store.run.summary import RunSummary
from jitney.memory_store.store import Store

POLL_SECONDS = 0.2


@dataclass(eq=False)
class Watch:
    """The state of a run as the watcher last saw it."""

    run: str
    loop: asyncio.AbstractEventLoop
    lease: Lease | None = None
    """From the moment that it is set, it is renewed."""
    on_look: Callable[[], None] = lambda: None
    """Called on the loop after each look, even one that failed."""
    status: RunSummary | None = None
    """None until the first look, and for a run that has been deleted."""
    decided: Set[str] = frozenset()
    """The approvals, questions and signals that have been answered, if its lease is held."""
    news_heard: int = 0
    is_lost: bool = False
    """The lease has passed to another process."""
    error: StoreError | None = None
    """Of the last look."""
    began: float = field(default_factory=time.monotonic)

    async def next_look(self) -> None:
        looked = asyncio.Event()
        self.on_look = looked.set
        await looked.wait()


class Watcher:
    """The watcher of a process's runs, which renews their leases and looks for news.

    It uses a thread, so that a tool which blocks the event loop costs no run its lease.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_process: dict[int, _WatchThread] = {}

    @contextmanager
    def watching(self, run: str, lease: Lease | None = None) -> Iterator[Watch]:
        watch = Watch(run, asyncio.get_running_loop(), lease)
        process = os.getpid()
        thread = self._by_process.setdefault(process, _WatchThread(self._store))
        thread.add(watch)
        try:
            yield watch
        finally:
            thread.remove(watch)


class _WatchThread:
    """The watcher's thread in one process. It runs while there is something to watch."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._watches: set[Watch] = set()
        self._is_running = False

    def add(self, watch: Watch) -> None:
        with self._lock:
            if not self._is_running:
                threading.Thread(target=self._run, name="jitney-watch", daemon=True).start()
                self._is_running = True
            self._watches.add(watch)

    def remove(self, watch: Watch) -> None:
        with self._lock:
            self._watches.remove(watch)

    def _run(self) -> None:
        renewed = time.monotonic()
        while watches := self._after_a_pause():
            failure = None
            try:
                if time.monotonic() > renewed + LEASE_SECONDS / 4:
                    self._renew(watches)
                    renewed = time.monotonic()
                self._look(watches)
            except Exception as error:  # if this thread ended, every lease would
                failure = error if isinstance(error, StoreError) else StoreError(repr(error))
            for watch in watches:
                watch.error = failure
                with suppress(RuntimeError):  # its loop has closed since
                    watch.loop.call_soon_threadsafe(self._tell, watch)

    def _after_a_pause(self) -> list[Watch]:
        time.sleep(POLL_SECONDS)
        with self._lock:
            self._is_running = bool(self._watches)
            return list(self._watches)

    def _renew(self, watches: list[Watch]) -> None:
        leases = {watch: watch.lease for watch in watches if watch.lease}
        lost = self._store.leases.renew(list(leases.values())) if leases else set()
        for watch, lease in leases.items():
            watch.is_lost |= lease in lost

    def _look(self, watches: list[Watch]) -> None:
        statuses = self._store.summaries(list({watch.run for watch in watches}))
        for watch in watches:
            status = statuses.get(watch.run)
            if watch.lease and status and status.news not in (0, watch.news_heard):
                watch.decided = self._store.record(watch.run).inbox.answered()
                watch.news_heard = status.news
            watch.status = status

    def _tell(self, watch: Watch) -> None:
        if watch in self._watches:
            watch.on_look()
