"""A worker's watch over the schedules of what it serves."""

import asyncio
import time
from collections.abc import Callable, Sequence

from jitney.errors import StoreError
from jitney.log import log, log_traceback
from jitney.memory_store.schedules import ScheduleRow, Schedules
from jitney.memory_store.store import Store
from jitney.orchestrator import schedules
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.options import NewRun


class Firing:
    """The task that starts scheduled runs. It takes no slot, so a full worker still keeps time."""

    def __init__(
        self,
        store: Store,
        names: Sequence[str],
        create: Callable[[NewRun], bool],
        dispatch: Callable[[str], None],
    ) -> None:
        self._store = store
        self._names = names
        self._create = create
        self._dispatch = dispatch
        self._failed: set[ScheduleRow] = set()
        """Those whose fault has been logged."""

    async def keep_firing(self, every: float, signals: Signals) -> None:
        """Look that often for new schedules, and wake on time for those that are known."""
        while not signals.stop:
            until = time.time() + every
            try:
                until = await self.fire_due(until)
            except StoreError as error:
                log.warning("store failed", cause=str(error))
            await asyncio.sleep(min(every, until - time.time()))

    async def fire_due(self, horizon: float) -> float:
        """Gives the next time that is due, if it comes before the `horizon`."""
        store = self._store
        for row in await store.off_loop(Schedules(store.db).due_by, horizon, self._names):
            if row.due > time.time():
                return row.due
            await asyncio.to_thread(self._fire, row)
        return horizon

    def _fire(self, row: ScheduleRow) -> None:
        """One that fails stays due, and holds up no other."""
        try:
            if id := schedules.fire(self._store, row, self._create):
                log.info("run scheduled", schedule=row.name, run=id)
                self._dispatch(id)
        except Exception as error:
            if row not in self._failed:
                log_traceback()
                log.warning("schedule failed", schedule=row.name, cause=str(error))
            self._failed.add(row)
