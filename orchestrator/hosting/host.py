"""Where a runtime's runs are worked on."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Self

from jitney.errors import StoreError, UsageError
from jitney.graphs.reuse.previous_run import check_reusable
from jitney.memory_store.run.record import ACTIVE
from jitney.orchestrator.hosting.driver import drive_or_follow
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.watch import Watch
from jitney.orchestrator.hosting.worker import Worker
from jitney.orchestrator.options import INLINE, NewRun, Target, check_same


class Host:
    """This process, or any worker that polls the same store. Its sync methods block."""

    concurrency = 4
    """Of a worker that names none."""

    def __init__(self, resources: Resources) -> None:
        self.resources, self.store = resources, resources.store
        self.signals: Signals | None = None
        """Set by a program that lets a signal stop the run that it waits for."""

    async def run(self, target: Target, new: NewRun) -> None:
        """Start the run or resume it, and see it as far as it goes."""
        if known := await self.store.off_loop(self.store.find, new.id):
            check_same(new, known)
            if known.status == "done":
                return
            new = new._replace(spec=replace(new.spec, hooks=known.spec.hooks))
        await self._start(target, new, known.max_tokens if known else None)

    def submit(self, new: NewRun, *, resume: bool = False) -> None:
        if new.name == INLINE:
            raise UsageError(
                "Code is never stored, so a worker must find this agent by name. Give it one, "
                "as in Agent('reviewer', ...), in a module that the worker serves."
            )
        self.queue(new, resume=resume)
        self.dispatch(new.id)

    def queue(self, new: NewRun, *, resume: bool) -> None:
        store = self.store
        hooks = list(dict.fromkeys([*new.spec.hooks, *self.resources.hook_names]))
        new = new._replace(spec=replace(new.spec, hooks=hooks))
        new = self._with_reuse(new)
        if not store.create(
            new.id, new.name, new.spec, new.caps | {"tenant": new.tenant}, new.notes, new.uploads
        ):
            check_same(new, store.get(new.id))
            if resume:
                store.record(new.id).resume({**new.caps, "name": new.name}, new.spec)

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
        """Wait for whoever works on the run. Leaving does not stop them."""
        is_active = (await self.store.off_loop(self.store.get, id)).status in ACTIVE
        with self.resources.watcher.watching(id) as watch:
            while is_active and not (self.signals and self.signals.stop):
                await watch.next_look()
                await self._on_look(watch)
                is_active = bool(watch.error or (watch.status and watch.status.status in ACTIVE))

    async def work(
        self, targets: Mapping[str, Target], concurrency: int, until_idle: bool, signals: Signals
    ) -> None:
        await Worker(self.resources, targets, concurrency, signals).work(until_idle)

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _with_reuse(self, new: NewRun) -> NewRun:
        """A run that has begun keeps the run that it reuses, and can do without it."""
        if new.spec.reuse is None and not new.spec.reuses_latest:
            return new
        known = self.store.find(new.id)
        if not new.spec.reuses_latest:
            check_reusable(self.store, None if known else new.spec.reuse, new.tenant)
            return new
        latest = None if known else self.store.latest_at_rest(new.name, new.tenant)
        reuse = known.spec.reuse if known else latest.id if latest else None
        return new._replace(spec=replace(new.spec, reuse=reuse))

    async def _start(self, target: Target, new: NewRun, max_tokens: int | None) -> None:
        checked = await asyncio.to_thread(self.resources.check, target, new, max_tokens)
        await self.store.off_loop(self.queue, new, resume=True)
        equipment = None if new.uploads else checked  # they were checked before they were stored
        await drive_or_follow(self.resources, new.id, target, equipment, self.signals)

    async def _on_look(self, watch: Watch) -> None:
        """For a run that is being followed."""
        if watch.error:
            raise StoreError(str(watch.error))
