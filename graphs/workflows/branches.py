"""The tasks that a workflow's own code makes."""

import asyncio
import gc
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextvars import Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jitney.graphs.workflows.event_loop import Callback, WorkflowLoop


class Branch(asyncio.Task[Any]):
    """One task of a workflow. A set puts it in the same place in each pass, by its number."""

    __slots__ = ("_body", "_number", "_own_loop", "after", "before", "first_step", "parent")

    def __init__(
        self,
        coroutine: Coroutine[Any, Any, Any],
        loop: "WorkflowLoop",
        number: int,
        parent: "Branch | None",
        **options: Any,
    ) -> None:
        self.parent = parent
        self.after: str = parent.after if parent else ""
        """The last key that ended for it, or for a branch below it."""
        self.before: str | None = None
        """The least key that it, or a branch below it, has used since the timers were named."""
        self.first_step: Callback | None = None
        """Its place in the ready queue, until it has begun or that place is settled."""
        self._number = number
        self._own_loop = loop
        self._body = _OwnFuturesOnly(coroutine, loop, self)
        super().__init__(self._body, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number

    @property
    def function(self) -> str:
        return getattr(self._body.coroutine, "__qualname__", "a task")

    def upwards(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent

    def add_done_callback(
        self, fn: Callable[[Any], object], /, *, context: Context | None = None
    ) -> None:
        if self.first_step and not self._body.has_begun and _is_of_as_completed(fn):
            self._restore_given_order()
        super().add_done_callback(fn, context=context)

    def _restore_given_order(self) -> None:
        """Have the coroutines that `as_completed` was given begin in the order that they had.

        It starts them in the order of a set, which follows their addresses. So which of them gets
        a semaphore first, say, would differ from pass to pass. Only the caller's list has it.
        """
        holders = gc.get_referrers(self._body.coroutine)
        waiting = {
            id(branch._body.coroutine): branch
            for branch in self._own_loop.branches
            if branch.first_step and not branch._body.has_begun
        }
        lists = [[*each, *each.values()] for each in holders if isinstance(each, dict)]
        lists += [list(each) for each in holders if isinstance(each, list | tuple)]
        orders = (
            {waiting[id(item)]: None for item in each if id(item) in waiting} for each in lists
        )
        given = max(orders, key=len, default={})
        self._own_loop.run_in_order([branch.first_step for branch in given if branch.first_step])
        for branch in given if len(given) > 1 else waiting.values():
            branch.first_step = None


def _is_of_as_completed(callback: Callable[..., object]) -> bool:
    name = getattr(callback, "__qualname__", "")
    return name.startswith(("as_completed.", "_AsCompletedIterator."))


class _OwnFuturesOnly(Coroutine[Any, Any, Any]):
    """A coroutine that is told at once if it awaits a future of another event loop."""

    __slots__ = ("_branch", "_loop", "coroutine", "has_begun")

    def __init__(
        self, coroutine: Coroutine[Any, Any, Any], loop: "WorkflowLoop", branch: Branch
    ) -> None:
        self.coroutine = coroutine
        self._branch = branch
        self.has_begun = False
        self._loop = loop

    def send(self, value: Any) -> Any:
        return self._step(self.coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __getattr__(self, name: str) -> Any:
        """Tracers and task dumps ask a task's coroutine for its name and its place."""
        return getattr(self.coroutine, name)

    def __await__(self) -> Generator[Any, Any, Any]:
        return self.coroutine.__await__()

    def _step(self, resume: Callable[..., Any], *arguments: Any) -> Any:
        self.has_begun = True
        try:
            awaited = resume(*arguments)
        except BaseException:  # StopIteration too
            self._loop.branches.pop(self._branch, None)
            del self._branch  # so that an ended branch is freed at once
            raise
        if isinstance(awaited, asyncio.Future) and awaited.get_loop() is not self._loop:
            return self.throw(self._loop.refuse("a task or a future that it did not make"))
        return awaited
