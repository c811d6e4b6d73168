"""What a command's copy of the workspace is to hold: the user's files, with a draft over them."""

import os
import posixpath
import stat
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jitney.agents.files.bucket import Bucket
from jitney.agents.files.source import MAX_OPENED_BYTES, File, Folder, Source
from jitney.agents.files.text import MAX_BYTES, human_size
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell.ignored import IgnoredFolder, IgnoredPaths
from jitney.errors import ToolError
from jitney.memory_store.run.edits import NEW_FILE, Stamp

MAX_COPIED_FILES = 1_000_000
MAX_COPIED_BYTES = 10 * 2**30
LARGE_FOLDER_FILES = 2_000
"""An ignored folder with more than this, or more bytes than one file may have, is not copied."""


class FileState(NamedTuple):
    """One state of a file, link or folder. Two are equal only if nothing has changed."""

    mode: int
    size: int = 0
    mtime_ns: int = 0
    identity: object = None
    """A file's inode and the time of its last change, or its digest; or the target of our link."""
    top: str = ""
    """The folder of this machine that it lies in. With none, the workspace's source has it."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_copyable(self) -> bool:
        return stat.S_IFMT(self.mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)

    @classmethod
    def on_disk(cls, found: os.stat_result, top: str) -> "FileState":
        if stat.S_ISDIR(found.st_mode):
            return FOLDER
        identity = (found.st_ino, found.st_ctime_ns)
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, identity, top)


FOLDER = FileState(stat.S_IFDIR)
PLACEHOLDER = FileState(stat.S_IFREG)
"""An empty file that cannot be opened."""


def scan(
    top: Path, closed: Collection[str] = (), known: Mapping[str, FileState] = {}
) -> Iterator[tuple[str, FileState]]:
    """All under `top`, but not what the `closed` folders hold. Raises OSError at the end.

    A folder is given before it is opened. An unchanged file has the object that is `known`, as
    thousands of new ones would set off a full garbage collection.
    """
    base = str(top)
    pending = [""]
    failure = None
    while pending:
        prefix = pending.pop()
        try:
            with os.scandir(f"{base}/{prefix}") as entries:
                for entry in entries:
                    path = prefix + entry.name
                    if entry.is_dir(follow_symlinks=False):
                        if path not in closed:
                            pending.append(f"{path}/")
                        yield path, FOLDER
                        continue
                    try:
                        found = entry.stat(follow_symlinks=False)
                    except FileNotFoundError:
                        continue
                    state = FileState.on_disk(found, base)
                    yield path, known[path] if known.get(path) == state else state
        except OSError as error:
            failure = error
    if failure:
        raise failure


class Inventory:
    """The entries that one command is to see. Making one blocks.

    `kept` has the ignored files that lie over the workspace, and `store` is jitney's own folder.
    `previous` is of an earlier command of the run, and saves work.
    """

    def __init__(
        self,
        workspace: Workspace,
        kept: IgnoredFolder | None,
        store: Path,
        previous: "Inventory | None",
    ) -> None:
        self.workspace = workspace
        self.ignored = IgnoredPaths(workspace)
        self.drafted = workspace.draft.layout() if workspace.draft else {}
        self.dates = workspace.draft.dates() if workspace.draft else {}
        """When the draft last changed each path, even if that was back to what the user has."""
        root = workspace.root
        inner_store = [str(store.relative_to(root))] if root and root in store.parents else []
        known = filter(self._is_ignored_top, previous.large if previous else ())
        closed = {".git", *inner_store, *known}
        bottom = workspace.draft.bottom if workspace.draft else workspace.source
        earlier = previous._bottom if previous else {}
        found = _on_disk(root, closed, earlier) if root else _listed(bottom)
        self._bottom: Mapping[str, FileState] = found
        if isinstance(bottom, Bucket) and not previous:
            _download(bottom)
        if kept:
            removed = kept.removed()
            found = {path: state for path, state in found.items() if path not in removed}
            found |= _on_disk(kept.path, closed)
        large = {
            path for path in (*closed, *self._large_folders(found)) if found.get(path) == FOLDER
        }
        large -= {".git", *inner_store}
        self._states = self._with_draft(found)
        self._withheld_by_folder = self._withheld_again(previous)
        self.withheld = [path for paths in self._withheld_by_folder.values() for path in paths]
        self.withheld += [path for folder in large for path in workspace.withheld(f"{folder}/")]
        self.hidden = {path.rstrip("/") for path in self.withheld} | {*inner_store}
        """The paths that have only a placeholder."""
        self.hidden |= {".git"} & found.keys()
        self.large: set[str] = {path for path in large if not _is_within(path, self.hidden)}
        """The ignored folders that are not copied."""
        self.entries = self._reachable()
        own = str(kept.path) if kept and workspace.draft else None
        self.left = {path for path, state in self.entries.items() if state.top == own}
        """The files that the draft's earlier commands left as ignored."""

    def take_large_files(self) -> dict[str, str]:
        """Leave placeholders for the files too large to edit. Returns the `top` of each."""
        tops = {path: one.top for path, one in self.entries.items() if one.size > MAX_BYTES}
        on_disk = {path: top for path, top in tops.items() if top}
        self.entries |= dict.fromkeys(on_disk, PLACEHOLDER)
        return on_disk

    def link(self, path: str, target: Path) -> None:
        """Have a link in the place of a folder."""
        inside = f"{path}/"
        self.entries = {
            other: state for other, state in self.entries.items() if not other.startswith(inside)
        }
        self.entries[path] = FileState(stat.S_IFLNK, identity=target)

    def is_fixed(self, path: str) -> bool:
        """No change to this path is kept, as the copy has only a stand-in for it."""
        is_stand_in = self.entries.get(path) == PLACEHOLDER or path in self.large
        return is_stand_in or _is_within(path, self.hidden)

    def _is_ignored_top(self, folder: str) -> bool:
        return self.ignored.top(folder, is_folder=True) == folder

    def _large_folders(self, found: Mapping[str, FileState]) -> Iterator[str]:
        """Only files on this machine's disk count, as no others can be mounted."""
        files: dict[str, int] = {}
        sizes: dict[str, int] = {}
        for path in sorted(found, reverse=True):  # so each comes before its folder
            state = found[path]
            parent = path.rpartition("/")[0]
            files[parent] = files.get(parent, 0) + (1 if state.top else files.get(path, 0))
            sizes[parent] = sizes.get(parent, 0) + (state.size if state.top else sizes.get(path, 0))
        for folder, count in files.items():
            is_large = count > LARGE_FOLDER_FILES or sizes[folder] > MAX_BYTES
            if folder and is_large and self._is_ignored_top(folder):
                yield folder

    def _with_draft(self, found: Mapping[str, FileState]) -> dict[str, FileState | None]:
        states = {**found, **{path: _drafted(stamp) for path, stamp in self.drafted.items()}}
        for path in self.drafted:
            while states[path] and (path := posixpath.dirname(path)):
                states[path] = states.get(path) or FOLDER
        return states

    def _withheld_again(self, previous: "Inventory | None") -> dict[str, list[str]]:
        """What is withheld directly in each folder. It is sought only where there is news."""
        known = {}
        changed = set(self._states)
        if previous and previous.workspace.secrets == self.workspace.secrets:
            known = previous._withheld_by_folder
            changed = {path for path, _ in self._states.items() ^ previous._states.items()}
        prefixes = {path[: path.rfind("/") + 1] for path in changed}
        known = known | {prefix: self.workspace.withheld(prefix, deep=False) for prefix in prefixes}
        return {prefix: paths for prefix, paths in known.items() if paths}

    def _reachable(self) -> dict[str, FileState]:
        """In order of path, so that each folder comes before what it holds."""
        closed = self.hidden | self.large
        entries: dict[str, FileState] = {}
        open_folders = {""}
        for path in sorted(self._states):
            parent = path.rpartition("/")[0]
            is_reached = parent in open_folders or (
                path in self.drafted and parent in entries and not _is_within(parent, self.hidden)
            )
            if (state := self._states[path]) and is_reached:
                if path in self.hidden and not state.is_folder:
                    state = PLACEHOLDER
                if state.is_folder and path not in closed and parent in open_folders:
                    open_folders.add(path)
                if state.is_copyable:
                    entries[path] = state
        return entries


