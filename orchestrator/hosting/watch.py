"""Watches, from a thread, for what must stop an owner's work, and keeps its lease alive."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from jitney.errors import StoreError
from jitney.graphs.execution import Halt
from jitney.memory_store.run.leases import LEASE_SECONDS, Leases
from jitney.memory_store.run.record import CANCELLED, Record

POLL_SECONDS = 0.2
DRAIN_SECONDS = 25.0
"""Just under the 30 s that most supervisors allow between SIGTERM and SIGKILL."""
INTERRUPT_SECONDS = 2.0
CANCEL_SECONDS = 0.5


@dataclass(frozen=True)
class Stop:
    halt: Halt
    by: float
    """Until this time, calls in flight may end and be recorded."""


class Signals:
    """Turns SIGTERM and Ctrl-C into a stop. A second signal stops at once."""

    def __init__(self, status: str) -> None:
        self.stop: Stop | None = None
        self._status = status

    @contextmanager
    def handled(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def stop_within(self, seconds: float) -> None:
        self.stop = Stop(Halt("It was interrupted.", self._status), time.time() + seconds)

    def _receive(self, number: int, _: object) -> None:
        grace = DRAIN_SECONDS if number == signal.SIGTERM else INTERRUPT_SECONDS
        self.stop_within(0 if self.stop else grace)


@contextmanager
def watching(
    record: Record, leases: Leases, signals: Signals | None, on_stop: Callable[[Stop], None]
) -> Iterator[None]:
    """`on_stop` is called on the event loop, again and again once there is cause to stop.

    It is a thread, so that a tool which blocks the loop does not cost the run its lease.
    """
    loop, done = asyncio.get_running_loop(), threading.Event()

    def watch() -> None:
        renewed, stop = time.monotonic(), None
        while not done.wait(POLL_SECONDS):
            with suppress(StoreError):  # the owner meets the same failure, and reports it
                stop = stop or cause_to_stop(record)
                if record.scope.lease and time.monotonic() > renewed + LEASE_SECONDS / 4:
                    if not leases.renew(record.scope.lease):
                        stop = Stop(Halt("Another process has taken it over."), 0)
                    renewed = time.monotonic()
            if found := stop or (signals and signals.stop):
                loop.call_soon_threadsafe(on_stop, found)

    thread = threading.Thread(target=watch, name=f"jitney-watch-{record.id}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def cause_to_stop(record: Record) -> Stop | None:
    row, now = record.scope.run_row("cancelling, deadline"), time.time()
    if row["cancelling"]:
        return Stop(Halt(CANCELLED, "cancelled"), now + CANCEL_SECONDS)
    if row["deadline"] and now > row["deadline"]:
        return Stop(Halt("Its deadline has passed. Give a later one to go on."), now)
    return None
