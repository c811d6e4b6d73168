"""The Temporal workflow of a run: an activity for each agent that is needed, until none is.

It knows nothing that the store does not, so it can begin again from the run's id at any time.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutError, is_cancelled_exception

from jitney.graphs.waiting import Group, Pause
from jitney.memory_store.run.agents import LEAD
from jitney.orchestrator.temporal.messages import (
    ADVANCE,
    NEWS,
    RECLAIM,
    SETTLE,
    WORKFLOW,
    Job,
    Report,
    Settlement,
)

T = TypeVar("T")
HEARTBEAT_SECONDS = 11.0
"""After this much silence, an agent is reclaimed as soon as its lease is no longer in use."""
MAX_PENDING = 1_000
"""Temporal refuses a workflow more than 2,000 activities at a time."""
SHORTEST_TIMER_SECONDS = 0.05
"""Else a worker whose clock is behind the server's would be asked without a break."""
LONGEST_TIMER_SECONDS = 7 * 86_400.0
"""Temporal is not told when a sleeping run is cancelled or deleted, so the workflow must look."""
_UNTIL_TAKEN = RetryPolicy(
    initial_interval=timedelta(seconds=0.05),
    maximum_interval=timedelta(seconds=2),
    non_retryable_error_types=["TemporalTimeout:Heartbeat"],
)
_UNTIL_STORED = RetryPolicy(backoff_coefficient=1.2, maximum_interval=timedelta(minutes=1))
"""Soon, for a lease that is about to expire; then seldom, as each try lengthens the history."""
_TOO_LONG = "too long"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """The Temporal workflow that decides which agents of a run are worked on."""

    @workflow.init
    def __init__(self, run: str) -> None:
        self._run = run
        self._news = 0
        self._claim: int | None = None
        self._most_live = 1
        self._live: dict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(self._most_live)
        )
        self._room = asyncio.Semaphore(MAX_PENDING)
        self._pending: dict[asyncio.Task[Any], str] = {}  # with the branch of each
        self._recalled: set[str] = set()
        self._finished = 0
        self._parked: dict[str, Pause] = {}
        self._in_hand: set[str] = set()  # in a group under way, and not yet seen through
        self._steered: set[str] = set()  # with a message or a cancel that they have yet to see
        self._deliveries = 0
        self._cause_to_stop: str | None = None

    @workflow.signal(name=NEWS)
    def news(self) -> None:
        """Temporal lets no workflow end with a signal unseen, so a verb is never lost."""
        self._news += 1

    @workflow.run
    async def run(self, run: str) -> None:
        self._news = 0
        await self._see_through(LEAD, 0, "")
        status = self._cause_to_stop or "waiting"
        is_over = status == "left"
        pause = self._parked.get(LEAD, Pause())
        if status not in ("left", _TOO_LONG):
            is_over = await _in_store(SETTLE, Settlement(run, status, self._claim, pause), bool)
        if is_over and status in ("waiting", "left") and pause.wake_at:
            await self._news_or_time(0, pause.wake_at)
            is_over = False
        if self._news or not is_over:
            workflow.continue_as_new(run)

    async def _see_through(self, agent: str, depth: int, branch: str) -> None:
        """Take an agent as far as it goes. Only the store tells it that a sub-agent has ended.

        `branch` is the key of the lead's group that the agent is in, or is below.
        """
        groups: dict[str, asyncio.Task[None]] = {}
        is_begun = False
        while True:
            groups = {key: task for key, task in groups.items() if not task.done()}
            heard = self._news
            deliveries = self._deliveries
            self._steered.discard(agent)
            report = await self._advance(Job(self._run, agent, not groups), is_begun, branch)
            pause = report.pause or Pause()
            if report.deliveries > self._deliveries:  # any parked agent may have its answer now
                self._deliveries = report.deliveries
                self._parked.clear()
            if report.needs_no_other:
                self._recall(groups.keys() - report.needed.keys())
            for child in report.steered or ():
                self._steered.add(child)
                self._parked.pop(child, None)
            for key, group in report.needed.items():
                ready = [c for c in group.agents if not (c in self._parked or c in self._in_hand)]
                if key in groups and key != agent:  # a map under way keeps to its concurrency
                    ready = [child for child in ready if child in self._steered]
                if ready:
                    self._recalled.discard(key)
                    self._in_hand.update(ready)
                    group = replace(group, agents=ready)
                    work = self._see_group_through(group, depth + 1, branch or key, groups.get(key))
                    groups[key] = asyncio.create_task(work)
            if groups:
                listens = pause != Pause() or report.steered is not None
                await self._until_change([*groups.values()], pause, heard if listens else None)
            elif report.state != "parked":
                if report.pause:
                    self._parked[agent] = pause
                return
            elif agent != LEAD and deliveries != self._deliveries:
                pass  # the lead may have collected its answer since it looked
            elif agent not in self._steered:  # else it may have parked just before that came
                below = [self._parked[id] for b in report.needed.values() for id in b.agents]
                self._parked[agent] = Pause.merge([pause, *below])
                return
            is_begun = True

    async def _until_change(
        self, tasks: list[asyncio.Task[None]], pause: Pause, heard: int | None
    ) -> None:
        """Until a group ends or, for an agent that listens, its own wait may be over."""
        own = [] if heard is None else [self._news_or_time(heard, pause.wake_at)]
        alarms = [*map(asyncio.create_task, own)]
        await workflow.wait(tasks + alarms, return_when=asyncio.FIRST_COMPLETED)
        for alarm in alarms:
            alarm.cancel()

    async def _news_or_time(self, heard: int, until: float | None) -> None:
        seconds = None
        if until is not None:
            left = until - workflow.time()
            seconds = min(max(left, SHORTEST_TIMER_SECONDS), LONGEST_TIMER_SECONDS)
        with suppress(asyncio.TimeoutError):
            await workflow.wait_condition(lambda: self._news != heard, timeout=seconds)

    async def _see_group_through(
        self, group: Group, depth: int, branch: str, earlier: asyncio.Task[None] | None
    ) -> None:
        """It ends with the `earlier` part of the same group, if that is still under way."""

        async def one_by_one(agents: Iterator[str]) -> None:
            while not self._is_stopped(branch) and (agent := next(agents, None)):
                async with self._live[depth]:
                    await self._see_through(agent, depth, branch)
                self._in_hand.discard(agent)

        agents = iter(group.agents)
        width = min(group.at_once, self._most_live)
        await asyncio.gather(*(one_by_one(agents) for _ in range(width)))
        self._in_hand.difference_update(agents)  # those that a stop has left
        if earlier:
            await earlier

    async def _advance(self, job: Job, is_begun: bool, branch: str) -> Report:
        """Until the agent has ended or is parked, on as many workers as that takes."""
        while True:
            async with self._room:
                if self._is_stopped(branch):
                    return Report("unfinished")
                report = await self._attempt(job, is_begun, branch)
            self._finished += 1
            if report.state in ("stopped", "failed", "left"):
                self._stop(report.state)
            elif self._is_too_long():
                self._stop(_TOO_LONG)
            if self._claim is None:
                self._claim = report.claim
                self._most_live = min(report.live, MAX_PENDING)
            if report.state != "unfinished":
                return report
            job = replace(job, deaths=report.deaths, progress=report.progress)
            is_begun = True

    async def _attempt(self, job: Job, is_begun: bool, branch: str) -> Report:
        activity = workflow.start_activity(
            ADVANCE,
            job,
            result_type=Report,
            summary=job.agent,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
            retry_policy=_UNTIL_TAKEN,
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            priority=Priority(priority_key=1 if is_begun else None),  # its cache is expiring
        )
        self._pending[activity] = branch
        try:
            report: Report = await activity
            return report
        except (ActivityError, asyncio.CancelledError) as error:
            if is_cancelled_exception(error):
                if not self._is_stopped(branch):
                    raise
                return Report("unfinished")
            if isinstance(error.__cause__, TimeoutError):
                job = replace(job, deaths=job.deaths + 1)
            else:
                await workflow.sleep(1)  # a store that fails should not be asked again at once
        finally:
            del self._pending[activity]
        # Its open calls fill the run's slots, and those who wait for them may fill every worker.
        return await _in_store(RECLAIM, job, Report)

    def _is_too_long(self) -> bool:
        """Beginning again recalls all that are live, so more than those must have been done."""
        is_worth_it = self._finished >= 2 * self._most_live
        return is_worth_it and workflow.info().is_continue_as_new_suggested()

    def _stop(self, cause: str) -> None:
        """Recall the activities. Each lets its call in flight end, and records it."""
        if not self._cause_to_stop:
            self._cause_to_stop = cause
            for activity, branch in self._pending.items():
                if branch not in self._recalled:
                    activity.cancel()

    def _recall(self, branches: set[str]) -> None:
        """As `_stop`, for some branches only."""
        for activity, branch in self._pending.items():
            if branch in branches and not self._is_stopped(branch):
                activity.cancel()
        self._recalled |= branches

    def _is_stopped(self, branch: str) -> bool:
        return bool(self._cause_to_stop) or branch in self._recalled


async def _in_store(name: str, argument: object, result_type: type[T]) -> T:
    """A short write, which needs neither an agent's slot nor its code."""
    result: T = await workflow.execute_local_activity(
        name,
        argument,
        result_type=result_type,
        start_to_close_timeout=timedelta(minutes=1),
        retry_policy=_UNTIL_STORED,
        # A retry that waits in the worker holds up the workflow's other agents. A timer does not.
        local_retry_threshold=timedelta(milliseconds=1),
    )
    return result
