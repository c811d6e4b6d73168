"""Text files in the store: findings, notes and memories."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from jitney.errors import UsageError
from jitney.memory_store.codec import encode, pack, unpack
from jitney.memory_store.db.database import Row, insert
from jitney.memory_store.db.sqlite import reporting_failures
from jitney.memory_store.run.scope import Scope

PAGE = 200


class StoredFolder:
    """`shared` files outlive the run. A `mirror` holds real copies, for people to open."""

    def __init__(
        self, scope: Scope, name: str, *, shared: bool = False, mirror: Path | None = None
    ) -> None:
        self.scope, self.name, self.mirror = scope, name, mirror
        self.owner = "" if shared else scope.run
        self.key = f"{self.owner}/{name}"

    def listing(self) -> list[Row]:
        """The `path`, `size` and time `modified` of each file, in order of path."""
        return sorted(self._select("path, size, modified"), key=lambda row: row["path"])

    def read(self, path: str) -> str | None:
        rows = self._select("data", "AND path = ?", path) if path.isprintable() else []
        return str(unpack(rows[0]["data"])) if rows else None

    def scan(self) -> Iterator[tuple[str, str]]:
        paths = [row["path"] for row in self.listing()]
        for start in range(0, len(paths), PAGE):
            page = paths[start : start + PAGE]
            rows = self._select("path, data", f"AND path IN ({', '.join('?' * len(page))})", *page)
            yield from sorted((row["path"], unpack(row["data"])) for row in rows)

    def update(self, path: str, change: Callable[[str | None], str]) -> str:
        """Replace a file's text with `change(old)`, with no other writer in between."""
        if not path.isprintable():
            raise UsageError(f"{path!r:.80} cannot be a file's name. Use printable characters.")
        with self.scope.write(), self.scope.db.transaction(None if self.owner else self.key):
            text = change(self.read(path))
            row: Row = {"run": self.owner, "folder": self.name, "path": path, "data": pack(text)}
            row |= {"size": len(encode(text)), "modified": time.time()}
            insert(self.scope.db, "files", row, replacing="run, folder, path")
            if self.mirror:
                with reporting_failures(self.mirror):
                    copy_to_disk(self.mirror / path, text)
            return text

    def write(self, path: str, text: str) -> None:
        self.update(path, lambda _: text)

    def _select(self, columns: str, where: str = "", *params: object) -> list[Row]:
        sql = f"SELECT {columns} FROM files WHERE run = ? AND folder = ? {where}"
        return self.scope.db.query(sql, self.owner, self.name, *params)


def copy_to_disk(path: Path, text: str) -> None:
    """For people to open: whole or not at all, and in valid UTF-8."""
    draft = path.with_name(f".{path.name}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.write_bytes(text.encode(errors="replace"))
    os.replace(draft, path)
