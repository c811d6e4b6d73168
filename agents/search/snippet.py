"""The few lines of a chunk that best show why it was found."""

import re
from collections import Counter

from jitney.agents.search.query import Query
from jitney.agents.search.terms import terms

LINES = 2
WIDTH = 160


def snippet(lines: list[str], start: int, query: Query) -> dict[int, str]:
    """The chosen lines of a chunk that starts at line `start`, by number, in order."""
    wanted = {*query.terms, *query.guesses}
    found = {
        number: wanted.intersection(terms(f"{line} {line.replace('-', '')}").split())
        for number, line in enumerate(lines, start)
        if line.strip()
    }
    spread = Counter(term for matched in found.values() for term in matched)
    worth = {term: (2 if term in query.terms else 1) / count**0.5 for term, count in spread.items()}
    chosen: list[int] = []
    while found and len(chosen) < LINES:
        scores = {n: sum(sorted(worth[term] for term in matched)) for n, matched in found.items()}
        if start in scores:  # most often a definition or a heading, which says what follows
            scores[start] *= 2
        number = max(scores, key=scores.__getitem__)
        if chosen and not scores[number]:
            break
        chosen.append(number)
        for term in found.pop(number):  # the next line should add something
            worth[term] /= 4
    return {number: _window(lines[number - start].strip(), query) for number in sorted(chosen)}


def _window(line: str, query: Query) -> str:
    """The part of a long line that holds the most terms."""
    if len(line) <= WIDTH:
        return line
    # A stem is how its word starts, but for a last letter that stemming may have changed.
    starts = [re.escape(term.removesuffix("i") or term) for term in query.terms]
    pattern = re.compile("|".join(starts) or "$^", re.IGNORECASE)
    firsts: dict[str, int] = {}
    for match in pattern.finditer(line):
        firsts.setdefault(match[0].lower(), max(0, match.start() - WIDTH // 4))
    left = max(
        firsts.values(), key=lambda at: len(set(pattern.findall(line, at, at + WIDTH))), default=0
    )
    return "…" * (left > 0) + line[left : left + WIDTH] + "…" * (left + WIDTH < len(line))
