"""Text files in the store: findings, notes and memories."""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from jitney.errors import UsageError
from jitney.memory_store.codec import encode, pack
from jitney.memory_store.db.database import Row, marks, pages
from jitney.memory_store.db.sqlite import reporting_failures
from jitney.memory_store.run.scope import Scope

_WRITE = (
    "INSERT INTO files (run, folder, path, size, modified, data, cursor)"
    " VALUES (?, ?, ?, ?, ?, ?, (SELECT cursor FROM runs WHERE id = ?))"
    " ON CONFLICT (run, folder, path) DO UPDATE SET size = excluded.size,"
    " modified = excluded.modified, data = excluded.data, cursor = excluded.cursor"
)
_KEEP_VERSION = (
    "INSERT INTO file_versions (run, folder, path, cursor, until, size, modified, data)"
    " SELECT run, folder, path, files.cursor, runs.cursor, size, modified, data"
    " FROM files JOIN runs ON id = run"
    " WHERE run = ? AND folder = ? AND path = ? AND files.cursor < runs.cursor"
)
"""A text that no event has followed was never the file's at any event, so it is not kept."""


class StoredFolder:
    """A folder of text files, kept as rows.

    One with an `owner` of its own outlives the run. A `mirror` holds real copies for people.
    Findings and notes keep each text that is replaced, with the cursors between which it held.
    """

    def __init__(
        self, scope: Scope, name: str, *, owner: str | None = None, mirror: Path | None = None
    ) -> None:
        self.scope = scope
        self.name = name
        self.mirror = mirror
        self.owner = scope.run if owner is None else owner
        self.key = f"{self.owner}/{name}"
        self._keeps_versions = name.partition("/")[0] in ("findings", "notes")

    def listing(self, path: str | None = None) -> list[Row]:
        """The `path`, `size` and time `modified` of one file, or of each in order of path."""
        if path is not None and not path.isprintable():
            return []
        only = () if path is None else ("AND path = ?", path)
        return sorted(self._select("path, size, modified", *only), key=lambda row: row["path"])

    def read(self, path: str) -> str | None:
        return next((text for _, text in self.scan([path])), None) if path.isprintable() else None

    def scan(self, paths: Sequence[str] | None = None) -> Iterator[tuple[str, str]]:
        """The path and text of each of these files that exists. By default, of all."""
        for page in pages([row["path"] for row in self.listing()] if paths is None else paths):
            rows = self._select("path, data", f"AND path IN ({marks(page)})", *page)
            for row in sorted(rows, key=lambda row: row["path"]):
                what = f"the file {self.name}/{row['path']}"
                yield row["path"], self.scope.unpack(row["data"], what)

    def update(self, path: str, change: Callable[[str | None], str | None]) -> None:
        """Replace a file's text with `change(old)`, with no other writer in between.

        If the change gives None, the file is deleted.
        """
        lock = None if self.owner == self.scope.run else self.key
        with self.scope.write(), self.scope.db.transaction(lock):
            text = change(self.read(path))
            if text is None:
                self.delete(path)
            else:
                self.write(path, text)

    def write(self, path: str, text: str) -> None:
        if not path.isprintable():
            raise UsageError(f"{path!r:.80} cannot be a file's name. Use printable characters.")
        file = (self.owner, self.name, path, len(encode(text)), time.time(), pack(text))
        with self.scope.write():
            self._keep_version(path)
            self.scope.db.execute(_WRITE, *file, self.owner)
            if self.mirror:
                with reporting_failures(self.mirror):
                    copy_to_disk(self.mirror, path, text)

    def delete(self, path: str) -> None:
        sql = "DELETE FROM files WHERE run = ? AND folder = ? AND path = ?"
        with self.scope.write():
            self._keep_version(path)
            self.scope.db.execute(sql, self.owner, self.name, path)
            if self.mirror:
                with reporting_failures(self.mirror):
                    _on_disk(self.mirror, path).unlink(missing_ok=True)

    def is_empty(self) -> bool:
        return not self._select("path", "LIMIT 1")

    def real_file(self, path: str) -> Path | None:
        return self.mirror and _on_disk(self.mirror, path)

    def restore_copies(self, paths: Sequence[str]) -> None:
        """Write again the real copies of these files that somebody has deleted."""
        if mirror := self.mirror:
            with reporting_failures(mirror):
                missing = [path for path in paths if not _on_disk(mirror, path).exists()]
                for path, text in self.scan(missing):
                    copy_to_disk(mirror, path, text)

    def _keep_version(self, path: str) -> None:
        if self._keeps_versions:
            self.scope.db.execute(_KEEP_VERSION, self.owner, self.name, path)

    def _select(self, columns: str, where: str = "", *params: object) -> list[Row]:
        sql = f"SELECT {columns} FROM files WHERE run = ? AND folder = ? {where}"
        return self.scope.db.query(sql, self.owner, self.name, *params)


def copy_to_disk(folder: Path, path: str, text: str) -> None:
    """Write a file for people to open: whole or not at all, and in valid UTF-8."""
    file = _on_disk(folder, path)
    draft = file.with_name(f".{file.name}.{uuid.uuid4().hex[:8]}.tmp")
    file.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(text.encode(errors="replace"))
    os.replace(draft, file)


def _on_disk(folder: Path, path: str) -> Path:
    """The name is in UTF-8 whatever the locale, which may have no way to spell it."""
    return folder / os.fsdecode(path.encode())
