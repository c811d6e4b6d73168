"""Taking a pass as far as it can go: to the end of its function, or to where it must wait.

The function is given one ending at a time, and then runs until its loop is idle. An ending is given
only from the history, so a new one is stored first, and the first pass and every later one see the
same endings in the same order.
"""

import asyncio
import time
from contextlib import suppress
from contextvars import copy_context

from jitney.graphs.agent.runner import Runner
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.asyncio_timers import Timer
from jitney.graphs.workflows.event_loop import between_tasks
from jitney.graphs.workflows.live_work import LiveWork
from jitney.graphs.workflows.passes import Pass
from jitney.graphs.workflows.work import Claim
from jitney.log import log
from jitney.memory_store.run.record import Record
from jitney.memory_store.threads import to_completion

SLICE_SECONDS = 0.02
"""How long a replay keeps the host's loop to itself."""
SLEEP_SECONDS = 1.0
MOST_SLEEPS = 20
"""How long and how often `asyncio.sleep` may put off a pause."""


class Scheduler:
    """One owner's work on a pass."""

    def __init__(self, current: Pass, runner: Runner) -> None:
        self._pass = current
        self._claims = current.claims
        self._history = current.history
        self._loop = current.claims.loop
        self._execution = runner.execution
        self._record: Record | None = runner.execution.record
        self._variables = copy_context()
        self._changed = asyncio.Event()
        self._live = LiveWork(runner, self._changed.set)
        self._due: list[Timer] = []
        self._sleep_left = SLEEP_SECONDS
        self._is_replaying = True
        """Recorded endings remain, so no new work starts yet."""

    async def run(self) -> Wait | None:
        """Returns what the pass waits for, or None once its function has ended."""
        self._loop.on_misuse = self._changed.set
        try:
            wait = await self._schedule()
        finally:
            await to_completion(self._leave())
        if fault := self._live.fault or self._loop.misuse:
            raise fault
        return wait

    async def _schedule(self) -> Wait | None:
        while not (self._live.fault or self._loop.misuse):
            self._changed.clear()
            if not self._pass.main or self._claims.next_in_order() or self._is_computing():
                await between_tasks(self._give_endings)
            if self._loop.misuse:
                break
            if not (self._is_replaying and self._history.unseen):
                self._dispatch()
            if self._is_over():  # what is in flight is being paid for, so it may end first
                self._claims.has_ended = True
                self._execution.draining.set()
                if not self._live.is_working:
                    break
            if self._history.unseen:
                await self._loosen_if_astray()
            elif self._live.ended or self._history.has_unwritten:
                await self._store()
            elif not await self._wait_for_change():
                return self._pause()
        return None

    def _give_endings(self) -> None:
        """Give the function its next ending and, during a replay, as many more as a slice holds."""
        claims = self._claims
        if not self._pass.main:
            claims.react(self._pass.begin)
        elif self._is_computing():
            self._loop.advance_to(self._loop.seconds_at_work())  # it may be watching the clock
            claims.react()
        until = time.monotonic() + SLICE_SECONDS
        while (claim := claims.next_in_order()) and not (self._is_replaying and self._is_over()):
            claims.give(claim)
            if not self._is_replaying or time.monotonic() > until:
                return

    async def _loosen_if_astray(self) -> None:
        """The loop is idle. So if the function has not come to the next key, it never will."""
        if self._claims.next_in_order() or self._is_computing():
            return
        id, ending = next(iter(self._history.unseen.items()))
        claim = self._claims.open.get(id)
        if not claim or claim.ending is ending:  # else it has new arguments, or is being retried
            log.warning(
                "the workflow no longer comes to its next recorded key; has its code changed?",
                run=self._execution.run.id,
                after=self._claims.last_key,
            )
        await self._history.loosen(self._record, ending.position)

    def _dispatch(self) -> None:
        """Put the next loose ending in order. With none left, start the new work."""
        dispatcher = self._claims.dispatcher
        if self._is_replaying and self._live.ended:
            return
        if claim := dispatcher.next_loose():
            self._is_replaying = True
            self._loop.timers.stop_clock()
            self._live.ended.append(claim)
            return
        self._is_replaying = False
        self._loop.timers.start_clock()
        for claim in dispatcher.take_new(only_cancelled=self._execution.draining.is_set()):
            if claim.is_cancelled:
                claim.end("cancelled")
                self._live.ended.append(claim)
            else:
                self._start(claim)
        self._fire_timers()

    def _fire_timers(self) -> None:
        due = [timer for timer in self._due + self._loop.timers.pop_due() if timer.is_live]
        self._due = []
        for timer in due:
            if self._claims.has_ending(timer):
                continue
            if self._may_fire(timer):
                claim = self._claims.claim_timer(timer)
                claim.end("value", timer.detail)
                self._live.ended.append(claim)
            else:
                self._due.append(timer)

    def _may_fire(self, timer: Timer) -> bool:
        if self._execution.draining.is_set():  # time stands still for work that a halt has stopped
            return self._live.is_working_under(timer.branch)
        if self._live.is_working or not self._must_wait() or self._cancels_held(timer):
            return True
        if self._sleep_left <= 0:  # else a branch that polls would put the pause off for ever
            return False
        self._sleep_left -= max(timer.seconds, SLEEP_SECONDS / MOST_SLEEPS)
        return True

    async def _store(self) -> None:
        """Add what has ended to the history. What ends during the write shares the next one."""
        ended = self._live.ended
        self._live.ended = []
        appending = self._history.append(self._record, ended, self._loop.seconds_at_work())
        await (appending if self._execution.record.off_loop.is_direct else to_completion(appending))

    async def _wait_for_change(self) -> bool:
        """False if nothing more can happen in this process, so that the run is to pause."""
        if self._is_computing():
            return True
        timers = self._loop.timers
        if not self._live.is_working:
            live = timers.live()
            if self._must_wait():
                if self._execution.draining.is_set() or not any(map(self._ends_first, live)):
                    return False
            elif self._claims.dispatcher.held and not any(map(self._cancels_held, live)):
                self._release_held()
                return True
            elif not (live or self._live.waits):
                self._loop.refuse("what none of its branches will bring about, such as a thread")
                return True
        with suppress(TimeoutError):
            async with asyncio.timeout(timers.seconds_to_next()):
                await self._changed.wait()
        return True

    def _must_wait(self) -> bool:
        """Whether the run is halted, or some work waits for what this process cannot give."""
        is_waiting = not all(claim.work.is_timeout for claim in self._live.waits)
        return is_waiting or self._execution.draining.is_set()

    def _is_computing(self) -> bool:
        """Whether the function has more to do, and no work whose ending it may be polling for."""
        if self._loop.is_idle or self._is_over():
            return False
        return all(claim.work.is_timeout for claim in self._claims.open.values())

    def _ends_first(self, timer: Timer) -> bool:
        """Whether the run waits for a timer before it pauses. The others stand still."""
        is_short = self._sleep_left > 0 and timer.seconds <= self._sleep_left
        return (timer.is_sleep and is_short) or self._cancels_held(timer)

    def _cancels_held(self, timer: Timer) -> bool:
        """A cancel that has no place in the history has no recorded cause. It may be this timer."""
        held = self._claims.dispatcher.held
        return any(c.ending and not c.ending.position and c.is_under(timer.branch) for c in held)

    def _release_held(self) -> None:
        keys = ", ".join(repr(claim.work.key) for claim in self._claims.dispatcher.held)
        log.warning("the workflow no longer cancels this work, so it is done", keys=keys)
        self._claims.dispatcher.release_held()

    def _pause(self) -> Wait:
        timers = [timer for timer in self._loop.timers.live() + self._due if timer.is_live]
        if timers and not self._execution.draining.is_set():
            log.warning(
                "asyncio's timers stand still during a pause; use ctx.sleep or ctx.timeout",
                run=self._execution.run.id,
                set_in="; ".join(
                    f"{t.branch.function}, after {t.branch.after!r}" for t in timers[:5]
                ),
            )
        return Wait.merge(self._live.waits.values())

    async def _leave(self) -> None:
        """Store what has ended, and leave the rest as the next owner should find it."""
        self._loop.timers.stop_clock()
        self._loop.timers.put_back(self._due)
        for claim in await self._live.close():
            claim.task = None
            if not claim.is_dropped:
                self._claims.dispatcher.add(claim)
        if (self._live.ended or self._history.has_unwritten) and not self._live.fault:
            await self._store()

    # What a dry run does in another way.

    def _is_over(self) -> bool:
        return bool(self._pass.main and self._pass.main.done())

    def _start(self, claim: Claim) -> None:
        self._live.start(claim, self._pass.variables_for(claim, self._variables))


class DryRun(Scheduler):
    """A replay that ends once the agent `wanted` is defined. It does no work, and stores nothing.

    That is how a worker learns the definition of an agent that the workflow made on another.
    """

    def __init__(self, current: Pass, runner: Runner, wanted: str) -> None:
        super().__init__(current, runner)
        self._record = None
        self._wanted = wanted

    def _is_over(self) -> bool:
        return super()._is_over() or self._wanted in self._pass.agents.definitions

    def _start(self, claim: Claim) -> None:
        self._live.waits[claim] = Wait()
