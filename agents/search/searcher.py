"""Ranked search over an agent's tree."""

import math
import time
from functools import partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

from jitney.agents.files.stored import stored_key
from jitney.agents.files.tree import Tree
from jitney.agents.search.meaning import Meaning
from jitney.agents.search.query import Query, parse
from jitney.agents.search.ranking import Ranked, best_first, rank
from jitney.agents.search.refresh import Fresh, Stale
from jitney.agents.search.scope import SearchArea
from jitney.agents.search.snippet import snippet
from jitney.extras import require
from jitney.memory_store import search_index

VERSION = 2
"""Raise it when texts, terms, chunks or tables change: every index is then built again."""
INDEXING_SECONDS = 14.0
"""How long somebody who waits for an answer is kept waiting for the index."""


class Hit(NamedTuple):
    """Lines `start` to `end` of a file. `snippet` has a few of them, as `12\\ttext`."""

    path: str
    start: int
    end: int
    snippet: str


class Hits(list[Hit]):
    unindexed = 0
    """How many files there was no time to index."""

    @property
    def caveat(self) -> str:
        return (
            f"{self.unindexed:,} files are not indexed yet, and were left out."
            " Search again, or name a smaller folder."
        )


class Searcher:
    """Searches through indexes in the folder `cache`, which threads and processes may share.

    `embeddings` adds meaning to words: the name of an ONNX model, or a LangChain `Embeddings`.
    """

    def __init__(self, cache: Path, embeddings: object | None = None) -> None:
        self._folder = cache / "search"
        if isinstance(embeddings, str):  # now, or every search of a run would fail
            require("onnxruntime", "semantic")
        self._meaning = None if embeddings is None else Meaning(embeddings)
        self._stop = Event()
        self._seen: set[str] = set()

    def search(
        self, tree: Tree, query: str, path: str = "", limit: int = 10, *, hurry: bool = False
    ) -> Hits:
        """The best chunks under `path`; with none, of the workspace, or else of all mounts.

        In a `hurry`, it answers from what it could index in `INDEXING_SECONDS`.
        """
        deadline = time.monotonic() + (INDEXING_SECONDS if hurry else math.inf)
        parsed = parse(query)
        vector = self._meaning.vector(query) if self._meaning and parsed.terms else b""
        found, hits = [], Hits()
        for scope in map(SearchArea, tree.scope(path)):
            work = partial(self._search, scope, parsed, vector, limit, deadline)
            ranked, unindexed = search_index.using(self._folder, scope.key, VERSION, work)
            found += ranked
            hits.unindexed += unindexed
        hits += [hit for _, hit in sorted(found, key=lambda pair: best_first(pair[0]))[:limit]]
        return hits

    def forget(self, prefix: str) -> None:
        """Drop what is cached for the mounts whose key starts with `prefix`."""
        search_index.forget(self._folder, stored_key(prefix))
        self._seen = {key for key in self._seen.copy() if not key.startswith(stored_key(prefix))}

    def close(self) -> None:
        """Stop any build that is under way. What it has indexed is kept."""
        self._stop.set()
        self._stop = Event()

    def _search(
        self,
        scope: SearchArea,
        query: Query,
        vector: bytes,
        limit: int,
        deadline: float,
        index: search_index.Index,
    ) -> tuple[list[tuple[Ranked, Hit]], int]:
        fresh = Fresh(index, scope)
        # A file may have become readable, by chmod or a new extra, with no change of date.
        unindexed = fresh.refresh(self._stop, deadline, retry=scope.key not in self._seen)
        self._seen.add(scope.key)
        while True:  # a file is read once, so it can be stale only once
            paths = {known.id: path for path, known in fresh.known.items()}
            try:
                ranked = rank(index, query, paths, limit)
                if self._meaning and vector:
                    ranked = self._meaning.blend(fresh, vector, ranked)
                return [(chunk, _hit(fresh, chunk, query)) for chunk in ranked[:limit]], unindexed
            except Stale:
                continue


def _hit(fresh: Fresh, chunk: Ranked, query: Query) -> Hit:
    lines = snippet(fresh.lines(chunk.path)[chunk.start - 1 : chunk.end], chunk.start, query)
    text = "\n".join(f"{number}\t{line}" for number, line in lines.items())
    return Hit(fresh.scope.prefix + chunk.path, chunk.start, chunk.end, text)
