"""The workflow's side of a pass: it claims keys, and is given their endings one at a time."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from jitney.errors import UsageError
from jitney.graphs.values.errors import Rebuilder
from jitney.graphs.workflows.asyncio_timers import Timer, TimerKeys
from jitney.graphs.workflows.dispatcher import Dispatcher
from jitney.graphs.workflows.event_loop import WorkflowLoop
from jitney.graphs.workflows.history import History, id_of
from jitney.graphs.workflows.work import Claim, Work


class Claims:
    """The keys that the function has used in one pass. Nothing here touches the store."""

    def __init__(self, loop: WorkflowLoop, history: History) -> None:
        self.loop = loop
        self.history = history
        self.dispatcher = Dispatcher()
        self.open: dict[str, Claim] = {}
        """By id."""
        self.last_given: Claim | None = None
        self.last_key = "its start"
        self.setbacks: list[Claim] = []
        """The errors, cancels and timeouts that it has been given."""
        self.passed = 0
        """How many of those it had been given when it last went on to new work."""
        self.has_ended = False
        self.is_closing = False
        self._keys: set[str] = set()
        self._timer_keys = TimerKeys()
        self._errors = Rebuilder()

    # What the function calls, through its Context.

    def use_key(self, key: str) -> None:
        self._refuse_if_closing()
        if not self.loop.is_running():
            raise UsageError(
                f"{key!r} is used inside a step. A function that takes ctx is a workflow: mark it "
                "with @workflow."
            )
        if key in self._keys:
            raise UsageError(
                f"The key {key!r} is used twice. In a loop, put the item in the key; "
                "to call a workflow again, give it a key with ctx.step(key, workflow, ...)."
            )
        self._keys.add(key)
        self._note_going_on()

    async def perform(self, work: Work) -> Any:
        """Wait for the ending of some work, recorded or new. Returns its value, or raises."""
        claim = self._claim(work)
        self._timer_keys.note_use(claim.branch, work.key)
        cancel = None
        while not claim.is_given:
            try:
                claim.given = self.loop.create_future()
                await claim.given
            except asyncio.CancelledError as error:  # it is raised once it is in the history
                self._refuse_if_closing()
                cancel = error
                self._cancel(claim)
        self._timer_keys.note_end(claim.branch, work.key)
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
        claim = self._claim(work)
        claim.ring = ring
        try:
            yield
        finally:
            claim.is_dropped = True
            self.dispatcher.remove(claim)
            if claim.task:
                claim.task.cancel()
            if not self.is_closing:  # a block that is done again gets its time again
                self.history.forget_start(work.key)

    # What the scheduler calls.

    def react(self, first: Callable[[], object] = lambda: None) -> None:
        """Let the function run until it is idle, and take in the timers that it has set."""
        self.loop.run_until_idle(first)
        timers = self.loop.timers.unnamed
        self._timer_keys.name(timers, self._timer_detail)
        for timer in timers:
            if recorded := self.history.ending("timer", timer.key, ""):
                claim = self.claim_timer(timer)
                claim.ending = recorded
                self.dispatcher.add(claim)
        timers.clear()

    def next_in_order(self) -> Claim | None:
        """The claim for the next ending of the history, if the function has come to it."""
        id, ending = next(iter(self.history.unseen.items()), ("", None))
        claim = self.open.get(id)
        if not (claim and ending and claim.ending is ending):
            return None
        return claim if claim.is_cancelled or ending.outcome != "cancelled" else None

    def give(self, claim: Claim) -> None:
        id, ending = self.history.unseen.popitem(last=False)
        self.history.given = ending.position
        self.history.newest_generation = max(self.history.newest_generation, claim.work.generation)
        self.loop.advance_to(ending.clock)
        del self.open[id]
        self.dispatcher.remove(claim)
        claim.is_given = True
        self.last_given = claim
        if not claim.timer:
            self.last_key = claim.work.key
        if claim.is_setback:
            self.setbacks.append(claim)
        if claim.work.is_answer:  # a person has acted on all that came before
            self._note_going_on()
        self.react(claim.deliver)

    def claim_timer(self, timer: Timer) -> Claim:
        work = Work("timer", timer.key, "", self.history.generation, None, is_timeout=True)
        claim = Claim(work, timer.branch, timer=timer, ring=partial(self.loop.fire, timer))
        return self._open(claim)

    def has_used(self, key: str) -> bool:
        return key in self._keys

    def has_ending(self, timer: Timer) -> bool:
        claim = self.open.get(id_of(timer.key))
        return bool(claim and claim.ending)

    def close(self) -> None:
        self.is_closing = True
        self.loop.close()

    def _timer_detail(self, key: str) -> Any:
        ending = self.history.ending("timer", key, "")
        return ending and ending.detail

    def _claim(self, work: Work) -> Claim:
        branch = self.loop.current_branch()
        claim = Claim(work, branch, copy_context() if work.may_run else None, ending=work.recorded)
        self.dispatcher.add(claim)
        return self._open(claim)

    def _open(self, claim: Claim) -> Claim:
        claim.after = self.history.given
        self.open[id_of(claim.work.key)] = claim
        return claim

    def _cancel(self, claim: Claim) -> None:
        if not claim.is_cancelled:
            claim.is_cancelled = True
            claim.cancelled_by = self.last_given
        if claim.task:
            claim.task.cancel()
        self.dispatcher.note_cancel(claim)

    def _note_going_on(self) -> None:
        if not self.has_ended:
            self.passed = len(self.setbacks)

    def _refuse_if_closing(self) -> None:
        """A `finally` block that runs at a pause must leave its keys for the real end."""
        if self.is_closing:
            raise asyncio.CancelledError
