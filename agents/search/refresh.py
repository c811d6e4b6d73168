"""Keeps an index true to the files of its scope."""

import hashlib
import time
from threading import Event

from jitney.agents.files.encoding import split_lines
from jitney.agents.search.chunks import document
from jitney.agents.search.scope import SearchArea
from jitney.errors import ToolError
from jitney.memory_store.search_index import Document, Index

MAX_CHARS = 4_000_000
"""How much of one file is searched."""
TICK_NS = 2_000_000_000
"""The coarsest clock of a file system. A file that young can change and keep its date."""
COMMIT_SECONDS = 2.0


class Stale(Exception):
    """A file changed after it was indexed. The index now has its new text."""


class Fresh:
    """An index and its scope, which agree once `refresh` has run."""

    def __init__(self, index: Index, scope: SearchArea) -> None:
        self.index, self.scope = index, scope
        self.known = index.files()
        self._lines: dict[str, list[str]] = {}

    def refresh(self, stop: Event, *, retry: bool) -> None:
        """Index what changed by size or date; with `retry`, also what could not be read before."""
        files = self.scope.files()
        for path in self.known.keys() - files.keys():
            self.index.remove(self.known.pop(path).id)
        saved = time.monotonic()
        for path, (size, date) in files.items():
            stamp, known = f"{size} {date}", self.known.get(path)
            if known and known.stamp == stamp and (known.digest or not retry):
                continue
            if stop.is_set():
                self.index.commit()
                raise ToolError("The search was stopped.")
            self._load(path, stamp if abs(time.time_ns() - date) > TICK_NS else "")
            if time.monotonic() - saved > COMMIT_SECONDS:  # a killed build keeps its work
                self.index.commit()
                saved = time.monotonic()

    def lines(self, path: str) -> list[str]:
        """A file's lines, read now. Raises Stale if they are not the lines that were ranked."""
        if path not in self._lines:
            before = self.known[path]
            self._lines[path] = split_lines(self._load(path, before.stamp))
            if self.known[path].digest != before.digest:
                raise Stale
        return self._lines[path]

    def _load(self, path: str, stamp: str) -> str:
        try:
            text = self.scope.text(path)[:MAX_CHARS]
            digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        except ToolError:
            text = digest = ""
        known = self.known.get(path)
        if known and known.digest == digest:
            if known.stamp != stamp:
                self.index.restamp(known.id, stamp)
                self.known[path] = known._replace(stamp=stamp)
            return text
        if known:
            self.index.remove(known.id)
        terms = document(path, split_lines(text)) if text else Document("", [], [])
        self.known[path] = self.index.add(path, stamp, digest, terms)
        return text
