"""The tasks and timers that a workflow's own code makes.

Whether `asyncio.timeout` fires before a step ends decides a workflow's path as much as the step's
result does. So a timer is part of the history: it has a key, and the scheduler fires it. asyncio
has no hook for this, and a workflow must stay on its caller's loop, where its `deps` live. So while
a workflow runs, that loop's `create_task`, `call_soon`, `call_later` and `call_at` are wrapped. For
all other code they do just what they did.
"""

import asyncio
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

_TIMER_MODULES = ("asyncio.timeouts", "asyncio.tasks", "asyncio.futures")
"""Those of timeout, wait, wait_for, as_completed and sleep. A library's own timers are left be."""
_current: ContextVar["Branch | None"] = ContextVar("jitney_branch", default=None)


@dataclass(eq=False)
class Branch:
    """One task of a workflow."""

    owner: "Branches"
    parent: "Branch | None"
    after: str
    """The last key that ended for it, or for a branch below it."""
    before: str | None = None
    """The least key that it, or a branch below it, has claimed since the timers were last named."""

    def upwards(self) -> Iterator["Branch"]:
        branch: Branch | None = self
        while branch:
            yield branch
            branch = branch.parent


@dataclass(eq=False)
class Timer:
    branch: Branch
    seconds: float
    callback: Callable[[], object]
    handle: asyncio.TimerHandle = field(init=False)
    """The loop's own, which tells when the time has come. The workflow may cancel it."""
    is_due: bool = False
    key: str = ""
    lag: float = 0
    began: float = field(default_factory=time.monotonic)

    @property
    def is_live(self) -> bool:
        return not self.handle.cancelled()

    def fire(self) -> None:
        if self.is_live:
            self.handle.cancel()
            self.callback()


class _NumberedTask(asyncio.Task[Any]):
    """A task that sets order the same in each pass. TaskGroup cancels in the order of a set."""

    def __init__(self, coro: Any, *, number: int, **options: Any) -> None:
        self._number = number
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._number


class Branches:
    """The branches of one pass. `on_timer` is called when a timer is made, and when it is due."""

    def __init__(self, on_timer: Callable[[Timer], None]) -> None:
        self._on_timer, self._is_open = on_timer, True
        self._tasks: dict[asyncio.Task[Any], Branch] = {}
        self._numbers = itertools.count()
        self._unnamed: list[Timer] = []
        self._claiming: list[Branch] = []
        self._names: Counter[str] = Counter()
        self._made_early: dict[object, asyncio.Task[Any]] = {}
        self.has_moved = False
        """Set whenever the loop is given something of theirs to run."""

    @contextmanager
    def running(self, main: Coroutine[Any, Any, Any]) -> Iterator[asyncio.Task[Any]]:
        with _wrapped(asyncio.get_running_loop()):
            context = copy_context()
            context.run(_current.set, Branch(self, None, ""))
            yield context.run(asyncio.create_task, main)

    def close(self) -> None:
        """From now on, timers fire by themselves."""
        self._is_open = False
        for timer in self._unnamed:
            if timer.is_due:
                timer.fire()

    def note_use(self, key: str) -> list[Branch]:
        """Returns the branch that uses the key, and those above it."""
        branches = list(self._calling())
        for branch in branches:
            if branch.before is None:
                self._claiming.append(branch)
            branch.before = min(key, branch.before or key)
        return branches

    def note_end(self, key: str) -> None:
        for branch in self._calling():
            branch.after = key

    def name_timers(self) -> list[Timer]:
        """Give the new timers keys that they will have in every pass.

        A timer goes by the key that it guards, or else by the one that it follows. How many it was
        made with counts too, so that new code which drops one does not give its key to another.
        """

        def place(timer: Timer) -> tuple[str, float]:
            before, after = timer.branch.before, timer.branch.after
            return f"before {before}" if before else f"after {after}", timer.seconds

        timers, self._unnamed = sorted(self._unnamed, key=place), []
        together = Counter(place(timer)[0] for timer in timers)
        for timer in timers:
            self._names[name := place(timer)[0]] += 1
            timer.key = f"\0timer {self._names[name]}, one of {together[name]} {name}"
        while self._claiming:
            self._claiming.pop().before = None
        return timers

    def stragglers(self) -> list[str]:
        """Describe the branches that await something other than `ctx` or each other."""
        parents = {branch.parent for branch in self._tasks.values()}
        found = []
        for task, branch in self._tasks.items():
            frames = list(_frames(task.get_coro()))
            own = [frame for frame in frames if not _is_machinery(frame)]
            if frames and _is_machinery(frames[-1]):
                is_straggler = frames[-1].f_code.co_name in ("sleep", "to_thread")
            else:
                is_straggler = bool(frames) and branch not in parents
            if is_straggler:
                code, line = (own or frames)[0].f_code, (own or frames)[0].f_lineno
                after = f", after {branch.after!r}" if branch.after else ""
                found.append(f"{code.co_name} ({code.co_filename}:{line}{after})")
        return found

    def _calling(self) -> Iterator[Branch]:
        branch = _current.get()
        return branch.upwards() if branch and branch.owner is self else iter(())

    def _add_task(
        self, parent: Branch, create: Callable[..., asyncio.Task[Any]], coro: Any, **options: Any
    ) -> asyncio.Task[Any]:
        if coro not in self._made_early:
            for each in _given_to_as_completed(coro):
                self._made_early[each] = self._new_task(parent, create, each, **options)
        return self._made_early.pop(coro, None) or self._new_task(parent, create, coro, **options)

    def _new_task(
        self, parent: Branch, create: Callable[..., asyncio.Task[Any]], coro: Any, **options: Any
    ) -> asyncio.Task[Any]:
        loop, branch = asyncio.get_running_loop(), Branch(self, parent, parent.after)
        if not loop.get_task_factory():
            create = partial(_NumberedTask, loop=loop, number=next(self._numbers))
        token = _current.set(branch)
        try:
            task = create(coro, **options)
        finally:
            _current.reset(token)
        self._tasks[task] = branch
        task.add_done_callback(self._tasks.pop)
        return task

    def _add_timer(self, timer: Timer, call: Callable[..., asyncio.TimerHandle]) -> None:
        def come_due() -> None:
            timer.is_due = True
            self._on_timer(timer) if self._is_open else timer.fire()

        timer.handle = call(come_due, context=outside_workflow())
        self._unnamed.append(timer)
        self._on_timer(timer)


