"""A workflow's durable timers: `ctx.sleep` and `ctx.timeout`.

A timer's time is stored when it is first set, and its work is to wait until then.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import copy_context
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from jitney.agents.checks import check_duration
from jitney.errors import UsageError
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.steps import Ending, Step

if TYPE_CHECKING:
    from jitney.graphs.workflows.scheduler import Scheduler

When = float | timedelta | datetime
MAX_YEARS = 50
TIMER_ARGUMENTS = "timer"
"""The time is no part of them, so it may be computed from the clock, and new code may change it."""


def timer_work(history: History, key: str, when: When) -> Work:
    step = history.matching_step(key, TIMER_ARGUMENTS)
    until: float = step.value if step else _unix_time(key, when)

    async def do() -> Done | Wait:
        if not history.matching_step(key, TIMER_ARGUMENTS):
            await history.append({}, {key: Step(TIMER_ARGUMENTS, history.generation, until)}, [])
        return Done() if time.time() >= until else Wait(until=until)

    ending = history.ending(key, TIMER_ARGUMENTS)
    if step and not ending and until <= history.read_at:  # it came due while no pass ran
        ending = Ending(TIMER_ARGUMENTS, 0, "value", is_loose=True)
    return Work(key, TIMER_ARGUMENTS, 0, ending, do, ended=until)


@asynccontextmanager
async def time_limit(scheduler: "Scheduler", key: str, when: When) -> AsyncIterator[None]:
    """An `asyncio.timeout` that expires when the workflow is given its timer's ending."""
    work = replace(timer_work(scheduler.history, key, when), is_timeout=True)
    limit = asyncio.timeout(None)
    try:
        async with limit:
            # In the branch's own context, so that the scheduler lets it react.
            with scheduler.alarm(work, partial(copy_context().run, limit.reschedule, 0)):
                yield
    except TimeoutError as error:
        if limit.expired() and not error.args:
            error.args = (f"The time of {key!r} is up.",)
        raise


def _unix_time(key: str, when: When) -> float:
    check_duration(f"The time of {key!r}", when, takes_datetime=True)
    now = time.time()
    try:
        if isinstance(when, datetime):
            until = when.timestamp()
        else:
            until = now + (when.total_seconds() if isinstance(when, timedelta) else when)
    except (TypeError, ValueError, OverflowError):
        until = float("nan")
    if not until <= now + MAX_YEARS * 365.25 * 86_400:
        raise UsageError(
            f"The timer {key!r} takes seconds, a timedelta or a datetime, up to {MAX_YEARS} years "
            f"ahead, not {when!r:.60}."
        )
    return max(until, now)
