"""The order of chunks for a query: evidence from the chunk, its file, its names and its path."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from jitney.agents.search.query import Query
from jitney.agents.search.terms import whole
from jitney.memory_store.search_index import Index, Passage

FILES = 30
ROWS = 400
"""How many spare files have their chunks scored, and how many rows of each table count."""
TEXT = 0.7
NAME = 0.6
PATH = 0.4
"""Weights beside the chunk's own score: of the file's text, its best name, and its path."""
DEFINITION = 30.0
"""Added for the one file that defines an identifier of the query; shared out if several do."""
DOUBT = 0.6
"""A phrase's weight is cut to this for each reason to doubt it."""
SUBJECT = 12
"""A long question names its subject within this many terms, and then qualifies it."""
ASIDE = 0.7
"""What is left of the score of a test, a translation or someone else's code."""
REPEAT = 0.8
"""What is left of a chunk's score for each better chunk of the same file."""

# Kinds of file that are seldom the answer, and the terms by which a query asks for them.
_ASIDES = [
    (r"(^|/)(tests?|__tests__|spec)/|(^|/)(test_|conftest)|[._](test|spec)\.", {"test"}),
    (r"\.(po|pot|xlf)$|(^|/)(locales?|i18n)/", {"translat", "local", "i18n"}),
    (r"(^|/)(_?vendor(ed)?|third_party|node_modules|extern)/", {"vendor"}),
    (r"\.(min\.\w+|map|lock|svg)$|-lock\.\w+$", {"lock", "svg"}),
]


class Ranked(NamedTuple):
    """The lines of a chunk, with its score for a query."""

    score: float
    path: str
    start: int
    end: int


def rank(index: Index, query: Query, paths: Mapping[int, str], limit: int) -> list[Ranked]:
    """Chunks that match, best first: `limit` or more, if there are. `paths` names the files."""
    groups = _groups(index, query)
    rows = max(ROWS, 4 * limit)
    names = _by_file(index.match("names", groups, rows))
    defined = _definitions(index, query)
    files: dict[int, float] = defaultdict(float)
    for place, score in index.match("texts", groups, rows).items():
        files[place.file] += TEXT * score
    for place, score in index.match("paths", groups, rows).items():
        files[place.file] += PATH * score
    for file, scores in names.items():
        files[file] += NAME * max(scores.values())
    asides = [pattern for pattern, asks in _ASIDES if asks.isdisjoint(query.terms)]
    aside = re.compile("|".join(asides) or "$^")

    def total(file: int, chunk: float = 0) -> float:
        share = ASIDE if aside.search(paths[file]) else 1
        return (files[file] + chunk) * share + sum(defined[file].values())

    best = sorted({*files, *defined}, key=lambda file: (-total(file), paths[file]))
    ranked = []
    for file, own in _by_file(index.match("chunks", groups, rows, best[: FILES + limit])).items():
        best_score = total(file, max(own.values()))
        # The file's score goes to its best chunk, and a share of it to each of the others.
        for chunk in own:
            own[chunk] += NAME * max(_within(chunk, names[file]), default=0)
            own[chunk] += sum(_within(chunk, defined[file]))
        order = sorted(own, key=lambda chunk: (-own[chunk], chunk.start))
        for repeat, chunk in enumerate(order):
            score = best_score * own[chunk] / own[order[0]] * REPEAT**repeat
            ranked.append(Ranked(score, paths[file], chunk.start, chunk.end))
    return sorted(ranked, key=best_first)


def best_first(chunk: Ranked) -> tuple[float, str, int]:
    return -chunk.score, chunk.path, chunk.start


def _groups(index: Index, query: Query) -> dict[float, list[str]]:
    """Phrases by weight. A phrase is in doubt if it is a guess, comes late, or names nothing."""
    groups = defaultdict(list)
    for phrase, position in (query.terms | query.guesses).items():
        weak = phrase in query.guesses or not index.in_a_name(phrase)
        groups[DOUBT ** (weak + (position >= SUBJECT))].append(phrase)
    return groups


def _definitions(index: Index, query: Query) -> dict[int, dict[Passage, float]]:
    scores: dict[Passage, float] = {}
    for name, sure in query.names.items():
        places = index.definitions(name, whole(name))
        firsts = {place.file: place for place in reversed(places)}.values()
        scores |= {place: DEFINITION * sure / len(firsts) ** 0.5 for place in firsts}
    return _by_file(scores)


def _by_file(scores: Mapping[Passage, float]) -> dict[int, dict[Passage, float]]:
    files: dict[int, dict[Passage, float]] = defaultdict(dict)
    for place, score in scores.items():
        files[place.file][place] = score
    return files


def _within(chunk: Passage, scores: Mapping[Passage, float]) -> list[float]:
    return [score for place, score in scores.items() if chunk.start <= place.start <= chunk.end]
