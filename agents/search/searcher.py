"""Ranked search over an agent's tree."""

import math
import time
from functools import lru_cache, partial
from pathlib import Path
from threading import Event
from typing import NamedTuple

from jitney.agents.files.encoding import split_lines
from jitney.agents.files.paths import printable
from jitney.agents.files.screening import screened
from jitney.agents.files.stored import stored_key
from jitney.agents.files.tree import Tree
from jitney.agents.search.meaning import Meaning
from jitney.agents.search.query import Query, parse
from jitney.agents.search.ranking import Ranked, best_first, rank
from jitney.agents.search.refresh import MAX_CHARS, Fresh, Stale
from jitney.agents.search.scope import SearchArea
from jitney.agents.search.snippet import snippet
from jitney.extras import require
from jitney.memory_store import search_index

VERSION = 4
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
    """The best hits, and what a search knows beside them."""

    def __init__(self) -> None:
        self.has_more = False
        self.unindexed = 0
        """How many files there was no time to index."""
        self.scans: dict[str, tuple[int, ...]] = {}
        """The pages of each file that have no text to search."""
        self.cut: list[str] = []
        """The files that are too long to be searched to their end."""
        self.shown: dict[Hit, list[int]] = {}
        """The numbers of the lines in each hit's snippet."""

    @property
    def caveat(self) -> str:
        return (
            f"{self.unindexed:,} files are not indexed yet, and were left out."
            " Search again, or name a smaller folder."
        )

    @property
    def cut_note(self) -> str:
        names = ", ".join(map(printable, sorted(self.cut)[:10]))
        more = f" and {len(self.cut) - 10:,} more files" if len(self.cut) > 10 else ""
        return (
            f"Only the first {MAX_CHARS:,} characters were searched of {names}{more}."
            " grep searches all."
        )


class _Found(NamedTuple):
    """The hits that one index gave."""

    chunks: list[tuple[Ranked, str]]
    """Each with the whole text of its file."""
    unindexed: int
    scans: dict[str, tuple[int, ...]]
    cut: list[str]


class Searcher:
    """A search engine whose indexes are in the folder `cache`.

    Threads and processes may share that folder.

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
        chunks = []
        hits = Hits()
        for scope in map(SearchArea, tree.scope(path)):
            work = partial(self._search, scope, parsed, vector, limit + 1, deadline)
            found = search_index.using(self._folder, scope.key, VERSION, work)
            chunks += [(chunk, scope.prefix + chunk.path, text) for chunk, text in found.chunks]
            hits.unindexed += found.unindexed
            hits.scans |= {scope.prefix + file: pages for file, pages in found.scans.items()}
            hits.cut += [scope.prefix + file for file in found.cut]
        chunks.sort(key=lambda each: best_first(each[0]))
        hits.has_more = len(chunks) > limit
        # The hooks see each file whole, before a snippet is cut from it.
        lines_of = lru_cache(lambda file, text: split_lines(screened(text, file)))
        for chunk, file, text in chunks[:limit]:
            lines = snippet(lines_of(file, text)[chunk.start - 1 : chunk.end], chunk.start, parsed)
            numbered = "\n".join(f"{number}\t{line}" for number, line in lines.items())
            hits.append(hit := Hit(file, chunk.start, chunk.end, numbered))
            hits.shown[hit] = list(lines)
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
    ) -> _Found:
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
                chunks = [(chunk, fresh.text(chunk.path)) for chunk in ranked[:limit]]
                scans = {path: known.scans for path, known in fresh.known.items() if known.scans}
                cut = [path for path, known in fresh.known.items() if known.is_cut]
                return _Found(chunks, unindexed, scans, cut)
            except Stale:
                continue
