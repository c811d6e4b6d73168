"""The order of chunks for a query: evidence from the chunk, its file, its names and its path."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from jitney.agents.search.query import Query
from jitney.memory_store.search_index import Index, Place

CANDIDATES = 1000
GUESS, TEXT, NAME, PATH, DEFINITION = 0.5, 0.6, 0.8, 0.5, 12.0
ASIDE = 0.7
"""What is left of the score of a test, a translation or someone else's code."""
REPEAT = 0.8
"""What is left of a chunk's score for each better chunk of the same file."""

# Kinds of file that are seldom the answer, and the terms by which a query asks for them.
_ASIDES = [
    (
        r"(^|/)(tests|__tests__|spec)/|^test/.*test|(^|/)(test_|conftest)|[._](test|spec)\.",
        {"test"},
    ),
    (r"\.(po|pot|xlf)$|(^|/)(locales?|i18n)/", {"translat", "local", "i18n"}),
    (r"(^|/)(_?vendor(ed)?|third_party|node_modules|extern)/", {"vendor"}),
    (r"\.(min\.\w+|map|lock|svg)$|-lock\.\w+$", {"lock", "svg"}),
]


class Ranked(NamedTuple):
    score: float
    path: str
    start: int
    end: int


def rank(index: Index, query: Query, paths: Mapping[int, str]) -> list[Ranked]:
    """Chunks that match, best first. `paths` names the files of the index."""
    groups = {1.0: query.terms, GUESS: query.guesses}
    chunks = index.match("chunks", groups, CANDIDATES)
    files: dict[int, float] = defaultdict(float)
    for place, score in index.match("texts", groups, CANDIDATES).items():
        files[place.file] += TEXT * score
    for place, score in index.match("paths", groups, CANDIDATES).items():
        files[place.file] += PATH * score
    names = _names(index, query, groups)
    asides = [pattern for pattern, asks in _ASIDES if asks.isdisjoint(query.terms)]
    aside = re.compile("|".join(asides) or "$^")

    by_file: dict[int, list[Place]] = defaultdict(list)
    for place in chunks:
        by_file[place.file].append(place)
    ranked = []
    for file, places in by_file.items():
        named = names[file]
        own = {
            place: chunks[place]
            + max((s for line, s in named.items() if place.start <= line <= place.end), default=0)
            for place in places
        }
        # The file is ranked on its best chunk and its best name, wherever each of them is.
        total = files[file] + max(map(chunks.__getitem__, places)) + max(named.values(), default=0)
        total *= ASIDE if aside.search(paths[file]) else 1
        best = max(own.values())
        for repeat, place in enumerate(sorted(places, key=lambda p: (-own[p], p.start))):
            score = total * own[place] / best * REPEAT**repeat
            ranked.append(Ranked(score, paths[file], place.start, place.end))
    return sorted(ranked, key=best_first)


def best_first(chunk: Ranked) -> tuple[float, str, int]:
    return -chunk.score, chunk.path, chunk.start


def _names(
    index: Index, query: Query, groups: Mapping[float, list[str]]
) -> dict[int, dict[int, float]]:
    """Scores of the names that files define, by file and line."""
    scores: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for place, score in index.match("names", groups, CANDIDATES).items():
        scores[place.file][place.start] += NAME * score
    for name, term in query.names.items():
        places = index.definitions(name, term)
        files = len({place.file for place in places})
        for place in places:
            scores[place.file][place.start] += DEFINITION / files**0.5
    return scores
