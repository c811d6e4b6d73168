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
from jitney.memory_store.run.record import RunState
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.options import Order, Target

LINGER_SECONDS = 5.0
"""A kit outlasts the gap between two activities, so that the next need not make it again."""


@dataclass(eq=False)
class Kit:
    equipment: Equipment
    deps: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    prefixes: SharedPrefixes = field(default_factory=SharedPrefixes)
    roots: dict[str, Agent] = field(default_factory=dict)
    rehearsing: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_wanted: bool = True
    """More activities of the run may come."""
    users: int = 0
    expiry: asyncio.TimerHandle | None = None
    closing: asyncio.Event = field(default_factory=asyncio.Event)


class Kits:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._kits: dict[Hashable, Kit] = {}
        self._keepers: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def lent(self, run: RunState, target: Target) -> AsyncIterator[Kit]:
        """Raises UsageError if this worker cannot equip the run."""
        key = (run.id, run.created, run.generation, run.max_tokens, digest(run.spec))
        kit = self._kits[key] = self._kits.get(key) or self._make(run, target)
        if kit.expiry:
            kit.expiry.cancel()
        kit.users += 1
        try:
            yield kit
        finally:
            kit.users -= 1
            if not (kit.users or kit.is_wanted):
                self._drop(key)
            elif not kit.users:
                kit.expiry = asyncio.get_running_loop().call_later(LINGER_SECONDS, self._drop, key)

    async def aclose(self) -> None:
        for key in list(self._kits):
            self._drop(key)
        await asyncio.gather(*self._keepers)

    def _make(self, run: RunState, target: Target) -> Kit:
        order = Order(run.id, run.name, run.spec, {"max_tokens": run.max_tokens})
        kit = Kit(self._resources.checked_equipment(target, order))
        keeper = asyncio.create_task(self._keep(kit, run))
        self._keepers.add(keeper)
        keeper.add_done_callback(self._keepers.discard)
        return kit

    async def _keep(self, kit: Kit, run: RunState) -> None:
        """A factory that yields must be resumed by the task that started it."""
        try:
            async with self._resources.opened(kit.equipment, run.spec["deps"]) as deps:
                kit.deps.set_result(deps)
                await kit.closing.wait()
        except Exception as error:
            kit.deps.set_exception(error)

    def _drop(self, key: Hashable) -> None:
        if kit := self._kits.pop(key, None):
            kit.closing.set()
