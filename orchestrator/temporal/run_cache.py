"""What a worker keeps of a run between its activities."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from jitney.agents.agent import Agent
from jitney.agents.equipment import Equipment
from jitney.graphs.model_calls.prompt_cache import SharedPrefixes
from jitney.memory_store.codec import digest
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.options import Target

LINGER_SECONDS = 5.0
"""An entry outlasts the gap between two activities, so that the next need not make it again."""


@dataclass(eq=False)
class CachedRun:
    """The equipment, deps and definitions that the activities of one run share."""

    equipment: Equipment
    deps: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    prefixes: SharedPrefixes = field(default_factory=SharedPrefixes)
    target: Target | None = None
    roots: dict[str, Agent] = field(default_factory=dict)
    defining: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_wanted: bool = True
    """More activities of the run may come."""
    users: int = 0
    expiry: asyncio.TimerHandle | None = None
    closing: asyncio.Event = field(default_factory=asyncio.Event)

    def roots_of(self, target: Target) -> dict[str, Agent]:
        """The definitions so far. A child that its parent has made anew has none yet."""
        if target is not self.target:
            self.target = target
            self.roots = {}
        return self.roots


class RunCache:
    """The runs that a worker keeps equipped between their activities."""

    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._runs: dict[Hashable, CachedRun] = {}
        self._keepers: dict[CachedRun, asyncio.Task[None]] = {}

    @asynccontextmanager
    async def lent(self, run: RunState, target: Target) -> AsyncIterator[CachedRun]:
        """Raises UsageError if this worker cannot equip the run."""
        key = (run.id, run.created, run.generation, run.max_tokens, digest(run.spec.to_json()))
        if key not in self._runs:
            check = self._resources.checked_equipment
            equipment = await asyncio.to_thread(check, target, run.id, run.spec, run.max_tokens)
            if key not in self._runs:  # another activity may have been quicker
                self._runs[key] = self._open(run, equipment)
        cached = self._runs[key]
        if cached.expiry:
            cached.expiry.cancel()
        cached.users += 1
        try:
            yield cached
        finally:
            cached.users -= 1
            if not (cached.users or cached.is_wanted):
                self._drop(key)
            elif not cached.users:
                cached.expiry = asyncio.get_running_loop().call_later(
                    LINGER_SECONDS, self._drop, key
                )

    async def aclose(self) -> None:
        for key in list(self._runs):
            self._drop(key)
        await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    def _open(self, run: RunState, equipment: Equipment) -> CachedRun:
        cached = CachedRun(equipment)
        keeper = asyncio.create_task(self._keep(cached, run))
        self._keepers[cached] = keeper
        keeper.add_done_callback(lambda _: self._keepers.pop(cached))
        return cached

    async def _keep(self, cached: CachedRun, run: RunState) -> None:
        """A factory that yields must be resumed by the task that started it."""
        try:
            async with self._resources.opened(cached.equipment, run) as deps:
                cached.deps.set_result(deps)
                await cached.closing.wait()
        except Exception as error:
            cached.deps.set_exception(error)

    def _drop(self, key: Hashable) -> None:
        if cached := self._runs.pop(key, None):
            cached.closing.set()
            if not cached.deps.done():  # nobody waits for the factory any more
                self._keepers[cached].cancel()
