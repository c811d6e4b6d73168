"""What came of each question, and what that adds up to for a setting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

Z = NormalDist().inv_cdf(0.975)
Mark = Literal["correct", "wrong", "failed", "ungraded"]
"""With `failed` the agent gave no answer, and with `ungraded` the judge gave no grade."""


@dataclass(frozen=True)
class Result:
    """The answer of one setting to one question, with its mark and its cost."""

    setting: str
    line: int
    run_id: str
    mark: Mark
    answer: str
    reason: str
    """The judge's, or why there is no answer or no grade."""
    cost: float
    """Without the judge's."""
    peak_context: int


@dataclass(frozen=True)
class Score:
    """The totals of one setting over all the questions."""

    setting: str
    graded: int
    correct: int
    failed: int
    ungraded: int
    accuracy: float | None
    interval: tuple[float, float] | None
    cost: float
    peak_context: int


def score(setting: str, results: Sequence[Result]) -> Score:
    """No answer counts as a wrong one. No grade says nothing of the agent, so it is left out."""
    own = [result for result in results if result.setting == setting]
    marks = [result.mark for result in own]
    graded = len(own) - marks.count("ungraded")
    correct = marks.count("correct")
    return Score(
        setting,
        graded,
        correct,
        marks.count("failed"),
        marks.count("ungraded"),
        correct / graded if graded else None,
        wilson(correct, graded) if graded else None,
        sum(result.cost for result in own),
        max((result.peak_context for result in own), default=0),
    )


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which holds up with few trials and near 0 or 1."""
    middle = successes + Z**2 / 2
    spread = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4)
    low, high = ((middle + sign * spread) / (trials + Z**2) for sign in (-1, 1))
    return round(abs(low), 6), round(high, 6)
