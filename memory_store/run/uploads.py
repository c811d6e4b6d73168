"""The files that came with a run, as bytes in the store."""

import time
from collections.abc import Callable

from jitney.memory_store.db.database import Row
from jitney.memory_store.run.scope import Scope


class StoredUploads:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def listing(self, path: str | None = None) -> list[Row]:
        """The `path`, `size` and time `modified` of one file, or of each in order of path."""
        only = () if path is None else ("path = ?", path)
        rows = self.scope.select("uploads", *only, columns="path, size, modified")
        return sorted(rows, key=lambda row: row["path"])

    def read(self, path: str) -> bytes | None:
        rows = self.scope.select("uploads", "path = ?", path, columns="data")
        return bytes(rows[0]["data"]) if rows else None

    def write(self, path: str, data: bytes) -> None:
        row = {"path": path, "size": len(data), "modified": time.time(), "data": data}
        with self.scope.write():
            self.scope.insert("uploads", row, replacing="run, path")

    def update(self, path: str, change: Callable[[bytes | None], bytes | None]) -> None:
        """Replace a file with `change(old)`, where None stands for no file."""
        with self.scope.write():
            if (data := change(self.read(path))) is None:
                self.scope.delete("uploads", "path = ?", path)
            else:
                self.write(path, data)
