"""The places in which two versions of a text differ, by lines."""

from collections.abc import Hashable, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

MAX_LINES = 1_000_000
"""If more lie between the first change and the last, all of them count as one hunk."""
EXACT_PAIRS = 2**29
"""The most pairs of lines for which the smallest diff is sought, as each takes a bit of memory."""
MAX_PAIRS = 2**33
"""The most pairs of lines that are compared at all, which takes a few seconds."""

Lines = Sequence[Hashable]


class Hunk(NamedTuple):
    """The old lines from `start` up to `end`, and the new lines that take their place."""

    start: int
    end: int
    new_start: int
    new_end: int

    def moved(self, by: int) -> "Hunk":
        return Hunk(*(at + by for at in self))

    def through(self, later: "Hunk") -> "Hunk":
        return self._replace(end=later.end, new_end=later.new_end)


def hunks(old: Lines, new: Lines) -> list[Hunk]:
    """The differences in order, with at least one equal line between any two."""
    head = _common_start(old, new)
    tail = _common_start(old[head:][::-1], new[head:][::-1])
    found = _compared(old[head : len(old) - tail], new[head : len(new) - tail])
    return _settled([hunk.moved(head) for hunk in found], old, new)


def _common_start(first: Lines, second: Lines) -> int:
    return sum(takewhile(bool, map(eq, first, second)))


def _compared(old: Lines, new: Lines) -> list[Hunk]:
    whole = [Hunk(0, len(old), 0, len(new))] if old or new else []
    longest = max(len(old), len(new))
    if not (old and new) or not 1 < longest <= MAX_LINES:
        return whole
    from rapidfuzz.distance import Indel, Levenshtein

    # Numbers are compared exactly, where other objects would be by their hashes.
    numbers: dict[Hashable, int] = {}
    sides = [[numbers.setdefault(line, len(numbers)) for line in side] for side in (old, new)]
    if len(old) * len(new) <= EXACT_PAIRS:
        steps = Indel.opcodes(*sides)
    else:  # this one needs little memory, and its time grows with the number of changes
        limit = MAX_PAIRS // longest
        distance = Levenshtein.distance(*sides, score_cutoff=limit, score_hint=1)
        if distance > limit:
            return whole
        steps = Levenshtein.opcodes(*sides, score_hint=distance)
    return [Hunk(*places) for tag, *places in steps.as_list() if tag != "equal"]


def _settled(found: list[Hunk], old: Lines, new: Lines) -> list[Hunk]:
    """Among lines that repeat, a hunk could stand in several places. This chooses as git does.

    It joins its neighbour if it can, and else stands as late as it can. Without one rule, a change
    that both sides of a merge have made would be seen as two, and be made twice.
    """
    settled: list[Hunk] = []
    for hunk in found:
        if not settled:
            settled.append(hunk)
            continue
        last = settled.pop()
        gap = hunk.start - last.end
        if _play(hunk, old, new, -gap) == gap:
            settled.append(last.through(hunk.moved(-gap)))
        elif (down := _play(last, old, new, gap)) == gap:
            settled.append(last.moved(gap).through(hunk))
        else:
            settled += [last.moved(down), hunk]
    if settled:
        last = settled[-1]
        settled[-1] = last.moved(_play(last, old, new, len(old) - last.end))
    return settled


def _play(hunk: Hunk, old: Lines, new: Lines, wanted: int) -> int:
    """How many of the `wanted` lines a hunk can move down, or up if that is negative."""
    if hunk.start == hunk.end:
        lines = new
        start, end = hunk[2:]
    elif hunk.new_start == hunk.new_end:
        lines = old
        start, end = hunk[:2]
    else:
        return 0
    offsets = range(wanted) if wanted > 0 else range(-1, wanted - 1, -1)
    return sum(takewhile(bool, (lines[start + at] == lines[end + at] for at in offsets)))
