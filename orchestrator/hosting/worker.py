"""Takes runs from the store, beside any number of other workers."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from jitney.agents.agent import DEFAULT_NAME
from jitney.agents.redaction import without_secrets
from jitney.errors import StoreError, UsageError
from jitney.log import log, log_traceback
from jitney.memory_store.codec import Damaged
from jitney.memory_store.family import root_of
from jitney.memory_store.run.leases import LEASE_SECONDS
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.summary import RunSummary
from jitney.memory_store.store import Store
from jitney.orchestrator.hosting.driver import drive
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import INTERRUPT_SECONDS, Signals
from jitney.orchestrator.hosting.targets import target_of
from jitney.orchestrator.hosting.watch import POLL_SECONDS
from jitney.orchestrator.options import Target

SUSPECT_CRASHES = 2
"""A run that has seen this many workers die is kept apart from other such runs.

So a run that kills workers soon has more deaths than any run that it took along.
"""
RECONSIDER_SECONDS = 30.0
"""How long a run that this worker cannot serve is passed over, unless it has an event."""


class _LastDecline(NamedTuple):
    """The time when a worker last could not serve a run, and how the run then stood."""

    time: float
    cursor: int


class Worker:
    """One process's loop of looking for runs, and of driving up to `concurrency` of them."""

    def __init__(
        self,
        resources: Resources,
        targets: Mapping[str, Target],
        concurrency: int,
        signals: Signals,
        *,
        serves_unnamed: bool = True,
    ) -> None:
        self._resources = resources
        self._targets = targets
        self._names = [DEFAULT_NAME, *targets] if serves_unnamed else [*targets]
        self._concurrency = concurrency
        self._signals = signals
        self._last_tenant: str | None = None
        self._running: dict[asyncio.Task[None], RunSummary] = {}
        self._declined: dict[str, _LastDecline] = {}
        self._has_failed = False
        """The store failed when it was last asked for runs."""
        self._takeovers_from = 0.0

    async def work(self, until_idle: bool) -> None:
        log.info("worker started", serves=", ".join(self._names))
        store = self._resources.store
        is_open = False
        try:
            while self._running or not self._signals.stop:
                has_more = False
                try:
                    if not until_idle and not is_open:
                        await store.off_loop(store.open)
                        is_open = True
                    has_more = await self._take_runs()
                except StoreError as error:
                    if until_idle:
                        raise
                    self._has_failed = True
                    log.warning("store failed", cause=str(error))
                if self._running:
                    await asyncio.wait(
                        self._running, timeout=POLL_SECONDS, return_when="FIRST_COMPLETED"
                    )
                elif has_more:
                    continue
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

    async def _take_runs(self) -> bool:
        """Fill the free places. True if runs that it declined may have hidden others from it."""
        now = time.monotonic()
        self._declined = {
            id: last for id, last in self._declined.items() if now < last.time + RECONSIDER_SECONDS
        }
        known = len(self._declined)
        if not self._is_full():
            await self._take_in_order()
        return len(self._declined) > known

    async def _take_in_order(self) -> None:
        """First the runs that have begun. Then new ones, from each tenant in its turn."""
        store = self._resources.store
        names = self._names
        unowned = await self._unowned(names)
        begun = [run for run in unowned if run.status != "queued" or run.wake_at]
        for run in begun:
            await self._take(run)
        passed_over: set[str | None] = set()
        while len(unowned) > len(begun) and not self._is_full():
            queued = await store.off_loop(store.next_in_turn, names, self._last_tenant, self._limit)
            if not queued or queued[0].tenant in passed_over:
                return
            self._last_tenant = queued[0].tenant
            held = await store.off_loop(store.leases.held_among, [run.id for run in queued])
            for run in queued:
                if run.id not in held and await self._take(run):
                    break
            else:
                passed_over.add(self._last_tenant)

    async def _unowned(self, names: list[str]) -> list[RunSummary]:
        """While the store was away no lease could be renewed, so owners first get time for that."""
        store = self._resources.store
        asked = time.monotonic()
        runs = await store.off_loop(store.unowned, names, self._limit)
        now = time.monotonic()
        if self._has_failed or now - asked > LEASE_SECONDS / 2:
            self._takeovers_from = now + LEASE_SECONDS / 2
        self._has_failed = False
        return [run for run in runs if run.status != "running" or now >= self._takeovers_from]

    async def _take(self, run: RunSummary) -> bool:
        last = self._declined.get(run.id)
        if (last and last.cursor == run.cursor) or not self._has_room_for(run):
            return False
        if target := await asyncio.to_thread(self._target_of, run.id):
            self._running[asyncio.create_task(self._drive(run.id, target))] = run
            return True
        self._declined[run.id] = _LastDecline(time.monotonic(), run.cursor)
        return False

    def _target_of(self, id: str) -> Target | None:
        """What this worker would run. Nothing that one run holds may stop the worker. It blocks."""
        store = self._resources.store
        if not (run := store.find(id)):
            return None
        try:
            root = store.get(root_of(id)) if run.parent else run
            target = target_of(root, self._targets)
            return target and self._resources.accept(root, target)[1]
        except Damaged as error:
            log.warning("run stopped", run=id, cause=str(error))
            _stop(store, id, str(error))
        except StoreError:
            raise
        except Exception as error:
            log_traceback()
            self._say_why(run, without_secrets(str(error)))
        return None

    def _say_why(self, run: RunState, reason: str) -> None:
        """In the log and as the run's reason, once."""
        if run.for_listing().reason != reason:
            log.warning("run declined", run=run.id, cause=reason)
            with suppress(UsageError):  # it has been deleted since
                self._resources.store.record(run.id).status.explain(reason, run.status)

    @property
    def _limit(self) -> int:
        """How far into the queue it looks: past the runs that it cannot serve."""
        return 4 * self._concurrency + len(self._declined)

    def _has_room_for(self, run: RunSummary) -> bool:
        ours = self._running.values()
        if self._is_full() or any(run.id == other.id for other in ours):
            return False
        return not (_is_suspect(run) and any(map(_is_suspect, ours)))

    def _is_full(self) -> bool:
        return bool(self._signals.stop) or len(self._running) >= self._concurrency

    async def _drive(self, id: str, target: Target) -> None:
        store = self._resources.store
        try:
            resources = self._resources
            if await drive(
                resources, id, target, None, self._signals, gives_up=True, if_interrupted="queued"
            ):
                run = await store.off_loop(store.find, id)
                log.info("run left", run=id, status=run and run.status, reason=run and run.reason)
        except Exception as error:
            log_traceback()
            log.warning("run stopped", run=id, cause=str(error))
            await asyncio.sleep(1)  # a store that fails should not be asked again at once


def _is_suspect(run: RunSummary) -> bool:
    return run.crashes_if_taken >= SUSPECT_CRASHES


def _stop(store: Store, id: str, reason: str) -> None:
    """Take a run out of the queue, unless another process holds it."""
    if lease := store.leases.acquire(id):
        try:
            record = store.record(id, lease)
            if record.status.begin():
                record.status.settle("stopped", reason)
        finally:
            store.leases.release(lease)
