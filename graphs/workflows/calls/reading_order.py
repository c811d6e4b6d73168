"""The order in which a retry redoes those agents of one call that had read each other's work."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence

from jitney.agents.context.events import Ended
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.agents import AgentState


class ReadingOrder:
    """The agents of one call that have work left, each with the authors that it comes after."""

    def __init__(self, advance: Callable[[str], Awaitable[Ended | Wait]]) -> None:
        self._advance = advance
        self._after: dict[str, Sequence[str]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    def add(self, states: Iterable[AgentState]) -> None:
        self._after.update({s.id: s.task.get("after", ()) for s in states if not s.ended})

    def is_due(self, id: str) -> bool:
        return self._after.keys().isdisjoint(self._after.get(id, ()))

    async def advance(self, id: str) -> Ended | Wait:
        """A reader works on its authors first, holding no slot, and shares their waits."""
        for author in self._after.get(id, ()):
            if author in self._after and isinstance(result := await self.advance(author), Wait):
                return result
        async with self._locks.setdefault(id, asyncio.Lock()):
            result = await self._advance(id)
        if isinstance(result, Ended):
            self._after.pop(id, None)
            self._locks.pop(id, None)
        return result
