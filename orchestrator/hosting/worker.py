"""Takes runs from the store, beside any number of other workers."""

import asyncio
from collections.abc import Mapping

from jitney.agents.agent import DEFAULT_NAME
from jitney.errors import StoreError
from jitney.log import log, log_traceback
from jitney.memory_store.run.record import RunState
from jitney.orchestrator.hosting.driver import drive
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import INTERRUPT_SECONDS, Signals
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.hosting.watch import POLL_SECONDS
from jitney.orchestrator.options import Target

SUSPECT_CRASHES = 2
"""A run that has seen this many workers die is worked on alone, so that it takes no other along."""


class Worker:
    def __init__(
        self,
        resources: Resources,
        targets: Mapping[str, Target],
        concurrency: int,
        signals: Signals,
    ) -> None:
        self._resources, self._targets = resources, targets
        self._concurrency, self._signals = concurrency, signals
        self._last_tenant: str | None = None
        self._running: dict[asyncio.Task[None], RunState] = {}

    async def work(self, until_idle: bool) -> None:
        log.info("worker started", serves=", ".join([DEFAULT_NAME, *self._targets]))
        try:
            while self._running or not self._signals.stop:
                try:
                    await self._take_runs()
                except StoreError as error:
                    if until_idle:
                        raise
                    log.warning("store failed", cause=str(error))
                if self._running:
                    await asyncio.wait(
                        self._running, timeout=POLL_SECONDS, return_when="FIRST_COMPLETED"
                    )
                elif until_idle:
                    return
                else:
                    await asyncio.sleep(POLL_SECONDS)
                self._running = {
                    task: run for task, run in self._running.items() if not task.done()
                }
        finally:
            self._signals.stop_within(INTERRUPT_SECONDS)
            if self._running:
                await asyncio.wait(self._running)

    async def _take_runs(self) -> None:
        """First the runs that have begun. Then new ones, from each tenant in its turn."""
        store = self._resources.store
        if self._is_full():
            return
        names, limit = [DEFAULT_NAME, *self._targets], 4 * self._concurrency
        unowned = await store.off_loop(store.unowned, names, limit)
        begun = [run for run in unowned if run.status != "queued" or run.wake_at]
        for run in begun:
            if not self._has_room_for(run):
                return
            self._take(run)
        passed_over: set[str | None] = set()
        while len(unowned) > len(begun) and not self._is_full():
            queued = await store.off_loop(store.next_in_turn, names, self._last_tenant, limit)
            if not queued or queued[0].tenant in passed_over or not self._has_room_for(queued[0]):
                return
            self._last_tenant = queued[0].tenant
            held = await store.off_loop(store.leases.held_among, [run.id for run in queued])
            if not any(self._take(run) for run in queued if run.id not in held):
                passed_over.add(self._last_tenant)

    def _take(self, run: RunState) -> bool:
        is_ours = any(run.id == ours.id for ours in self._running.values())
        if is_ours or not (target := target_of(run, self._targets)):
            return False
        self._running[asyncio.create_task(self._drive(run.id, target))] = run
        return True

    def _has_room_for(self, run: RunState) -> bool:
        return not (self._is_full() or (self._running and run.crashes_if_taken >= SUSPECT_CRASHES))

    def _is_full(self) -> bool:
        has_suspect = any(run.crashes_if_taken >= SUSPECT_CRASHES for run in self._running.values())
        return bool(self._signals.stop) or has_suspect or len(self._running) >= self._concurrency

    async def _drive(self, id: str, target: Target) -> None:
        store = self._resources.store
        try:
            if await drive(self._resources, id, target, signals=self._signals, gives_up=True):
                run = await store.off_loop(store.find, id)
                log.info("run left", run=id, status=run and run.status, reason=run and run.reason)
        except Exception as error:
            log_traceback()
            log.warning("run stopped", run=id, cause=str(error))
            await asyncio.sleep(1)  # a store that fails should not be asked again at once
