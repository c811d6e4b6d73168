"""What a run's tools changed in the user's files: enough to show it, and to undo it."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.edits import NEW_FILE, WORKSPACE, Edit, Edits, Signature, Version
from jitney.memory_store.run.scope import Scope


class FileChange(NamedTuple):
    """A path before the run's first write to it, and after its last. None stands for nothing."""

    path: str
    original: Version | None
    latest: Version | None
    versions: list[str]
    """The digest of each content that the run found or made, the latest last.

    A crash may have left any of them in the file.
    """
    is_mixed: bool
    """Somebody else changed the file between two of the run's writes."""

    @property
    def edit(self) -> Edit:
        return Edit(self.path, self.original, self.latest)

    def undone(self, current: Version | None) -> Version | None:
        """The original, with the permissions that the file has now if the run left them alone."""
        original = self.original
        if original and original.is_file and current and current.is_file:
            is_kept = self.latest is not None and self.latest.mode == original.mode
            return Version(original.data, current.mode if is_kept else original.mode)
        return original

    def needs_undo(self, current: Version | None) -> bool:
        """The file may hold some of the run's work. A write that failed left none."""
        if self.original == self.latest and not self.is_runs_work(current):
            return False
        return current != self.undone(current)

    def can_undo(self, current: Version | None) -> bool:
        """To put the original back would lose nothing but the run's own work."""
        return self.is_runs_work(current) and not self.is_mixed

    def is_runs_work(self, current: Version | None) -> bool:
        """Nobody else has changed the file since the run did."""
        return version_digest(current) in self.versions


class Changes:
    """The stored changes of one run to the user's files."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._edits = Edits(scope)

    def record(self, edit: Edit, signature: Signature) -> None:
        """Note that an edit is about to be made."""
        with self.scope.write():
            self._note(edit)
            self._edits.log(edit, signature)

    def record_failure(self, edit: Edit, signature: Signature) -> None:
        """Note that the edit which was just recorded has not been made."""
        with self.scope.write():
            self._note(edit._replace(new=edit.old))
            self._edits.unlog(edit, signature)

    def __iter__(self) -> Iterator[FileChange]:
        """In order of path. They may be large, so each is read when its turn comes."""
        return filter(None, map(self.of, self.paths()))

    def paths(self) -> list[str]:
        rows = self.scope.select("changes", columns="path")
        return sorted(self.scope.unpack(row["path"], "a change") for row in rows)

    def of(self, path: str) -> FileChange | None:
        for row in self.scope.select("changes", "id = ?", digest(path)):
            original, latest = (_version(row, side) for side in ("original", "latest"))
            versions = self.scope.unpack(row["versions"], f"the change of {path}")
            return FileChange(path, original, latest, versions, bool(row["is_mixed"]))
        return None

    def latest_digests(self) -> dict[str, str]:
        """By path. No content is read."""
        rows = self.scope.select("changes", columns="path, versions")
        unpack = self.scope.unpack
        return {unpack(r["path"], "a change"): unpack(r["versions"], "a change")[-1] for r in rows}

    def clear(self) -> None:
        """Forget them all, as they have been rolled back."""
        with self.scope.write():
            self.scope.delete("changes", "TRUE")
            self._edits.drop(WORKSPACE)

    def _note(self, edit: Edit) -> None:
        id = digest(edit.path)
        found = version_digest(edit.old)
        made = version_digest(edit.new)
        latest = _columns("latest", edit.new)
        rows = self.scope.select(
            "changes", "id = ?", id, columns="versions, is_mixed, original_mode"
        )
        if not rows:
            row = {"id": id, "path": pack(edit.path), "versions": pack([found, made])}
            row |= _columns("original", edit.old) | latest
            self.scope.insert("changes", row | {"is_mixed": 0})
            return
        versions = self.scope.unpack(rows[0]["versions"], f"the change of {edit.path}")
        self.scope.update(
            "changes",
            id,
            **latest,
            original_mode=rows[0]["original_mode"] or (edit.old and edit.old.mode),
            versions=pack([*(version for version in versions if version != made), made]),
            is_mixed=int(rows[0]["is_mixed"] or found not in versions),
        )


def content_digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()[:32]


def version_digest(version: Version | None) -> str:
    """Of its kind and its content, but not its permissions."""
    if version is None:
        return ""
    kind = "" if version.is_file else "link " if version.is_link else "folder "
    return kind + content_digest(version.data)


def _columns(side: str, version: Version | None) -> Row:
    return {side: version and version.data, f"{side}_mode": version and version.mode}


def _version(row: Row, side: str) -> Version | None:
    return None if row[side] is None else Version(bytes(row[side]), row[f"{side}_mode"] or NEW_FILE)
