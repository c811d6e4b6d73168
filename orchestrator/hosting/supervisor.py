"""Passing on to an owner's work what the watcher sees: decisions, and causes to stop."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt
from jitney.memory_store.run.state import CANCELLED, RunState
from jitney.memory_store.run.summary import OwnerRequest, RunSummary
from jitney.memory_store.run.transitions import PARENT_STOPPED
from jitney.orchestrator.hosting.signals import Signals, Stop
from jitney.orchestrator.hosting.watch import Watch

CANCEL_SECONDS = 0.5


class Supervisor:
    """The guard of one owner's work on a run, which stops it at a cancel or a deadline.

    `run` is as it stood when the owner took it.
    """

    def __init__(self, watch: Watch, run: RunState, signals: Signals | None) -> None:
        self._watch = watch
        self._signals = signals
        self._stop = _cause_to_stop(run)

    @asynccontextmanager
    async def supervising(self, execution: Execution | None = None) -> AsyncIterator[None]:
        """Halt the execution when there is cause. Raises Halt if the block had to be cut short."""
        cut_by: list[Halt] = []

        def look() -> None:
            stop = self._look(execution)
            if stop and time.time() >= stop.by and not cut_by:
                cut_by.append(stop.halt)
                timeout.reschedule(0)

        try:
            async with asyncio.timeout(None) as timeout:
                self._look(execution)
                self._watch.on_look = look
                yield
        except TimeoutError:
            if not cut_by:
                raise
            raise cut_by[0] from None
        finally:
            self._watch.on_look = lambda: None

    def _look(self, execution: Execution | None) -> Stop | None:
        watch = self._watch
        if watch.is_lost:
            self._stop = Stop(Halt("Another process has taken it over."), 0)
        if watch.status:
            self._stop = _sooner(self._stop, _cause_to_stop(watch.status))
        stop = _sooner(self._stop, self._signals.stop if self._signals else None)
        if execution:
            execution.waiter.hear(watch.decided)
            if stop:
                execution.halt(stop.halt)
        return stop


def _cause_to_stop(run: RunSummary) -> Stop | None:
    now = time.time()
    if run.cancelling and run.cancelling != OwnerRequest.STOP:
        return Stop(Halt(CANCELLED, "cancelled"), now + CANCEL_SECONDS)
    if run.deadline and now > run.deadline:
        return Stop(Halt("Its deadline has passed. Give a later one to go on."), now)
    if run.cancelling:
        return Stop(Halt(PARENT_STOPPED), math.inf)
    return None


def _sooner(*stops: Stop | None) -> Stop | None:
    return min(filter(None, stops), key=lambda stop: stop.by, default=None)
