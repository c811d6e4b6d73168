"""What becomes of a claim that the ordered history does not answer.

If it has a loose ending, that is put back in order. If it was cancelled before, it is held until it
is cancelled again. Otherwise its work is to be done.
"""

import heapq
import itertools
import math

from jitney.graphs.workflows.work import Claim


class Dispatcher:
    """The claims of one pass that are neither given their endings nor at work."""

    def __init__(self) -> None:
        self._new: dict[Claim, None] = {}  # a set that keeps its order
        self._loose: list[tuple[float, float, int, Claim]] = []  # a heap
        self._arrival = itertools.count()
        self.held: dict[Claim, None] = {}

    def add(self, claim: Claim) -> None:
        self._new[claim] = None

    def remove(self, claim: Claim) -> None:
        self._new.pop(claim, None)
        self.held.pop(claim, None)

    def note_cancel(self, claim: Claim) -> None:
        if claim in self.held:
            self.remove(claim)
            self.add(claim)

    def release_held(self) -> None:
        """Have their work done after all."""
        for claim in list(self.held):
            claim.ending = None
            self.remove(claim)
            self.add(claim)

    def next_loose(self) -> Claim | None:
        """The claim whose loose ending came first. Those that never had a place go by time."""
        for claim in list(self._new):
            claim.ending = ending = claim.ending or claim.work.arrived()
            if not ending:
                continue
            del self._new[claim]
            if ending.outcome == "cancelled" and not claim.is_cancelled:
                self.held[claim] = None
            else:
                rank = ending.position or math.inf, ending.time, next(self._arrival)
                heapq.heappush(self._loose, (*rank, claim))
        while self._loose:
            claim = heapq.heappop(self._loose)[-1]
            if claim.timer and any(new.is_under(claim.branch) for new in self._new):
                claim.ending = None  # what it cut short is done afresh, so it gets its time afresh
            elif not claim.is_dropped:
                return claim
        return None

    def take_new(self, *, only_cancelled: bool) -> list[Claim]:
        """The claims that have no ending, for the caller to start, or to end as cancelled."""
        taken = [claim for claim in self._new if claim.is_cancelled or not only_cancelled]
        for claim in taken:
            del self._new[claim]
        return taken
