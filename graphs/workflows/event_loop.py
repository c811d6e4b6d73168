"""A workflow's own event loop: a queue of ready callbacks, a heap of timers, and no I/O.

Nothing on it moves unless the scheduler runs it, and its timers fire only when the scheduler says.
So the same endings in the same order always lead the function down the same path.
"""

import asyncio
import itertools
import logging
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from contextvars import Context, copy_context
from typing import Any, NoReturn

from jitney.errors import UsageError
from jitney.graphs.workflows.asyncio_timers import Timer, Timers
from jitney.graphs.workflows.branches import Branch

MOST_ROUNDS = 20_000
"""Rounds of the ready queue in one run. A branch that needs more is spinning on `sleep(0)`."""
CLOSING_ROUNDS = 100
"""How often a branch may catch its cancel before it is given up on."""
_IO = """add_reader add_writer add_signal_handler connect_accepted_socket connect_read_pipe
    connect_write_pipe create_connection create_datagram_endpoint create_server
    create_unix_connection create_unix_server getaddrinfo getnameinfo sendfile sock_accept
    sock_connect sock_recv sock_recv_into sock_recvfrom sock_recvfrom_into sock_sendall
    sock_sendfile sock_sendto start_tls subprocess_exec subprocess_shell"""


class Callback:
    """A function that is to be called, unless it is cancelled first. It is asyncio's handle too."""

    __slots__ = ("_is_cancelled", "_when", "args", "context", "function")

    def __init__(
        self,
        function: Callable[..., object],
        args: tuple[object, ...],
        context: Context | None,
        when: float = 0,
    ) -> None:
        self.function = function
        self.args = args
        self.context = copy_context() if context is None else context
        self._when = when
        self._is_cancelled = False

    def cancel(self) -> None:
        self._is_cancelled = True

    def cancelled(self) -> bool:
        return self._is_cancelled

    def when(self) -> float:
        return self._when


class _Future(asyncio.Future[Any]):
    """A future that a set puts in the same place in each pass."""

    __slots__ = ("number",)
    number: int

    def __hash__(self) -> int:
        return self.number


