"""The work behind a workflow's key, and the workflow's claim on its ending."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.asyncio_timers import Timer
from jitney.graphs.workflows.branches import Branch
from jitney.memory_store.run.history import Ending, Kind, Outcome
from jitney.memory_store.run.record import Record

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner


class Done(NamedTuple):
    """The value of some work, as it is stored."""

    detail: Any = None


async def _nothing(runner: "Runner") -> Done:
    return Done()


@dataclass(slots=True)
class Work:
    """The piece of work that one call of `ctx` asks for.

    A pass may outlast its owner's hold on the run. So the functions here are given the runner or
    the record of the moment, and keep neither.
    """

    kind: Kind
    key: str
    arguments: str
    generation: int
    """That of the retry in which it was done, or is to be."""
    recorded: Ending | None
    """How it ended in an earlier pass, if that still holds. Then it is not done again."""
    do: Callable[["Runner"], Awaitable[Done | Wait]] = _nothing
    """It runs on the host's loop, and again each time that its wait is over."""
    arrived: Callable[[], Ending | None] = lambda: None
    """How it ended while no pass ran, if it did."""
    withdraw: Callable[[Record], None] | None = None
    """Takes back what the work has asked of people. It is called as a cancel is being stored."""
    is_timeout: bool = False
    """It guards other work, and is no cause to pause by itself."""

    @property
    def may_run(self) -> bool:
        """Work that was cancelled is done after all if new code no longer cancels it."""
        return not self.recorded or self.recorded.outcome == "cancelled"

    @property
    def is_answer(self) -> bool:
        """Its ending comes from outside the run."""
        return self.kind in ("approval", "signal")


@dataclass(eq=False, slots=True)
class Claim:
    """A key that the workflow has used, until it has been given the key's ending."""

    work: Work
    branch: Branch
    context: Context | None = None
    """The workflow's context variables, for its work."""
    after: int = 0
    """The position of the last ending that the workflow had been given by then."""
    timer: Timer | None = None
    given: asyncio.Future[None] | None = None
    """What its branch awaits."""
    ring: Callable[[], None] | None = None
    """What a timeout does to its branch, which does not await it."""
    is_given: bool = False
    ending: Ending | None = None
    error: BaseException | None = None
    task: asyncio.Task[Done] | None = None
    is_cancelled: bool = False
    cancelled_by: "Claim | None" = None
    """What the workflow had last been given when it cancelled this."""
    is_dropped: bool = False
    """The block that this timeout guards has ended, so it need never end itself."""

    @property
    def is_setback(self) -> bool:
        """It has ended as an error, a cancel or a timeout."""
        return self.work.is_timeout or not (self.ending and self.ending.outcome == "value")

    def deliver(self) -> None:
        if self.given and not self.given.done():
            self.given.set_result(None)
        elif self.ring and not self.is_dropped:
            self.ring()

    def is_under(self, branch: Branch) -> bool:
        return branch in self.branch.upwards()

    def end(self, outcome: Outcome, detail: Any = None) -> None:
        work = self.work
        was_interrupted = bool(self.is_cancelled and self.task and self.task.cancelling())
        self.ending = Ending(
            work.kind,
            work.arguments,
            work.generation,
            outcome,
            detail,
            time.time(),
            outlived_cancel=was_interrupted and outcome != "cancelled",
        )
