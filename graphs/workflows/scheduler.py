"""One pass through a workflow's function, from the top to its end or to where it must wait.

The function is given one ending at a time, and then runs until it has nothing more to do. An ending
is given only from the history, so a new one is stored first, and the first pass and every later one
see the same endings in the same order.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from jitney.errors import JitneyError, UsageError
from jitney.graphs.execution import Execution
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.branches import Branches, Timer, outside_workflow
from jitney.graphs.workflows.dispatcher import Dispatcher
from jitney.graphs.workflows.failure import to_try_again
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.stored_errors import Rebuilder
from jitney.graphs.workflows.work import Claim, LiveWork, Work
from jitney.log import log
from jitney.memory_store.codec import digest
from jitney.memory_store.threads import to_completion

T = TypeVar("T")
MOST_TURNS = 200
"""Turns of the event loop in which the function may react to an ending. More is a busy loop."""
QUIET_SECONDS = 0.05
"""How long a branch may await something of its own, once all else waits, before the run pauses."""
PATIENCE_SECONDS = 5.0
"""How much longer than before the function may take to come to the next key of its history."""


class Scheduler:
    def __init__(self, execution: Execution, history: History) -> None:
        self.execution, self.history = execution, history
        self._changed, self._errors = asyncio.Event(), Rebuilder()
        self._branches = Branches(self._on_timer)
        self._live = LiveWork(execution, history, self._changed.set)
        self._dispatcher = Dispatcher(history, self._live, self._changed.set)
        self._keys: set[str] = set()
        self._open: dict[str, Claim] = {}  # by the digest of the key
        self._callers: set[asyncio.Task[Any]] = set()
        self._given: list[Claim] = []
        self._passed = 0  # how many had been given when the function last went on to new work
        self._is_reacting, self._has_ended, self._is_closing = True, False, False
        self._began = self._last_given = self._last_active = time.monotonic()
        self._task = asyncio.current_task()

    # What the workflow calls, through its Context.

    def use_key(self, key: str) -> None:
        self._refuse_if_closing()
        if key in self._keys:
            raise UsageError(
                f"The key {key!r} is used twice. In a loop, put the item in the key; "
                "to call a workflow again, give it a key with ctx.step(key, workflow, ...)."
            )
        self._keys.add(key)
        self._note_going_on()

    async def perform(self, work: Work) -> Any:
        """Wait for the ending of some work, recorded or new. Returns its detail, or raises."""
        delivered, caller, cancel = asyncio.Event(), asyncio.current_task(), None
        lag, branches = self._lag(self._last_given), self._branches.note_use(work.key)
        claim = Claim(work, delivered.set, outside_workflow(), lag, branches)
        self.history.newest_generation = max(self.history.newest_generation, work.generation)
        self._open_claim(claim)
        self._note_activity()
        assert caller
        self._callers.add(caller)
        try:
            while not delivered.is_set():
                try:
                    await delivered.wait()
                except asyncio.CancelledError as error:  # it is raised once it is in the history
                    self._refuse_if_closing()
                    cancel = error
                    self._cancel(claim)
        finally:
            self._callers.discard(caller)
        self._branches.note_end(work.key)
        ending = claim.ending
        assert ending
        if cancel and not ending.outlived_cancel:
            raise cancel
        if ending.outcome == "error":
            claim.error = claim.error or self._errors.rebuild(ending.detail)
            raise claim.error
        return ending.detail

    @contextmanager
    def alarm(self, work: Work, ring: Callable[[], None]) -> Iterator[None]:
        """Call `ring` if the work's ending is given before the block has ended."""

        def deliver() -> None:
            if not claim.is_dropped:
                ring()

        claim = Claim(work, deliver, outside_workflow(), self._lag(self._last_given))
        self._open_claim(claim)
        self._note_activity()
        try:
            yield
        finally:
            claim.is_dropped = True
            self._dispatcher.remove(claim)
            if claim.task:
                claim.task.cancel()
            if not self._is_closing and (claim.task or self.history.step(work.key)):
                self.history.forget_step(work.key)  # a block that is done again gets its time again

    # The pass.

    async def run(self, body: Coroutine[Any, Any, T]) -> T | Wait:
        """Returns what the function returns, or what it waits for. Raises what it raises."""
        recorded_before = self.history.length
        with self._branches.running(body) as main:
            main.add_done_callback(lambda _: self._changed.set())
            try:
                wait = await self._schedule(main)
            finally:
                await to_completion(self._close(main))
        if self._live.fault:
            raise self._live.fault
        await self.history.flush()
        if wait:
            return wait
        try:
            if main.cancelled():
                raise JitneyError(
                    "The workflow let a CancelledError out. Catch it where it cancels."
                )
            result: T = main.result()
            return result
        except Exception as error:
            await self._forget_what_failed(error, recorded_before)
            raise

    async def _schedule(self, main: asyncio.Task[Any]) -> Wait | None:
        """Returns what the pass waits for, unless the function has ended."""
        while not self._live.fault:
            await self._let_it_react()
            if not (self._dispatcher.is_replaying and self.history.unseen):
                self._dispatch()
            if self._is_over(main):  # what is in flight is being paid for, so it may end first
                self._has_ended = True
                self.execution.draining.set()
                if not self._live.is_working:
                    return None if main.done() else Wait()
            if self.history.unseen:
                await self._give_next()
            elif not await self._wait_for_change():
                self._log_stragglers()
                return Wait.merge(self._live.waits.values())
        return None

    async def _let_it_react(self) -> None:
        """Let the function run until none of its branches can, and take in the timers it made."""
        self._is_reacting = True
        for _ in range(MOST_TURNS):
            if not self._branches.has_moved:
                break
            self._branches.has_moved = False
            await asyncio.sleep(0)
        self._is_reacting = False
        for timer in self._branches.name_timers():
            recorded = self.history.ending(timer.key, "")
            if recorded or timer.is_live:
                work = Work(timer.key, "", self.history.generation, recorded)
                self._open_claim(Claim(work, timer.fire, lag=timer.lag, timer=timer))
        self._changed.clear()

    def _dispatch(self) -> None:
        dispatcher, is_draining = self._dispatcher, self.execution.draining.is_set()
        dispatcher.replay_loose()
        if dispatcher.is_replaying:
            return
        dispatcher.start_new(None if is_draining else self._start)
        if is_draining:  # time stands still for the work that the halt has stopped
            dispatcher.fire_due(lambda timer: self._live.is_working_under(timer.branch))
        elif self._live.is_working or time.monotonic() < self._pause_at():
            dispatcher.fire_due(lambda timer: True)

    async def _give_next(self) -> None:
        """Give the function the next ending in its history, once it has come to that key."""
        id, ending = next(iter(self.history.unseen.items()))
        claim = self._open.get(id)
        if claim and claim.ending is ending:
            if claim.is_cancelled or ending.outcome != "cancelled":
                return self._give(id, claim)
        elif claim:  # it has other arguments now, or a retry has it done again
            return await self.history.loosen(ending.position)
        if not await self._changes_by(self._last_given + 2 * ending.lag + PATIENCE_SECONDS):
            log.warning(
                "the workflow no longer comes to its next recorded key; has its code changed?",
                run=self.execution.run.id,
                after=next((c.work.key for c in reversed(self._given) if not c.timer), "its start"),
            )
            await self.history.loosen(ending.position)

    def _give(self, id: str, claim: Claim) -> None:
        del self.history.unseen[id], self._open[id]
        self._dispatcher.remove(claim)
        self._given.append(claim)
        self._last_given = time.monotonic()
        if claim.work.is_answer:  # a person has acted on all that came before
            self._note_going_on()
        if not claim.timer:  # else a branch that polls would put the pause off for ever
            self._note_activity()
        claim.deliver()

    async def _wait_for_change(self) -> bool:
        """False if the run is to pause. That is a guess only for a branch that is not in `ctx`."""
        live, held = self._live, self._dispatcher.held
        if live.is_working or live.is_storing or self._awaits_format_1_timeout():
            return await self._changes_by(None)
        if (pause_at := self._pause_at()) < math.inf:
            if time.monotonic() >= pause_at:
                return False
            await self._changes_by(pause_at)
            return True
        lag = max((claim.ending.lag for claim in held if claim.ending), default=None)
        patience = None if lag is None else self._last_active + 2 * lag + PATIENCE_SECONDS
        if not await self._changes_by(patience):
            keys = ", ".join(repr(claim.work.key) for claim in held)
            log.warning("the workflow no longer cancels this work, so it is done", keys=keys)
            self._dispatcher.release_held()
        return True

    def _pause_at(self) -> float:
        is_draining = self.execution.draining.is_set()
        is_waiting = is_draining or not all(claim.is_timeout for claim in self._live.waits)
        if not is_waiting or self._awaits_format_1_timeout():
            return math.inf
        return self._last_active + self._quiet_seconds()

    def _awaits_format_1_timeout(self) -> bool:
        """Format 1 recorded no timers, so the one that cancelled a key must be waited out again."""
        old = [c for c in self._dispatcher.held if c.ending and not c.ending.position]
        timers = [timer for timer in self._dispatcher.timers if timer.is_live] if old else []
        is_guarded = any(timer.branch in claim.branches for claim in old for timer in timers)
        return is_guarded and not self.execution.draining.is_set()

    async def _close(self, main: asyncio.Task[Any]) -> None:
        self._is_closing, tasks = True, list(dict.fromkeys([main, *self._callers]))
        self._branches.close()
        for task in tasks:
            task.cancel()
        for timer in self._dispatcher.timers:
            if timer.is_due:
                timer.fire()
        await self._live.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _forget_what_failed(self, failure: Exception, recorded_before: int) -> None:
        unseen = self.history.unseen
        if any(ending.position <= recorded_before for ending in unseen.values()):
            claims, passed = self._given, len(self._given)  # an earlier pass did go on from here
        else:
            claims, passed = self._given + [self._open[id] for id in unseen], self._passed
        if again := to_try_again(failure, claims, passed):
            first = min(claim.ending.position for claim in again if claim.ending)
            await self.history.loosen(first, [claim.work.key for claim in again])

    # What a dry run does in another way.

    def _is_over(self, main: asyncio.Task[Any]) -> bool:
        return main.done()

    def _start(self, claim: Claim) -> None:
        self._live.start(claim)

    def _quiet_seconds(self) -> float:
        return QUIET_SECONDS

    # Bookkeeping.

    def _open_claim(self, claim: Claim) -> None:
        self._open[digest(claim.work.key)], claim.ending = claim, claim.work.recorded
        self._dispatcher.add(claim)

    def _cancel(self, claim: Claim) -> None:
        if not claim.is_cancelled:
            # Whatever cancelled it from outside the history may have been timing the whole pass.
            claim.is_cancelled, claim.lag = True, max(claim.lag, self._lag(self._began))
            claim.cancelled_by = self._given[-1] if self._given else None
        if claim.task:
            claim.task.cancel()
        self._dispatcher.note_cancel(claim)
        self._note_activity()

    def _on_timer(self, timer: Timer) -> None:
        if timer.is_due:
            self._dispatcher.note_due(timer)
        else:
            timer.lag = self._lag(self._last_given)
            self._changed.set()

    def _note_activity(self) -> None:
        self._last_active = time.monotonic()
        self._changed.set()

    def _note_going_on(self) -> None:
        if not self._has_ended:
            self._passed = len(self._given)

    def _lag(self, since: float) -> float:
        return 0 if self._is_reacting else time.monotonic() - since

    async def _changes_by(self, moment: float | None) -> bool:
        """Not by asyncio.timeout, whose cancel would pass for the end of the pass."""
        is_late = False

        def give_up() -> None:
            nonlocal is_late
            is_late = not self._changed.is_set()
            self._changed.set()

        loop = asyncio.get_running_loop()
        timer = None if moment is None else loop.call_later(moment - time.monotonic(), give_up)
        try:
            await self._changed.wait()
        finally:
            if timer:
                timer.cancel()
        return not is_late

    def _refuse_if_closing(self) -> None:
        """A `finally` block that runs at a pause must leave its keys for the real end."""
        if self._is_closing or (self._task and self._task.cancelling()):
            raise asyncio.CancelledError

    def _log_stragglers(self) -> None:
        if stragglers := self._branches.stragglers():
            log.warning(
                "a branch that awaits something other than ctx is paused with the rest",
                run=self.execution.run.id,
                branches="; ".join(stragglers[:5]),
            )