class WorkflowLoop(asyncio.AbstractEventLoop):
    """The event loop of one pass. It shares the thread of the host's loop, in turns.

    Its `time` is in the history too: it moves only as an ending is given. So a deadline that had
    passed in one pass has passed in all. `recorded` is the clock of the last ending so far.
    """

    def __init__(self, recorded: float) -> None:
        self._origin = time.monotonic() - recorded  # so that it is near the host's after a replay
        self._time = self._origin
        self._ahead_of_timers = 0.0
        self.timers = Timers()
        self.branches: dict[Branch, None] = {}
        """The tasks that have not ended, oldest first."""
        self.misuse: UsageError | None = None
        """The first thing of the host's that the function awaited. No `except` can hide it."""
        self.on_misuse: Callable[[], None] = lambda: None
        self._ready: deque[Callback] = deque()
        self._numbers = itertools.count()
        self._is_running = False
        self._is_closed = False

    # What the scheduler calls, from a callback of the host's loop.

    @property
    def is_idle(self) -> bool:
        return not self._ready

    def run_until_idle(self, first: Callable[[], object] = lambda: None) -> None:
        """Call `first` on this loop, and then all that becomes ready."""
        host = asyncio._get_running_loop()  # these two are asyncio's interface for event loops
        hooks = sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(None, self._finalize)
        self._is_running = True
        try:
            first()
            for _ in range(MOST_ROUNDS):
                if not self._ready:
                    break
                for _ in range(len(self._ready)):
                    self._call(self._ready.popleft())
        finally:
            self._is_running = False
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(host)

    def seconds_at_work(self) -> float:
        """How long the workflow has been at work, in all its passes: the clock of a new ending."""
        return self.timers.now() + self._ahead_of_timers

    def advance_to(self, clock: float) -> None:
        self._time = max(self._time, self._origin + clock)
        self._ahead_of_timers = max(self._ahead_of_timers, clock - self.timers.now())

    def fire(self, timer: Timer) -> None:
        self._time = max(self._time, timer.callback.when())
        self._call(timer.callback)
        timer.callback.cancel()

    def close(self) -> None:
        """Cancel every branch, and let its `finally` blocks run."""

        def cancel_all() -> None:
            for branch in list(self.branches):
                branch.cancel()

        for _ in range(CLOSING_ROUNDS):
            if self.branches:
                self.run_until_idle(cancel_all)
        self._is_closed = True

    def refuse(self, what: str) -> UsageError:
        error = UsageError(
            f"A workflow's own code cannot await {what}, as a later pass could not see the same. "
            "Put that in a function, and call it with ctx.step."
        )
        self.misuse = self.misuse or error
        return error

    def run_in_order(self, callbacks: Sequence[Callback]) -> None:
        """Have these callbacks, which are ready, swap places so that they run in this order."""
        ordered = iter(callbacks)
        moved = set(callbacks)
        self._ready = deque(next(ordered) if each in moved else each for each in self._ready)

    # What asyncio calls.

    def call_soon(
        self, callback: Callable[..., object], *args: object, context: Context | None = None
    ) -> Any:
        call = Callback(callback, args, context)
        if self._is_running:
            self._ready.append(call)
        elif not self._is_closed:
            self.refuse("an event, a lock or a queue that a step or another task works on")
            self.on_misuse()
        return call

    def call_soon_threadsafe(
        self, callback: Callable[..., object], *args: object, context: Context | None = None
    ) -> Any:
        self.refuse("a thread")
        return Callback(callback, args, context)

    def call_later(
        self,
        delay: float,
        callback: Callable[..., object],
        *args: object,
        context: Context | None = None,
    ) -> Any:
        return self._set_timer(delay, Callback(callback, args, context, self._time + delay))

    def call_at(
        self,
        when: float,
        callback: Callable[..., object],
        *args: object,
        context: Context | None = None,
    ) -> Any:
        # Timers are named in the order of their seconds, which must not shift from pass to pass.
        return self._set_timer(round(when - self._time, 2), Callback(callback, args, context, when))

    def time(self) -> float:
        return self._time

    def create_future(self) -> asyncio.Future[Any]:
        future = _Future(loop=self)
        future.number = next(self._numbers)
        return future

    def create_task(self, coro: Any, **options: Any) -> Branch:
        if not asyncio.iscoroutine(coro):
            raise TypeError(f"a coroutine was expected, got {coro!r}")
        number = next(self._numbers)
        branch = Branch(coro, self, number, self.current_branch() if number else None, **options)
        if not number:
            self._root = branch
        branch.first_step = self._ready[-1] if self._ready else None
        if not branch.done():  # an eager one may be
            self.branches[branch] = None
        return branch

    def current_branch(self) -> Branch:
        """The task that is running. A plain callback counts as the first one's."""
        task = asyncio.current_task(self)
        return task if isinstance(task, Branch) else self._root

    def run_in_executor(self, *_: object) -> NoReturn:
        raise self.refuse("a thread")

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if not self.misuse and (not self._is_closed or "exception" in context):
            logging.getLogger("asyncio").error(
                context["message"], exc_info=context.get("exception")
            )

    def is_running(self) -> bool:
        return self._is_running

    def is_closed(self) -> bool:
        return self._is_closed

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def _set_timer(self, seconds: float, call: Callback) -> Callback:
        self.timers.add(Timer(self.current_branch(), seconds, call, self.timers.now() + seconds))
        return call

    def _call(self, callback: Callback) -> None:
        try:
            if not callback.cancelled():
                callback.context.run(callback.function, *callback.args)
        except Exception as error:
            self.call_exception_handler({"message": "A callback raised", "exception": error})

    def _finalize(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Close an async generator that the function has dropped half-way."""
        if self._is_running:
            self.create_task(generator.aclose())


def _refuse_io(loop: WorkflowLoop, *args: object, **kwargs: object) -> NoReturn:
    raise loop.refuse("the network, a pipe or a process")


for _name in _IO.split():
    setattr(WorkflowLoop, _name, _refuse_io)


async def between_tasks(function: Callable[[], None]) -> None:
    """Call a function from the host's loop itself. A thread may not be in two tasks at once."""
    done = asyncio.get_running_loop().create_future()

    def call() -> None:
        if done.cancelled():
            return
        try:
            function()
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    done.get_loop().call_soon(call)
    await done
