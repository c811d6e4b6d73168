"""A draft: an agent's private view of a workspace, whose changes are rows in the store."""

import os
import stat
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from jitney.agents.files.leftovers import Leftovers, leftovers_in
from jitney.agents.files.paths import parents
from jitney.agents.files.plan import plan
from jitney.agents.files.source import (
    Change,
    Entry,
    File,
    Folder,
    Other,
    Scanned,
    Source,
    attempt,
    check_link,
    no_file,
)
from jitney.errors import ToolError
from jitney.memory_store.run.drafts import StoredDraft
from jitney.memory_store.run.edits import (
    FOLDER,
    NEW_FILE,
    Edit,
    Signature,
    Stamp,
    StoredEdit,
    Version,
)

MAX_LINKS = 40
"""On the way to one file. More mean a circle."""


class Draft(Source):
    """The source of a draft: its changes, and for every other path its `base` as that is now.

    Each agent that works in a draft has one of these, which signs what that agent writes.
    """

    def __init__(self, base: Source, stored: StoredDraft, agent: str) -> None:
        self.base = base
        self.bottom: Source = base.bottom if isinstance(base, Draft) else base
        """The user's files, under all drafts."""
        self.stored = stored
        self.name = stored.name
        self.root = base.root
        # Caches go by each file's size and date, so a search indexes only what the draft changed.
        self.key = base.key
        self.ignored: Path | None = None
        """Where the shell keeps the ignored files. Tools see them, but they are no changes."""
        self._signature = Signature(agent, agent)

    def layout(self) -> dict[str, Stamp | None]:
        """All that differs from `bottom`. None stands for what is removed."""
        below = self.base.layout() if isinstance(self.base, Draft) else {}
        shown = {path: stamp for path, stamp in below.items() if not self._is_covered(path)}
        return shown | {path: change.new for path, change in self.stored.state.changes.items()}

    def dates(self) -> dict[str, int]:
        """In nanoseconds, when each path was last edited, here or in a draft below."""
        dates = self.base.dates() if isinstance(self.base, Draft) else {}
        for path, time in self.stored.state.times.items():
            dates[path] = max(dates.get(path, 0), int(time * 1e9))
        return dates

    def record(self, edits: Iterable[Edit]) -> None:
        """Merge edits into the draft: all, or at a Conflict none."""
        given = list(edits)
        self.stored.change(lambda: plan(self, given), self._signature)

    def is_current(self) -> bool:
        """Each file that it changes is still as the draft found it, here and in those below."""
        if isinstance(self.base, Draft) and not self.base.is_current():
            return False
        return all(self.base.version(path) == old for path, old, _ in self.stored.read())

    def canonical(self, path: str) -> str | None:
        if not (self.root and self.stored.state.has_links):
            return self.base.canonical(path)
        real = self._followed(self.root, path)
        is_inside = real.is_relative_to(self.root)
        return "/".join(real.relative_to(self.root).parts) if is_inside else None

    def stat(self, path: str) -> Entry | None:
        if change := self._change(path):
            return _entry(change)
        left = self._leftovers.stat(path) if self._leftovers else None
        return left or (None if self._is_covered(path) else self.base.stat(path))

    def mode(self, path: str) -> int | None:
        if change := self._change(path):
            return change.new.mode if change.new else None
        return None if self._is_covered(path) else self.base.mode(path)

    def version(self, path: str) -> Version | None:
        if change := self._change(path):
            return self.stored.edits.version(change.new)
        return None if self._is_covered(path) else self.base.version(path)

    def entries(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        state = self.stored.state
        below = [] if self._is_covered(folder.prefix) else self.base.entries(folder, limit)
        left = self._leftovers.entries(folder, limit) if self._leftovers else []
        if not (left or folder.prefix in state.by_folder):
            return below
        by_path = {entry[0].removesuffix("/"): entry for entry in [*below, *left]}
        kept = [entry for path, entry in by_path.items() if path not in state.changes]
        own = filter(None, map(_entry, state.by_folder.get(folder.prefix, ())))
        return [*own, *kept][:limit]

    def read(self, path: str) -> bytes:
        source = self._keeper(path)
        return source.read(path) if source else self._read_own(path)

    def read_large(self, path: str) -> bytes:
        source = self._keeper(path)
        return source.read_large(path) if source else self._read_own(path)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        # A listed file is the base's unless it has a row, or commands have left files.
        changes = self.stored.state.changes

        def keeper(file: File) -> Source | None:
            return self._keeper(file.path) if self.ignored or file.path in changes else self.base

        for source, group in groupby(files, keeper):
            if source:
                yield from source.scan(list(group), pattern)
            else:
                yield from ((file, attempt(self._read_own, file.path)) for file in group)

    def paths_in(self, folder: str) -> list[str]:
        return [path for path in super().paths_in(folder) if self.mode(path)]  # no leftovers

    def check_edit(self, edit: Edit) -> None:
        self.bottom.check_edit(edit)
        check_link(self, edit)

    def update(self, path: str, change: Change) -> None:
        left = self._leftovers
        is_left = left is not None and type(left.stat(path)) is File

        def steps() -> list[Edit]:
            old = self.version(path)
            if old and not old.is_file:
                raise no_file(path)
            shown = old.data if old else None
            if is_left and not self._change(path):
                shown = self.read(path)
            if (data := change(shown)) is None:
                return plan(self, [Edit(path, old, None)])
            if old and not old.mode & stat.S_IWUSR:
                raise ToolError(f"{path} is a read-only file.")
            return plan(self, [Edit(path, old, Version(data, old.mode if old else NEW_FILE))])

        self.stored.change(steps, self._signature)
        if left and is_left:  # or it would show again once the draft has no change there
            left.disk.update(path, lambda _: None)

    def swap(self, edit: Edit) -> bool:
        raise ToolError("A draft takes edits through record.")

    def remove_folder(self, path: str) -> None:
        if self.paths_in(path):
            raise ToolError(f"{path} cannot be removed: Directory not empty.")
        self.record([Edit(path, FOLDER, None)])

    def _change(self, path: str) -> StoredEdit | None:
        return self.stored.state.changes.get(path)

    @property
    def _leftovers(self) -> Leftovers | None:
        return leftovers_in(self.ignored) if self.ignored else None

    def _keeper(self, path: str) -> Source | None:
        """The source that has a file's bytes, or None if the draft's own rows decide."""
        if self._change(path):
            return None
        if self._leftovers and self._leftovers.stat(path):
            return self._leftovers.disk
        return None if self._is_covered(path) else self.base

    def _is_covered(self, path: str) -> bool:
        """A change above the path hides whatever the base has there."""
        changes = self.stored.state.changes
        return any(
            changes[folder].new != FOLDER.stamp or not stat.S_ISDIR(self.base.mode(folder) or 0)
            for folder in parents(path)
            if folder in changes
        )

    def _read_own(self, path: str) -> bytes:
        found = self.version(path)
        if not (found and found.is_file):
            raise no_file(path)
        return found.data

    def _followed(self, root: Path, path: str) -> Path:
        """`os.path.realpath`, with the draft's links in place of those under `root`."""
        real = Path("/")
        pending = list(reversed((root / path).parts))
        links = 0
        while pending:
            name = pending.pop()
            real = real.parent if name == ".." else real / name
            if target := self._target(root, real):
                if (links := links + 1) > MAX_LINKS:
                    return Path("/")
                real = real.parent
                pending += reversed(Path(target).parts)
        return real

    def _target(self, root: Path, path: Path) -> str | None:
        """Where the link at an absolute path leads, if there is one."""
        if not path.is_relative_to(root):
            return os.readlink(path) if os.path.islink(path) else None
        inner = "/".join(path.relative_to(root).parts)
        link = self.version(inner) if stat.S_ISLNK(self.mode(inner) or 0) else None
        return os.fsdecode(link.data) if link else None


def _entry(change: StoredEdit) -> Entry | None:
    if change.new is None:
        return None
    if stat.S_ISDIR(change.new.mode):
        return Folder(f"{change.path}/")
    if stat.S_ISLNK(change.new.mode):
        return Other(change.path, "link")
    return File(change.path, change.new.size, int(change.time * 1e9))
