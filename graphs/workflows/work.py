"""The work behind a workflow's key: what is asked for, and doing it in a task of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt, halt_if_exhausted
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.branches import Branch, Timer
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.stored_errors import stored_and_rebuilt
from jitney.memory_store.run.steps import Ending, Step


class Done(NamedTuple):
    """What is stored of work that gave a value."""

    detail: Any = None
    step: Step | None = None


async def _nothing() -> Done:
    return Done()


@dataclass(frozen=True)
class Work:
    """What one call of `ctx` asks for."""

    key: str
    arguments: str
    generation: int
    """That of the retry in which it was done, or is to be."""
    recorded: Ending | None
    """How it ended in an earlier pass, if that still holds. Then it is not done again."""
    do: Callable[[], Awaitable[Done | Wait]] = _nothing
    """It is called again each time that its wait is over."""
    ended: float | None = None
    """When it ended, for a recorded ending that has no place in the history yet."""
    withdraw: Callable[[], None] | None = None
    """Takes back what the work has asked of people. It is called as a cancel is being stored."""
    is_answer: bool = False
    """Its ending comes from outside the run, as a decision or a signal."""
    is_timeout: bool = False
    """It guards other work, and is no cause to pause by itself."""


@dataclass(eq=False)
class Claim:
    """A key that the workflow has used, until it has been given the key's ending."""

    work: Work
    deliver: Callable[[], None]
    context: Context | None = None
    """Where its work is to be done."""
    lag: float = 0
    branches: Sequence[Branch] = ()
    """The one that uses the key, and those above it."""
    timer: Timer | None = None
    ending: Ending | None = None
    step: Step | None = None
    error: BaseException | None = None
    task: asyncio.Task[Done] | None = None
    is_cancelled: bool = False
    cancelled_by: "Claim | None" = None
    """What the workflow had last been given when it cancelled this."""
    is_dropped: bool = False
    """The block that this timeout guards has ended, so it need never end itself."""

    @property
    def is_timeout(self) -> bool:
        """It is of `ctx.timeout`, or of one of asyncio's timers."""
        return bool(self.timer) or self.work.is_timeout

    def end(self, outcome: Literal["value", "error", "cancelled"], detail: Any = None) -> None:
        work, was_interrupted = (
            self.work,
            self.is_cancelled and self.task and self.task.cancelling(),
        )
        self.ending = Ending(
            work.arguments,
            work.generation,
            outcome,
            detail,
            lag=self.lag,
            outlived_cancel=bool(was_interrupted) and outcome != "cancelled",
        )


class LiveWork:
    """Does the work that is not in the history, and adds each ending to it as it comes."""

    def __init__(
        self, execution: Execution, history: History, on_change: Callable[[], None]
    ) -> None:
        self._execution, self._history, self._on_change = execution, history, on_change
        self._tasks: dict[asyncio.Task[Done], Claim] = {}
        self._unstored: list[Claim] = []
        self._storing: asyncio.Task[None] | None = None
        self._is_closing = False
        self.waits: dict[Claim, Wait] = {}
        self.fault: BaseException | None = None
        """It stops the pass, as the workflow's own `except` must not hide it."""

    @property
    def is_working(self) -> bool:
        return len(self._tasks) > len(self.waits)

    def is_working_under(self, branch: Branch) -> bool:
        return any(branch in c.branches for c in self._tasks.values() if c not in self.waits)

    @property
    def is_storing(self) -> bool:
        return self._storing is not None

    def start(self, claim: Claim) -> None:
        claim.task = asyncio.get_running_loop().create_task(self._do(claim), context=claim.context)
        claim.task.add_done_callback(partial(self._on_done, claim))
        self._tasks[claim.task] = claim

    def store(self, claim: Claim) -> None:
        """Add a claim's ending to the history. Those that end during a write share the next."""
        self._unstored.append(claim)
        self._storing = self._storing or asyncio.create_task(self._store_all())

    async def close(self) -> None:
        """Cancel what is under way, and store what has ended."""
        self._is_closing = True
        for task in self._tasks:
            task.cancel()
        while self._tasks or self._storing:
            await asyncio.wait(filter(None, [*self._tasks, self._storing]))

    async def _do(self, claim: Claim) -> Done:
        while isinstance(result := await self._attempt(claim.work), Wait):
            self.waits[claim] = result
            self._on_change()
            try:
                await self._execution.waiter.sit_out(result)
            finally:
                del self.waits[claim]
                self._on_change()
        return result

    async def _attempt(self, work: Work) -> Done | Wait:
        try:
            try:
                return await work.do()
            except Exception as error:
                halt_if_exhausted(error)
                raise
        except Halt as halt:
            self._execution.halt(halt)
            return Wait()

    def _on_done(self, claim: Claim, task: asyncio.Task[Done]) -> None:
        del self._tasks[task]
        self._on_change()
        if task.cancelled() and claim.is_cancelled:
            claim.end("cancelled")
        elif task.cancelled():  # by no wish of the workflow's, so it is left for the next pass
            if not (self._is_closing or claim.is_dropped):
                self._execution.halt(Halt(f"The task of {claim.work.key!r} was cancelled."))
            return
        elif (error := task.exception()) is None:
            detail, claim.step = task.result()
            claim.end("value", detail)
        elif isinstance(error, StoreError) or not isinstance(error, Exception):
            self.fault = self.fault or error
            return
        elif self._is_closing:  # the cancel may have caused it
            return
        else:
            stored, claim.error = stored_and_rebuilt(error, claim.work.key)
            claim.end("error", stored)
        self.store(claim)

    async def _store_all(self) -> None:
        try:
            while claims := self._unstored:
                self._unstored = []
                endings = {claim.work.key: claim.ending for claim in claims if claim.ending}
                steps = {claim.work.key: claim.step for claim in claims if claim.step}
                undo = [c.work.withdraw for c in claims if c.work.withdraw and c.is_cancelled]
                placed = await self._history.append(endings, steps, undo)
                for claim in claims:
                    claim.ending = placed[claim.work.key]
                self._on_change()
        except Exception as error:
            self.fault = self.fault or error
        finally:
            self._storing = None
            self._on_change()
