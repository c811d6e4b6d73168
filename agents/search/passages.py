"""Passages: picked from the results of `search`, quoted from those of `read`, and found again."""

import re

from jitney.agents.search.query import parse
from jitney.agents.search.terms import terms
from jitney.agents.tool_output import Span

PASSAGES = 4
MAX_LINES = 30
GIST_LINES = 2

_HIT = re.compile(r"^(?!\d+\t)(.+):(\d+)-(\d+)((?:\n\d+\t.*)+)", re.MULTILINE)
_NUMBERED = re.compile(r"^(\d+)\t(.*)$", re.MULTILINE)
# A line that a page of `read` ends inside, and the two around a cut that the budget made.
_BROKEN = re.compile(r"^.*\n\[(?:line \d+ of .*|cut at line .*\n?.*)$", re.MULTILINE)
_QUOTED = re.compile(r"^(.+):(\d+)-(\d+)\n(`{3,})\n(.*(?:\n.*)*?)\n\4$", re.MULTILINE)


def found(result: str) -> list[Span]:
    """What to read of a search's hits: the best of each file first, cut down to its snippet."""
    firsts: dict[str, Span] = {}
    others = []
    for path, first, last, snippet in _HIT.findall(result):
        shown = [int(number) for number, _ in _NUMBERED.findall(snippet)]
        start = max(int(first), min(shown[0] - 2, shown[-1] + 5 - MAX_LINES))
        span = Span(path, start, min(int(last), max(shown[-1], start + MAX_LINES - 1)))
        if firsts.setdefault(path, span) is not span:
            others.append(span)
    return [*firsts.values(), *others][:PASSAGES]


def quote(span: Span, result: str) -> str:
    """The lines of `span` that a `read` showed, under their citation; empty if it showed none."""
    shown = {int(number): text for number, text in _NUMBERED.findall(_BROKEN.sub("", result))}
    start = end = span.start
    while end <= span.end and end in shown:
        end += 1
    filled = [number for number in range(start, end) if shown[number].strip()]
    if not filled:
        return ""
    text = "\n".join(shown[number] for number in range(filled[0], filled[-1] + 1))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{span.path}:{filled[0]}-{filled[-1]}\n{fence}\n{text}\n{fence}"


def cited(result: str) -> list[Span]:
    """The passages that are quoted in a finding, as `read` showed it."""
    return [Span(path, int(start), int(end)) for path, start, end, _, _ in _quoted(result)]


def gist(question: str, result: str) -> list[Span]:
    """The few lines of a finding's first passage that have the most words of the question."""
    if not (passages := _quoted(result)):
        return []
    path, start, end, _, text = passages[0]
    asked = parse(question).terms.keys()
    lines = text.split("\n")

    def matches(at: int) -> tuple[int, int]:
        shared = [asked & terms(line).split() for line in lines[at : at + GIST_LINES]]
        return len(set().union(*shared)), sum(map(len, shared))

    first = int(start) + max(range(len(lines)), key=matches)
    return [Span(path, first, min(first + GIST_LINES - 1, int(end)))]


def _quoted(result: str) -> list[tuple[str, str, str, str, str]]:
    return _QUOTED.findall("\n".join(line for _, line in _NUMBERED.findall(result)))
