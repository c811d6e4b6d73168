"""What becomes of a claim that the ordered history does not answer.

If it has a loose ending, that is put back in order. If it was cancelled before, it is held until it
is cancelled again. Otherwise its work is done, or its timer is waited for.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Callable

from jitney.graphs.workflows.branches import Timer
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Claim, LiveWork


class Dispatcher:
    def __init__(self, history: History, live: LiveWork, on_change: Callable[[], None]) -> None:
        self._history, self._live, self._on_change = history, live, on_change
        self._new: dict[Claim, None] = {}  # a set that keeps its order
        self._loose: list[tuple[tuple[float, float], int, Claim]] = []  # a heap
        self._arrival = itertools.count()
        self._due: list[Timer] = []
        self._live_since = 0.0
        self.timers: dict[Timer, Claim] = {}
        self.held: set[Claim] = set()
        self.is_replaying = True
        """Recorded endings remain, so no new work starts yet."""

    def add(self, claim: Claim) -> None:
        if claim.timer:
            self.timers[claim.timer] = claim
        if claim.ending or not claim.timer:
            self._new[claim] = None

    def remove(self, claim: Claim) -> None:
        self._new.pop(claim, None)
        if claim.timer:
            del self.timers[claim.timer]

    def note_due(self, timer: Timer) -> None:
        self._due.append(timer)
        self._on_change()

    def note_cancel(self, claim: Claim) -> None:
        if claim in self.held:
            self.held.remove(claim)
            self._new[claim] = None

    def release_held(self) -> None:
        """Have their work done after all."""
        while self.held:
            claim = self.held.pop()
            claim.ending = None
            self._new[claim] = None

    def replay_loose(self) -> None:
        """Put the first of the loose endings back in order. With none left, the replay is over."""
        for claim in [claim for claim in self._new if claim.ending]:
            del self._new[claim]
            assert claim.ending
            if claim.ending.outcome == "cancelled" and not claim.is_cancelled:
                self.held.add(claim)
            else:
                rank = self._history.rank(claim.work.key, claim.ending, claim.work.ended)
                heapq.heappush(self._loose, (rank, next(self._arrival), claim))
        if self.is_replaying and self._live.is_storing:
            return
        while self._loose:
            claim = heapq.heappop(self._loose)[-1]
            if claim.is_dropped:
                continue
            if claim.timer and any(claim.timer.branch in new.branches for new in self._new):
                claim.ending = None  # what it cut short is done afresh, so it gets its time afresh
                self._due += [claim.timer] if claim.timer.is_due else []
            else:
                self.is_replaying = True
                return self._live.store(claim)
        if self.is_replaying:
            self.is_replaying, self._live_since = False, time.monotonic()

    def start_new(self, start: Callable[[Claim], None] | None) -> None:
        """Start the claims that have no ending. With no `start`, only end the cancelled ones."""
        for claim in list(self._new):
            if claim.is_cancelled:
                claim.end("cancelled")
                self._live.store(claim)
            elif start:
                start(claim)
            else:
                continue
            del self._new[claim]

    def fire_due(self, may_fire: Callable[[Timer], bool]) -> None:
        due, self._due = self._due, []
        for timer in due:
            claim = self.timers.get(timer)
            if not (claim and timer.is_live) or claim.ending:
                continue
            if timer.began < self._live_since:  # the replay held up the work that it guards
                timer.began = self._live_since
                left = timer.began + timer.seconds - time.monotonic()
                asyncio.get_running_loop().call_later(left, self.note_due, timer)
            elif may_fire(timer):
                claim.end("value")
                self._live.store(claim)
            else:
                self._due.append(timer)
