"""Things on a page. They are measured as their text stands: x runs along it, and y down."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(slots=True)
class Word:
    """Neighbouring letters with one look. A word that changes its look is several of these."""

    text: str
    left: float
    right: float
    baseline: float
    size: float
    order: int
    """Its place in the order of drawing."""
    is_monospaced: bool
    follows_space: bool = False
    marks: str = ""
    is_set_apart: bool = False
    """It follows a gap that holds no space, on a page whose words are parted by real spaces."""


class Rule(NamedTuple):
    """A straight line. It lies `at` a place on one axis, and has its ends on the other."""

    at: float
    start: float
    end: float


class Rules:
    """The straight lines of a page, also the edges of its boxes."""

    def __init__(self, across: list[Rule], down: list[Rule]) -> None:
        self._across = _joined(across)
        self._down = _joined(down)

    def all_across(self, top: float, bottom: float) -> list[Rule]:
        """The horizontal ones between two heights."""
        return _between(self._across, top, bottom)

    def across(self, top: float, bottom: float, x: float) -> list[Rule]:
        """Those of them that pass `x`."""
        return [rule for rule in self.all_across(top, bottom) if rule.start <= x <= rule.end]

    def down(self, left: float, right: float, y: float) -> list[Rule]:
        """The vertical ones between two places that pass the height `y`."""
        return [rule for rule in _between(self._down, left, right) if rule.start <= y <= rule.end]


def _between(rules: list[Rule], low: float, high: float) -> list[Rule]:
    return rules[bisect_left(rules, (low,)) : bisect_left(rules, (high,))]


def _joined(pieces: list[Rule]) -> list[Rule]:
    """The pieces of one line as one rule, in order of place."""
    rules: list[Rule] = []
    for piece in sorted(piece._replace(at=round(piece.at * 2) / 2) for piece in pieces):
        if rules and (last := rules[-1]).at == piece.at and piece.start <= last.end + 1:
            rules[-1] = last._replace(end=max(last.end, piece.end))
        else:
            rules.append(piece)
    return rules
