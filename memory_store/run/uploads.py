"""The files that came with a run, as bytes in the store."""

import time
from collections.abc import Callable

from jitney.memory_store.db.database import Row
from jitney.memory_store.run.contents import Contents
from jitney.memory_store.run.scope import Scope


class StoredUploads:
    """A run's uploads. Each row names its bytes in `Contents`."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._contents = Contents(scope)

    def listing(self, path: str | None = None) -> list[Row]:
        """The `path`, `size` and time `modified` of one file, or of each in order of path."""
        only = () if path is None else ("path = ?", path)
        rows = self.scope.select("uploads", *only, columns="path, size, modified")
        return sorted(rows, key=lambda row: row["path"])

    def is_empty(self) -> bool:
        return not self.scope.select("uploads", "TRUE LIMIT 1", columns="path")

    def has_folder(self, path: str) -> bool:
        """Whether any file lies under this path."""
        under = "path > ? AND path < ? LIMIT 1"  # 0 is the character after /
        return bool(self.scope.select("uploads", under, f"{path}/", f"{path}0", columns="path"))

    def read(self, path: str) -> bytes | None:
        first_piece = (
            "SELECT data FROM pieces WHERE run = uploads.run AND content = uploads.content"
            " AND number = 0"
        )
        rows = self.scope.select(
            "uploads", "path = ?", path, columns=f"size, ({first_piece}) AS data"
        )
        if not rows:
            return None
        data = rows[0]["data"] or b""
        if len(data) == rows[0]["size"]:  # as most files are one piece, they take one query
            return data
        with self.scope.db.snapshot():  # it may be replaced between two pieces
            content = self._content_at(path)
            return self._contents.read(content) if content else None

    def add(self, path: str, data: bytes) -> None:
        """Store a file at a path that has none."""
        with self.scope.write():
            row = {"path": path, "size": len(data), "modified": time.time()}
            self.scope.insert("uploads", row | {"content": self._contents.add(data)})

    def write(self, path: str, data: bytes | None) -> None:
        """Replace a file, where None stands for no file."""
        with self.scope.write():
            if old := self._content_at(path):
                self.scope.delete("uploads", "path = ?", path)
                self._contents.release(old)
            if data is not None:
                self.add(path, data)

    def supersede(self, path: str, data: bytes) -> str | None:
        """Store a file. If the path had one, the caller now holds the id of its content."""
        with self.scope.write():
            old = self._content_at(path)
            self.scope.delete("uploads", "path = ?", path)
            self.add(path, data)
            return old

    def update(self, path: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace a file with `change(old)`."""
        with self.scope.write():
            self.write(path, change(self.read(path)))

    def _content_at(self, path: str) -> str | None:
        rows = self.scope.select("uploads", "path = ?", path, columns="content")
        return rows[0]["content"] if rows else None
