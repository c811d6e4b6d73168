"""One cap, shared by many runs."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.graphs.faults import Halt
from jitney.memory_store.run.record import RunState
from jitney.orchestrator.handle import POLL_SECONDS, AsyncRun, find, start
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.options import Options, new_run

ENDED = ("done", "failed")


class Stopped(Halt):
    """A run cannot end now, even with all that is left."""


class Spend(NamedTuple):
    cost: float = 0
    tokens: int = 0


class SharedBudget:
    """Each live run is capped at a share of what is left, so together they cannot pass the cap."""

    def __init__(self, host: Host, owner: RunState, lanes: int) -> None:
        """The caps are those of the run `owner`."""
        self._host, self._store, self._caps = host, host.store, owner
        self._left = Spend(self._caps.max_cost, self._caps.max_tokens or 0)
        self._lanes = self._idle = lanes
        self._free_lanes, self._queue = asyncio.Semaphore(lanes), asyncio.Lock()
        self.stopped: Stopped | None = None

    async def count(self, ids: Iterable[str]) -> None:
        """Take off what these runs spent before, with the calls that a dead process left open."""
        for run in filter(None, map(self._store.find, ids)):
            handle = find(self._host, run.id)
            while handle.status == "running":  # until that process's lease has run out
                handle.cancel()
                await asyncio.sleep(POLL_SECONDS)
            self._take(Spend(), self._spent(run.id))

    async def run(self, agent: Agent, task: str, id: str, options: Options) -> AsyncRun:
        """See a run to its end. If its share is too small, it goes on alone with all there is."""
        for lanes in sorted({1, self._lanes}):
            async with self._share(id, lanes) as share:
                if self.stopped:
                    raise Stopped(*self.stopped.args)
                run = await start(self._host, agent, new_run(agent, [task], options | share))
                if run.status in ENDED:
                    return run
        self.stopped = Stopped(f"Run {id} is {run.status}. {run.reason or ''}".strip())
        raise self.stopped

    @asynccontextmanager
    async def _share(self, id: str, lanes: int) -> AsyncIterator[Options]:
        async with AsyncExitStack() as held:
            async with self._queue:
                for _ in range(lanes):
                    await held.enter_async_context(self._free_lanes)
            spent, left, part = self._spent(id), self._left, lanes / self._idle
            most = Spend(spent.cost + left.cost * part, spent.tokens + int(left.tokens * part))
            self._take(spent, most)
            self._idle -= lanes
            try:
                # A cap must be above zero. No call fits in these least ones.
                yield Options(
                    id=id,
                    max_cost=max(most.cost, 1e-12),
                    max_tokens=self._caps.max_tokens and max(most.tokens, 1),
                    max_parallel=self._caps.max_parallel,
                )
            finally:
                self._idle += lanes
                self._take(most, self._spent(id))

    def _take(self, before: Spend, now: Spend) -> None:
        """A run's claim on the budget has changed."""
        cost, tokens = self._left
        self._left = Spend(cost + before.cost - now.cost, tokens + before.tokens - now.tokens)

    def _spent(self, id: str) -> Spend:
        if run := self._store.find(id):
            return Spend(run.cost + run.unconfirmed, run.tokens + run.unconfirmed_tokens)
        return Spend()
