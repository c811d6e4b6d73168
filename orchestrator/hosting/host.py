"""Where a runtime's runs are worked on."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress

from jitney.errors import UsageError
from jitney.graphs.reuse.previous_run import check_reusable
from jitney.memory_store.run.record import ACTIVE
from jitney.orchestrator import control
from jitney.orchestrator.hosting.driver import drive_or_follow
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.watch import Signals
from jitney.orchestrator.hosting.worker import Worker
from jitney.orchestrator.options import INLINE, Order, Target, check_same

POLL_SECONDS = 0.05


class Host:
    """This process, or any worker that polls the same store."""

    concurrency = 4
    """Of a worker that names none."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.signals: Signals | None = None
        """Set by a program that lets a signal stop the run that it waits for."""

    async def run(self, target: Target, order: Order) -> None:
        """Start the run or resume it, and see it as far as it goes."""
        known = self.resources.store.find(order.id)
        if known:
            check_same(order, known.spec)
            if known.status == "done":
                return
        caps = {"max_tokens": known and known.max_tokens, **order.caps}
        equipment = self.resources.checked_equipment(target, order._replace(caps=caps))
        self.queue(order, resume=True)
        await drive_or_follow(self.resources, order.id, target, equipment, self.signals)

    def submit(self, order: Order, *, resume: bool = False) -> None:
        if order.name == INLINE:
            raise UsageError(
                "Code is never stored, so a worker must find this agent by name. Give it one, "
                "as in Agent('reviewer', ...), in a module that the worker serves."
            )
        self.queue(order, resume=resume)
        self.dispatch(order.id)

    def queue(self, order: Order, *, resume: bool) -> None:
        store = self.resources.store
        if order.spec["reuse"] is not None and not store.find(order.id):
            check_reusable(store, order.spec["reuse"])  # one that has begun can do without it
        if not store.create(*order):
            record = store.record(order.id)
            check_same(order, record.state().spec)
            if resume:
                control.resume(record, {**order.caps, "name": order.name}, order.spec)

    def dispatch(self, id: str) -> None:
        """Tell the workers that a run may be queued. These find out for themselves."""

    async def finish(self, id: str, target: Target | None, timeout: float | None = None) -> None:
        """Wait until the run is no longer active. With its `target`, do the work here."""
        if target and timeout is not None:
            # To cut a call short would waste it, so the run drains and returns to the queue.
            signals = Signals("queued")
            timer = asyncio.get_running_loop().call_later(timeout, signals.stop_within, math.inf)
            try:
                return await drive_or_follow(self.resources, id, target, signals=signals)
            finally:
                timer.cancel()
        if target:
            return await drive_or_follow(self.resources, id, target, signals=self.signals)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.follow(id), timeout)

    async def follow(self, id: str) -> None:
        """Wait for whoever works on the run."""
        record = self.resources.store.record(id)
        while record.state().status in ACTIVE and not (self.signals and self.signals.stop):
            await asyncio.sleep(POLL_SECONDS)

    async def work(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        await Worker(self.resources, targets, concurrency, signals).work(until_idle)

    def close(self) -> None:
        self.resources.searcher.close()
        self.resources.store.close()
