"""What a run's tools changed in the user's files: enough to show it, and to undo it."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.run.scope import Scope


class FileChange(NamedTuple):
    """A file before the run's first write to it, and after its last. None stands for no file."""

    path: str
    original: bytes | None
    latest: bytes | None
    versions: list[str]
    """The digest of each content that the run found or made, the latest last.

    A crash may have left any of them in the file.
    """
    is_mixed: bool
    """Somebody else changed the file between two of the run's writes."""

    def needs_undo(self, current: bytes | None) -> bool:
        """The file may hold some of the run's work. A write that failed left none."""
        if self.original == self.latest and content_digest(current) not in self.versions:
            return False
        return current != self.original

    def can_undo(self, current: bytes | None) -> bool:
        """To put the original back would lose nothing but the run's own work."""
        return self.is_runs_work(current) and not self.is_mixed

    def is_runs_work(self, current: bytes | None) -> bool:
        """Nobody else has changed the file since the run did."""
        return content_digest(current) in self.versions


class Changes:
    """The stored changes of one run to the user's files."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def record(self, path: str, old: bytes | None, new: bytes | None) -> None:
        """Note that a file is about to change."""
        id = digest(path)
        found = content_digest(old)
        made = content_digest(new)
        with self.scope.write():
            rows = self.scope.select("changes", "id = ?", id, columns="versions, is_mixed")
            if not rows:
                row = {"id": id, "path": pack(path), "original": old, "latest": new, "is_mixed": 0}
                self.scope.insert("changes", row | {"versions": pack([found, made])})
                return
            versions = self.scope.unpack(rows[0]["versions"], f"the change of {path}")
            is_mixed = int(rows[0]["is_mixed"] or found not in versions)
            versions = pack([*(version for version in versions if version != made), made])
            self.scope.update("changes", id, latest=new, versions=versions, is_mixed=is_mixed)

    def __iter__(self) -> Iterator[FileChange]:
        """In order of path. They may be large, so each is read when its turn comes."""
        rows = self.scope.select("changes", columns="path")
        paths = sorted(self.scope.unpack(row["path"], "a change") for row in rows)
        return filter(None, map(self.of, paths))

    def of(self, path: str) -> FileChange | None:
        for row in self.scope.select("changes", "id = ?", digest(path)):
            original, latest = (row[c] and bytes(row[c]) for c in ("original", "latest"))
            versions = self.scope.unpack(row["versions"], f"the change of {path}")
            return FileChange(path, original, latest, versions, bool(row["is_mixed"]))
        return None

    def latest_digests(self) -> dict[str, str]:
        """By path. No content is read."""
        rows = self.scope.select("changes", columns="path, versions")
        unpack = self.scope.unpack
        return {unpack(r["path"], "a change"): unpack(r["versions"], "a change")[-1] for r in rows}

    def forget(self, path: str) -> None:
        with self.scope.write():
            self.scope.delete("changes", "id = ?", digest(path))


def content_digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()[:32]
