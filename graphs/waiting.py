"""The one way to wait.

Whatever cannot go on returns a Wait, which names rows of the store, or a time. It travels up, from
a tool to its agent, to the agent's parent or workflow, to the run's owner. On the way it is sat out
for as long as something beside it is at work. One that reaches the owner pauses the run: it is
`waiting` for a person, or `queued` until its time. Under Temporal it first becomes a report of the
agents that are needed.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """Agents that are waited for together."""

    agents: list[str]
    at_once: int


@dataclass(frozen=True)
class Wait:
    """The things that some work waits for. If it names none, it waits for the run to be resumed."""

    decisions: frozenset[str] = frozenset()
    """The ids of approvals, questions and signals. Any answer lets some of the work go on."""
    groups: Mapping[str, Group] = field(default_factory=dict)
    """Agents that have yet to be run, by the name of what needs them."""
    until: float | None = None
    """The Unix time at which some of the work goes on, whatever else has happened."""
    steering: frozenset[str] = frozenset()
    """The ids of messages and cancels that would end it too, though nobody is asked for them."""
    children: frozenset[str] = frozenset()
    """The ids of child runs. The end of any lets some of the work go on."""
    replies: frozenset[str] = frozenset()
    """Agents whose model calls are in a provider's batch. Any answer lets one of them go on."""
    look: float | None = None
    """The Unix time at which those batches are next looked at. Only the run's own Wait has it."""

    @classmethod
    def merge(cls, waits: Iterable["Wait"]) -> "Wait":
        waits = list(waits)
        decisions: set[str] = set()
        groups: dict[str, Group] = {}
        for wait in waits:
            decisions |= wait.decisions
            for name, group in wait.groups.items():
                known = groups.get(name, Group([], 0))
                groups[name] = Group(known.agents + group.agents, known.at_once + group.at_once)
        until = earliest(wait.until for wait in waits)
        steering = frozenset(id for wait in waits for id in wait.steering)
        children = frozenset(id for wait in waits for id in wait.children)
        replies = frozenset(id for wait in waits for id in wait.replies)
        return cls(frozenset(decisions), groups, until, steering, children, replies)

    def or_steered(self, id: str) -> "Wait":
        return replace(self, steering=self.steering | {id})

    def without(self, agents: Container[str]) -> "Wait":
        """The wait, with no need for anyone to run these agents yet."""
        left = {
            name: replace(group, agents=ids)
            for name, group in self.groups.items()
            if (ids := [id for id in group.agents if id not in agents])
        }
        return replace(self, groups=left)


@dataclass(frozen=True)
class Pause:
    """The part of a Wait that a run's owner needs, to leave the run."""

    until: float | None = None
    needs_answer: bool = False
    needs_children: bool = False
    look: float | None = None

    @property
    def wake_at(self) -> float | None:
        return earliest([self.until, self.look])

    @classmethod
    def of(cls, wait: Wait, deadline: float | None) -> "Pause":
        """A run does not sleep through its deadline."""
        has_time = wait.until is not None or wait.look is not None
        until = earliest([wait.until, deadline]) if has_time else None
        return cls(until, bool(wait.decisions), bool(wait.children), wait.look)

    @classmethod
    def merge(cls, pauses: list["Pause"]) -> "Pause":
        return cls(
            earliest(pause.until for pause in pauses),
            any(pause.needs_answer for pause in pauses),
            any(pause.needs_children for pause in pauses),
            earliest(pause.look for pause in pauses),
        )


def earliest(times: Iterable[float | None]) -> float | None:
    return min((each for each in times if each is not None), default=None)


class Waiter:
    """The waker of work that waits in this process, at its time or as answers come."""

    def __init__(self) -> None:
        self._decided: Set[str] = frozenset()
        self._sleepers: dict[asyncio.Future[None], tuple[Wait, Callable[[], bool]]] = {}
        self._listeners: dict[str, Callable[[], None]] = {}
        self.batched: dict[str, str] = {}
        """The id of the batched call that each agent waits for, by the agent."""

    def hear(self, decided: Set[str]) -> None:
        if decided != self._decided:
            self._decided = decided
            for id in self._listeners.keys() & decided:
                self._listeners.pop(id)()
            self.notify()

    def has_come(self, id: str) -> bool:
        return id in self._decided

    @contextmanager
    def listening(self, id: str, listener: Callable[[], None]) -> Iterator[None]:
        """Call `listener` if the answer with this id comes during the block."""
        self._listeners[id] = listener
        try:
            yield
        finally:
            self._listeners.pop(id, None)

    def forget(self, child: str) -> None:
        """Drop what was heard of a child's end, as the child is at work again."""
        if child in self._decided:
            self._decided = self._decided - {child}

    def hear_answers(self, calls: Mapping[str, str]) -> None:
        """Note that these batched calls, by their agents, have been answered."""
        for agent, call in calls.items():
            if self.batched.get(agent) == call:
                del self.batched[agent]
        self.notify()

    def has_answer(self, wait: Wait) -> bool:
        return not wait.replies <= self.batched.keys()

    def is_over(self, wait: Wait) -> bool:
        is_time = wait.until is not None and time.time() >= wait.until
        ids = (wait.decisions, wait.steering, wait.children)
        has_come = not all(each.isdisjoint(self._decided) for each in ids)
        return is_time or has_come or self.has_answer(wait)

    async def sit_out(self, wait: Wait, give_up: Callable[[], bool] = lambda: False) -> bool:
        """True once the wait is over. False if `give_up` comes true first; `notify` of that."""
        while not self.is_over(wait):
            if give_up():
                return False
            woken = asyncio.get_running_loop().create_future()
            self._sleepers[woken] = (wait, give_up)
            try:
                if wait.until is None:
                    await woken
                else:
                    await asyncio.wait([woken], timeout=wait.until - time.time())
            finally:
                del self._sleepers[woken]
        return True

    def notify(self) -> None:
        """Wake only those who have cause, as thousands may be waiting."""
        for woken, (wait, give_up) in self._sleepers.items():
            if not woken.done() and (self.is_over(wait) or give_up()):
                woken.set_result(None)


class Siblings:
    """Pieces of work that go on side by side. One that waits stays while any other is at work."""

    def __init__(self, waiter: Waiter, count: int) -> None:
        self._waiter = waiter
        self._at_work = count

    def join(self) -> None:
        """Note one more piece, which is about to begin."""
        self._at_work += 1

    def leave(self, count: int) -> None:
        """Note that some pieces are no longer at work, or will never begin."""
        self._at_work -= count
        if not self._at_work:
            self._waiter.notify()

    async def see_through(self, work: Callable[[], Awaitable[T | Wait]]) -> T | Wait:
        """Do one piece, and again each time that its wait is over."""
        while True:
            try:
                result = await work()
            finally:
                self.leave(1)
            if not isinstance(result, Wait):
                return result
            if not await self._waiter.sit_out(result, give_up=lambda: not self._at_work):
                return result
            self._at_work += 1


async def side_by_side(work: Iterable[Awaitable[T]]) -> list[T]:
    """As `asyncio.gather`, but nothing is left running when it raises."""
    results = []
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
