"""Working on one run, and on its children, for a caller who waits for it."""

import asyncio
import time
from contextlib import suppress

from jitney.agents.equipment import Equipment
from jitney.errors import LeaseLost, StoreError, UsageError
from jitney.log import log, log_traceback
from jitney.memory_store.db.database import Unavailable
from jitney.memory_store.run.state import ACTIVE
from jitney.memory_store.threads import to_completion
from jitney.orchestrator.hosting.driver import INTERRUPTED, drive
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.watch import POLL_SECONDS
from jitney.orchestrator.left_batches import Sweeper, cancel_batches
from jitney.orchestrator.options import Target


async def drive_or_follow(
    resources: Resources,
    id: str,
    target: Target,
    equipment: Equipment | None = None,
    signals: Signals | None = None,
) -> None:
    """Work on a queued run and its children, and sit through its sleeps.

    While another process holds it, wait; if that one dies, take over.
    """
    family = _FamilyWorker(resources, id, target, signals)
    try:
        await _drive_root(resources, id, target, equipment, signals, family)
        await family.finish()
    except BaseException:
        await to_completion(family.interrupt())
        raise


async def _drive_root(
    resources: Resources,
    id: str,
    target: Target,
    equipment: Equipment | None,
    signals: Signals | None,
    family: "_FamilyWorker",
) -> None:
    store = resources.store
    has_said = False
    was_cut_off = False
    sweeper = Sweeper(store)
    while not (signals and signals.stop):
        run = await store.off_loop(store.summary, id)
        if not (run.status in ACTIVE or run.is_due):
            if run.status == "cancelled":
                await cancel_batches(store, id)
            return
        if run.children:
            family.begin()
        if run.wake_at and not run.is_due:  # it may be cancelled or resumed before its time
            await family.next_change(min(POLL_SECONDS, run.wake_at - time.time()))
            continue
        if run.wake_at:  # it may wait for room that a batch of another run takes up
            await sweeper.sweep()
        try:
            was_taken = await drive(
                resources, id, target, equipment, signals, family.dispatch, gives_up=was_cut_off
            )
        except LeaseLost:
            was_taken = True
        except Unavailable as error:  # if the store stays away, the next look at the run raises
            log.warning("store failed", run=id, cause=str(error))
            was_taken = was_cut_off = True
            await asyncio.sleep(POLL_SECONDS)
        if was_taken:
            equipment = None  # it has been closed
            continue
        if not has_said:
            log.info("waiting for the process that holds the run", run=id)
        has_said = True
        await asyncio.sleep(POLL_SECONDS)


class _FamilyWorker:
    """A worker for the descendants of one run. It does nothing until there are some."""

    def __init__(
        self, resources: Resources, root: str, target: Target, signals: Signals | None
    ) -> None:
        self._resources = resources
        self._record = resources.store.record(root)
        self._target = target
        self._signals = signals
        self._taking: asyncio.Task[None] | None = None
        self._running: dict[str, asyncio.Task[None]] = {}
        self._may_take = asyncio.Event()
        self._has_changed = asyncio.Event()

    def begin(self) -> None:
        self._taking = self._taking or asyncio.create_task(self._keep_taking())

    async def dispatch(self, id: str) -> None:
        self.begin()
        self._may_take.set()

    async def next_change(self, seconds: float) -> None:
        """Wait until this process has left a child, for no longer than `seconds`."""
        if self._taking and self._taking.done():
            self._taking.result()
        await _wait_and_clear(self._has_changed, seconds)

    async def finish(self) -> None:
        """The root has come to rest, so its children have been asked to stop."""
        if self._taking:
            self._taking.cancel()
            await asyncio.wait([self._taking, *self._running.values()])

    async def interrupt(self) -> None:
        """Stop the whole family, as a run with no children stops when its caller is interrupted."""
        if not self._taking:
            return
        for task in self._running.values():
            task.cancel()
        await self.finish()
        with suppress(StoreError, UsageError):
            await self._record.off_loop(self._record.status.stop, INTERRUPTED)

    async def _keep_taking(self) -> None:
        while not (self._signals and self._signals.stop):
            with suppress(Unavailable):  # if the store stays away, the look at the root raises
                for id in await self._record.off_loop(self._to_take, set(self._running)):
                    self._running[id] = asyncio.create_task(self._drive(id))
            await _wait_and_clear(self._may_take, POLL_SECONDS)

    def _to_take(self, ours: set[str]) -> list[str]:
        """As many run at once as the root may have calls in flight."""
        store = self._resources.store
        room = store.summary(self._record.id).max_parallel - len(ours)
        if room <= 0:
            return []
        ids = [id for id in self._record.children.with_work(room + len(ours)) if id not in ours]
        held = store.leases.held_among(ids)
        return [id for id in ids if id not in held][:room]

    async def _drive(self, id: str) -> None:
        try:
            await drive(self._resources, id, self._target, None, self._signals, self.dispatch)
        except Exception as error:
            log_traceback()
            log.warning("run stopped", run=id, cause=str(error))
            await asyncio.sleep(POLL_SECONDS)
        finally:
            del self._running[id]
            self._may_take.set()
            self._has_changed.set()


async def _wait_and_clear(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
