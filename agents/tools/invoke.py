"""Calling the user's code, so that nothing it does takes the event loop along."""

import asyncio
import contextvars
import inspect
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from jitney.agents.tools.threads import Work, on_new_thread

_in_threads: dict[str, Future[Any]] = {}
os.register_at_fork(after_in_child=_in_threads.clear)


async def invoke(
    function: Callable[[], Any], key: str, start: Callable[[Work], None] = on_new_thread
) -> Any:
    """Call a function, sync or async. `key` is the same each time that this call is tried."""
    try:
        if inspect.iscoroutinefunction(function):
            result = function()
        else:
            result = await asyncio.wrap_future(_in_thread(function, key, start))
        return await result if inspect.isawaitable(result) else result
    except (SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        raise RuntimeError(repr(error)) from error


def running_thread(key: str) -> Future[Any] | None:
    """The result to come of the call with this key, if its thread has not ended."""
    return _in_threads.get(key)


def _in_thread(function: Callable[[], Any], key: str, start: Callable[[Work], None]) -> Future[Any]:
    """A thread cannot be stopped. So one that outlived a cancel is joined, not started twice."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except (SystemExit, StopIteration) as error:  # asyncio cannot carry these
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)
        finally:
            del _in_threads[key]

    if (running := _in_threads.setdefault(key, future)) is future:
        try:
            start(partial(contextvars.copy_context().run, work))
        except RuntimeError as error:  # the machine has no thread to spare, so nothing is to join
            del _in_threads[key]
            future.set_exception(error)
    return running
