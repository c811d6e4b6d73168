"""A workflow's durable timers: `ctx.sleep` and `ctx.timeout`.

A timer's time is stored when it is first set, and its work is to wait until then.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from jitney.agents.checks import check_duration
from jitney.errors import UsageError
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.history import Ending

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner

When = float | timedelta | datetime
MAX_YEARS = 50
TIMER_ARGUMENTS = "timer"
"""The time is no part of them, so it may be computed from the clock, and new code may change it."""


def timer_work(history: History, key: str, when: When) -> Work:
    start = history.matching_start(key, TIMER_ARGUMENTS)
    until: float = start.detail if start else _unix_time(key, when)

    async def do(runner: "Runner") -> Done | Wait:
        if not history.matching_start(key, TIMER_ARGUMENTS):
            history.add_start(key, history.new_start(TIMER_ARGUMENTS, until))
        return Done() if time.time() >= until else Wait(until=until)

    def arrived() -> Ending | None:
        is_past = until <= history.read_at and history.start(key)
        return Ending("timer", TIMER_ARGUMENTS, 0, "value", time=until) if is_past else None

    return Work(
        "timer", key, TIMER_ARGUMENTS, 0, history.ending("timer", key, TIMER_ARGUMENTS), do, arrived
    )


@asynccontextmanager
async def time_limit(claims: Claims, key: str, when: When) -> AsyncIterator[None]:
    """An `asyncio.timeout` that expires when the workflow is given its timer's ending."""
    work = replace(timer_work(claims.history, key, when), is_timeout=True)
    limit = asyncio.timeout(None)
    try:
        async with limit:
            with claims.alarm(work, partial(limit.reschedule, 0)):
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