def outside_workflow() -> Context:
    """A copy of the caller's context, in which tasks and timers are not the workflow's."""
    context = copy_context()
    context.run(_current.set, None)
    return context


_users: Counter[asyncio.AbstractEventLoop] = Counter()
_replaced: dict[asyncio.AbstractEventLoop, dict[str, Any]] = {}


@contextmanager
def _wrapped(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    """Wrap the loop's methods for as long as any workflow runs on it."""
    if not _users[loop]:
        wrappers = {
            "create_task": partial(_create_task, loop.create_task),
            "call_soon": partial(_call_soon, loop.call_soon),
            "call_later": partial(_call_when, loop.call_later, lambda delay: delay),
            # A deadline less the time now is never quite the same twice.
            "call_at": partial(_call_when, loop.call_at, lambda at: round(at - loop.time(), 2)),
        }
        _replaced[loop] = {name: vars(loop)[name] for name in wrappers if name in vars(loop)}
        vars(loop).update(wrappers)
    _users[loop] += 1
    try:
        yield
    finally:
        _users[loop] -= 1
        if not _users[loop]:
            del _users[loop], loop.create_task, loop.call_soon, loop.call_later, loop.call_at
            vars(loop).update(_replaced.pop(loop))


def _create_task(create: Any, coro: Any, **options: Any) -> Any:
    branch = _current.get()
    if branch and branch.owner._is_open and options.get("context") is None:
        return branch.owner._add_task(branch, create, coro, **options)
    return create(coro, **options)


def _call_soon(call: Any, callback: Any, *args: object, context: Context | None = None) -> Any:
    if branch := context.get(_current) if context is not None else _current.get():
        branch.owner.has_moved = True
    return call(callback, *args, context=context)


def _call_when(
    call: Any,
    seconds: Callable[[float], float],
    when: float,
    callback: Callable[..., object],
    *args: object,
    context: Context | None = None,
) -> Any:
    branch, module = _current.get(), getattr(callback, "__module__", None)
    if not (branch and branch.owner._is_open and module in _TIMER_MODULES):
        return call(when, callback, *args, context=context)
    timer = Timer(branch, seconds(when), partial(callback, *args))
    branch.owner._add_timer(timer, partial(call, when))
    return timer.handle


def _given_to_as_completed(coro: Any) -> list[Any]:
    """If `as_completed` is what starts this coroutine, all that it was given, in their order.

    It starts them in the order of a set, so that which of them gets a semaphore first, say, would
    differ from pass to pass. Only its own frame still has the list.
    """
    frame: FrameType | None = sys._getframe(3)
    while frame and frame.f_globals.get("__name__") == "asyncio.tasks":
        if frame.f_code.co_qualname in ("as_completed", "_AsCompletedIterator.__init__"):
            given = frame.f_locals.get("fs") or frame.f_locals.get("aws")
            if isinstance(given, Collection) and coro in given:
                return [each for each in dict.fromkeys(given) if asyncio.iscoroutine(each)]
        frame = frame.f_back
    return []


def _frames(coro: Any) -> Iterator[FrameType]:
    """Where a coroutine is suspended, outermost first."""
    while frame := getattr(coro, "cr_frame", None):
        yield frame
        coro = coro.cr_await


def _is_machinery(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("asyncio.", "jitney."))
