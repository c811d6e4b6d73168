"""Keeps an index true to the files of its scope."""

import hashlib
import time
from threading import Event

from jitney.agents.documents.formats import PdfText
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.scans import scans_in
from jitney.agents.files.source import File
from jitney.agents.search.chunks import document
from jitney.agents.search.scope import SearchArea
from jitney.errors import ToolError
from jitney.log import log
from jitney.memory_store.search_index import Document, Index

MAX_CHARS = 4_000_000
"""How much of one file is searched."""
TICK_NS = 2_000_000_000
"""The coarsest clock of a file system. A file that young can change and keep its date."""
COMMIT_SECONDS = 2.0
MIN_SECONDS = 2.0
"""Each search indexes for this long, even if listing the files took all its time."""


class Stale(Exception):
    """The error for a file that changed after it was indexed. The index now has its new text."""


class Fresh:
    """An index and its scope, which agree once `refresh` has run."""

    def __init__(self, index: Index, scope: SearchArea) -> None:
        self.index = index
        self.scope = scope
        self.known = index.files()
        self._texts: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}

    def refresh(self, stop: Event, deadline: float, *, retry: bool) -> int:
        """Index what changed by size or date; with `retry`, also what could not be read before.

        Returns how many files were left for the next time, as the deadline came first.
        """
        files = self.scope.files()
        for path in self.known.keys() - files.keys():
            self.index.remove(self.known.pop(path).id)
        due = [file for file in files.values() if not self._is_current(file, retry)]
        due.sort(key=lambda file: file.path in self.known)  # new ones first, so all get a turn
        now = time.time_ns()
        saved = time.monotonic()
        deadline = max(deadline, saved + MIN_SECONDS)
        for done, (path, text) in enumerate(self.scope.texts(due), 1):
            is_young = abs(now - files[path].mtime_ns) <= TICK_NS
            self._load(path, "" if is_young else _stamp(files[path]), text)
            if stop.is_set():
                self.index.commit()
                raise ToolError("The search was stopped.")
            if time.monotonic() > deadline:
                return len(due) - done
            if time.monotonic() - saved > COMMIT_SECONDS:  # a killed build keeps its work
                self.index.commit()
                log.info("indexing", files=f"{done}/{len(due)}")
                saved = time.monotonic()
        return 0

    def _is_current(self, file: File, retry: bool) -> bool:
        known = self.known.get(file.path)
        return bool(known and known.stamp == _stamp(file) and (known.digest or not retry))

    def text(self, path: str) -> str:
        """A file's whole text, read now. Raises Stale if it is not the text that was ranked."""
        if path not in self._texts:
            before = self.known[path]
            whole = self.scope.text(path)
            self._texts[path] = whole or ""
            self._load(path, before.stamp, whole)
            if self.known[path].digest != before.digest:
                # The stamp may be of the same path in another agent's draft, or in none.
                self._load(path, "", whole)
                raise Stale
        return self._texts[path]

    def lines(self, path: str) -> list[str]:
        """The lines of `text` that are searched."""
        if path not in self._lines:
            self._lines[path] = split_lines(self.text(path)[:MAX_CHARS])
        return self._lines[path]

    def _load(self, path: str, stamp: str, whole: str | None) -> None:
        text = (whole or "")[:MAX_CHARS]
        digest = ""
        if whole is not None:
            digest = hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:32]
        known = self.known.get(path)
        if known and known.digest == digest:
            if known.stamp != stamp:
                self.index.restamp(known.id, stamp)
                self.known[path] = known._replace(stamp=stamp)
            return
        if known:
            self.index.remove(known.id)
        terms = document(path, _indexed(whole or "")) if text else Document("", [], [])
        is_cut = len(whole or "") > MAX_CHARS
        self.known[path] = self.index.add(path, stamp, digest, terms, scans_in(whole), is_cut)


def _indexed(text: str) -> list[str]:
    """The lines to index. A word that a PDF hyphenates follows its line once more, whole."""
    lines = split_lines(text[:MAX_CHARS])
    if isinstance(text, PdfText):
        for at, (line, unbroken) in enumerate(zip(lines, split_lines(text.unbroken), strict=False)):
            if line != unbroken:
                lines[at] = " ".join([line, *sorted({*unbroken.split()} - {*line.split()})])
    return lines


def _stamp(file: File) -> str:
    return f"{file.size} {file.mtime_ns}"
