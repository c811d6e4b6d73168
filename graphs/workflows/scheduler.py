"""One pass through a workflow's function, from the top to its end or to where it must wait.

The function is given one ending at a time, and then runs until it has nothing more to do. An ending
is given only from the history, so a new one is stored first, and the first pass and every later one
see the same endings in the same order.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from jitney.errors import JitneyError, UsageError
from jitney.graphs.execution import Execution
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.branches import Branches, Timer, outside_workflow
from jitney.graphs.workflows.failure import not_caught
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.stored_errors import Rebuilder
from jitney.graphs.workflows.work import Claim, LiveWork, Work
from jitney.log import log
from jitney.memory_store.codec import digest
from jitney.memory_store.threads import to_completion

T = TypeVar("T")
SETTLE_TURNS = 32
"""Turns of the event loop in which the function can react. Each nested gather or wait takes two."""
QUIET_SECONDS = 0.05
"""How long a branch may await something of its own, once all else waits, before the run pauses."""
PATIENCE_SECONDS = 5.0
"""How much longer than before the function may take to come to the next key of its history."""


class Scheduler:
    def __init__(self, execution: Execution, history: History) -> None:
        self.execution, self.history = execution, history
        self.newest_generation = 0
        """The latest retry in which any key that this pass has used was done."""
        self._changed = asyncio.Event()
        self._branches = Branches(self._on_timer)
        self._live, self._errors = LiveWork(execution, history, self._note_activity), Rebuilder()
        self._keys: set[str] = set()
        self._open: dict[str, Claim] = {}  # by the digest of the key
        self._undispatched: dict[Claim, None] = {}
        self._loose: list[tuple[tuple[float, float], int, Claim]] = []  # a heap
        self._held: set[Claim] = set()  # cancelled in an earlier pass, and not yet in this one
        self._timers: dict[Timer, Claim] = {}
        self._due: list[Timer] = []
        self._callers: set[asyncio.Task[Any]] = set()
        self._given: list[Claim] = []
        self._gone_past = 0  # how many of those had been given when it last went on to new work
        self._order = itertools.count()
        self._is_replaying, self._is_closing = True, False
        self._turns_left, self._stored_before = SETTLE_TURNS, history.length
        self._began = self._last_given = self._last_active = time.monotonic()
        self._task = asyncio.current_task()

    # What the workflow calls, through its Context.

    def claim(self, key: str) -> None:
        self._refuse_if_closing()
        if key in self._keys:
            raise UsageError(
                f"The key {key!r} is used twice. In a loop, put the item in the key; "
                "to call a workflow again, give it a key with ctx.step(key, workflow, ...)."
            )
        self._keys.add(key)
        self._gone_past = len(self._given)

    async def perform(self, work: Work) -> Any:
        """Wait for the ending of some work, recorded or new. Returns its detail, or raises."""
        delivered, caller = asyncio.Event(), asyncio.current_task()
        claim = Claim(work, delivered.set, outside_workflow(), self._lag(self._last_given))
        self.newest_generation = max(self.newest_generation, work.generation)
        self._open_claim(claim)
        self._branches.note_claim(work.key)
        self._stir()
        cancel = None
        assert caller
        self._callers.add(caller)
        try:
            while not delivered.is_set():
                try:
                    await delivered.wait()
                except asyncio.CancelledError as error:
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

    # The pass.

    async def run(self, body: Coroutine[Any, Any, T]) -> T | Wait:
        """Returns what the function returns, or what it waits for. Raises what it raises."""
        with self._branches.running(body) as main:
            main.add_done_callback(lambda _: self._note_activity())
            try:
                wait = await self._schedule(main)
            finally:
                await to_completion(self._close(main))
        if self._live.fault:
            raise self._live.fault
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
            await self._forget_what_failed(error)
            raise

    async def _schedule(self, main: asyncio.Task[Any]) -> Wait | None:
        while not self._live.fault:
            await self._settle()
            if self._is_over(main):
                await self._drain()
                return None if main.done() else Wait()
            if not (self._is_replaying and self.history.unseen):
                self._dispatch()
            if self.history.unseen:
                await self._give_next()
            elif not await self._wait_for_change():
                self._log_stragglers()
                return Wait.merge(self._live.waits.values())
        return None

    async def _settle(self) -> None:
        """Let the function run until it has stopped using keys."""
        while self._turns_left:
            await asyncio.sleep(0)
            self._turns_left -= 1
        for timer in self._branches.name_timers():
            recorded = self.history.ending(timer.key, "")
            if recorded or timer.is_live:
                work = Work(timer.key, "", self.history.generation, recorded)
                self._timers[timer] = Claim(work, timer.fire, lag=timer.lag)
                self._open_claim(self._timers[timer])
        self._changed.clear()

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
                after=self._given[-1].work.key if self._given else "its start",
            )
            await self.history.loosen(ending.position)

    def _give(self, id: str, claim: Claim) -> None:
        del self.history.unseen[id], self._open[id]
        self._undispatched.pop(claim, None)
        self._given.append(claim)
        if claim.work.approval:  # a person has acted on all that came before
            self._gone_past = len(self._given)
        claim.deliver()
        self._turns_left, self._last_given = SETTLE_TURNS, time.monotonic()
        if not claim.is_timer:
            self._note_activity()

    def _dispatch(self) -> None:
        """Put the next loose ending in order. With none left, start the work that is new."""
        for claim in [claim for claim in self._undispatched if claim.ending]:
            del self._undispatched[claim]
            assert claim.ending
            if claim.ending.outcome == "cancelled" and not claim.is_cancelled:
                self._held.add(claim)
            else:
                rank = self.history.rank(claim.work.key, claim.ending, claim.work.ended)
                heapq.heappush(self._loose, (rank, next(self._order), claim))
        if self._is_replaying and self._live.is_storing:
            return
        self._is_replaying = bool(self._loose)
        if self._loose:
            return self._live.store(heapq.heappop(self._loose)[-1])
        if self.execution.draining.is_set():  # time stands still, so that a halt decides nothing
            return
        new, due, self._undispatched, self._due = self._undispatched, self._due, {}, []
        for claim in new:
            if claim.is_cancelled:
                claim.end("cancelled")
                self._live.store(claim)
            else:
                self._start(claim)
        for timer in due:
            if timer.is_live and not (claim := self._timers[timer]).ending:
                claim.end("value")
                self._live.store(claim)

    async def _wait_for_change(self) -> bool:
        """False if the run is to pause. That is a guess only for a branch that is not in `ctx`."""
        is_draining = self.execution.draining.is_set()
        may_be_cancelled = self._held and any(timer.is_live for timer in self._timers)
        if self._live.is_busy or (may_be_cancelled and not is_draining):
            return await self._changes_by(None)
        if self._live.waits or is_draining:
            return await self._changes_by(self._last_active + self._quiet_seconds())
        if not await self._changes_by(self._last_active + PATIENCE_SECONDS if self._held else None):
            keys = ", ".join(repr(claim.work.key) for claim in self._held)
            log.warning("the workflow no longer cancels this work, so it is done", keys=keys)
            while self._held:
                claim = self._held.pop()
                self._undispatched[claim] = claim.ending = None
        return True

    async def _drain(self) -> None:
        """The function has ended. What is in flight is being paid for, so it may end too."""
        self.execution.draining.set()
        while self._live.is_busy and not self._live.fault:
            self._changed.clear()
            await self._changed.wait()

    async def _close(self, main: asyncio.Task[Any]) -> None:
        self._is_closing, tasks = True, list(dict.fromkeys([main, *self._callers]))
        self._branches.close()
        for task in tasks:
            task.cancel()
        for timer in self._timers:
            if timer.is_due:
                timer.fire()
        await self._live.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _forget_what_failed(self, failure: Exception) -> None:
        settled, last = self._given[: self._gone_past], self._given[self._gone_past :]
        if any(ending.position <= self._stored_before for ending in self.history.unseen.values()):
            settled, last = self._given, []  # an earlier pass did go on from here
        else:
            last += [self._open[id] for id in self.history.unseen]
        if claims := not_caught(failure, settled, last):
            first = min(claim.ending.position for claim in claims if claim.ending)
            await self.history.loosen(first, [claim.work.key for claim in claims])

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
        if claim.ending or not claim.is_timer:
            self._undispatched[claim] = None

    def _cancel(self, claim: Claim) -> None:
        if not claim.is_cancelled:
            claim.is_cancelled, claim.lag = True, claim.lag + self._lag(self._began)
            claim.cancelled_by = self._given[-1] if self._given else None
        if claim.task:
            claim.task.cancel()
        elif claim in self._held:
            self._held.remove(claim)
            self._undispatched[claim] = None
        self._stir()

    def _on_timer(self, timer: Timer) -> None:
        if timer.is_due:
            self._due.append(timer)
        else:
            timer.lag = self._lag(self._last_given)
            self._turns_left = self._turns_left or SETTLE_TURNS
        self._changed.set()

    def _stir(self) -> None:
        """The function has done something, and may be about to do more."""
        self._turns_left = SETTLE_TURNS
        self._note_activity()

    def _note_activity(self) -> None:
        self._last_active = time.monotonic()
        self._changed.set()

    def _lag(self, since: float) -> float:
        return 0 if self._turns_left else time.monotonic() - since

    async def _changes_by(self, moment: float | None) -> bool:
        changed = asyncio.create_task(self._changed.wait())
        try:  # not by asyncio.timeout, whose cancel would pass for the end of the pass
            await asyncio.wait([changed], timeout=moment and moment - time.monotonic())
        finally:
            changed.cancel()
        return self._changed.is_set()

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
