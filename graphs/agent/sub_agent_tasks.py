"""The tasks in which this process works on one agent's sub-agents."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from jitney.agents.context.events import Ended
from jitney.graphs.waiting import Siblings, Wait, Waiter, side_by_side


class SubAgentTasks:
    """An agent's sub-agents at work. They outlast a step of its graph, so that it can be woken."""

    def __init__(self, waiter: Waiter, advance: Callable[[str], Awaitable[Ended | Wait]]) -> None:
        self._waiter = waiter
        self._advance = advance
        self._siblings = Siblings(waiter, 0)
        self._tasks: dict[str, asyncio.Task[Ended | Wait]] = {}
        self._alarm: asyncio.Task[bool] | None = None

    def wake_at(self, wait: Wait) -> None:
        """Have `follow` give up once this wait of the parent's own is over."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.create_task(self._waiter.sit_out(wait))

    def in_groups(self, ids: list[str]) -> list[list[str]]:
        """One group for each that is to begin. Those at work share one, which is cheaper."""
        at_work = [id for id in ids if id in self._tasks]
        return [*([id] for id in ids if id not in self._tasks), *filter(None, [at_work])]

    async def follow(self, ids: list[str]) -> dict[str, Ended | Wait]:
        """Work on sub-agents as far as they go. If the parent is woken first, some are left out."""
        assert self._alarm
        tasks = {id: self._task_of(id) for id in ids}
        for task in tasks.values():
            if not (task.done() or self._alarm.done()):
                either: list[asyncio.Task[object]] = [task, self._alarm]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return {id: self._tasks.pop(id).result() for id, task in tasks.items() if task.done()}

    async def see_through(self, ids: list[str]) -> list[Ended | Wait]:
        """Let those at work end or come to a wait, and then do the same with these."""
        await side_by_side(self._tasks.values())
        self._tasks.clear()
        return await side_by_side([*map(self._task_of, ids)])

    async def close(self) -> None:
        tasks = [*self._tasks.values(), *filter(None, [self._alarm])]
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.gather(*tasks, return_exceptions=True)

    def _task_of(self, id: str) -> asyncio.Task[Ended | Wait]:
        if id not in self._tasks:
            self._siblings.join()
            work = self._siblings.see_through(partial(self._advance, id))
            self._tasks[id] = asyncio.create_task(work)
        return self._tasks[id]