def _drafted(stamp: Stamp | None) -> FileState | None:
    if stamp is None:
        return None
    if stat.S_ISDIR(stamp.mode):
        return FOLDER
    return FileState(stamp.mode, stamp.size, identity=stamp.content)


def _on_disk(
    top: Path, closed: Collection[str], known: Mapping[str, FileState] = {}
) -> dict[str, FileState]:
    found = {}
    with suppress(OSError):  # a folder that cannot be read is empty in the copy
        for path, state in scan(top, closed, known):
            found[path] = state
    return found


def _download(bucket: Bucket) -> None:
    """Fill its cache with many objects at once, as the copy is made one file at a time."""
    deque(bucket.scan(bucket.files()), maxlen=0)


def _listed(source: Source) -> dict[str, FileState]:
    """The entries of uploads or a bucket."""
    found = {}
    pending = [Folder("")]
    while pending:
        for entry in source.entries(pending.pop()):
            if isinstance(entry, Folder):
                found[entry.prefix.rstrip("/")] = FOLDER
                pending.append(entry)
            elif isinstance(entry, File) and entry.size > MAX_OPENED_BYTES:
                found[entry.path] = PLACEHOLDER
            elif isinstance(entry, File):
                found[entry.path] = FileState(NEW_FILE, entry.size, entry.mtime_ns)
    check_size(found)
    return found


def check_size(entries: Mapping[str, FileState]) -> None:
    size = sum(state.size for state in entries.values())
    if len(entries) > MAX_COPIED_FILES or size > MAX_COPIED_BYTES:
        raise ToolError(
            f"A command that may write runs on a copy of the workspace, which can have up to "
            f"{MAX_COPIED_FILES:,} files and {human_size(MAX_COPIED_BYTES)}. This one has "
            f"{len(entries):,} and {human_size(size)}. The user can give a smaller workspace, or "
            "list its large folders in .gitignore."
        )


def _is_within(path: str, folders: Collection[str]) -> bool:
    """The path is one of `folders`, or lies in one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)
