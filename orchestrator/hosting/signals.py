"""Turning SIGTERM and Ctrl-C into a stop of the runs that this process works on."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from jitney.graphs.faults import Halt

DRAIN_SECONDS = 25.0
"""Just under the 30 s that most supervisors allow between SIGTERM and SIGKILL."""
INTERRUPT_SECONDS = 2.0


@dataclass(frozen=True)
class Stop:
    """A request that this process stop its work on runs."""

    halt: Halt
    by: float
    """Until this time, calls in flight may end and be recorded."""


class Signals:
    """A handler that turns SIGTERM and Ctrl-C into a stop. A second signal stops at once."""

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
