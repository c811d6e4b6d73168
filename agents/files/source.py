"""The one protocol for a tree of files: a folder, uploads, a bucket, or a folder of the store.

A source only keeps bytes under paths. What an agent may see of them is for a `Mount` to say.
"""

import os
import posixpath
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Protocol

from jitney.agents.files.patterns import Rules
from jitney.errors import ToolError
from jitney.memory_store.run.edits import FOLDER, NEW_FILE, Edit, Version

MAX_OPENED_BYTES = 512 * 2**20
"""The largest file that a program may open."""


class File(NamedTuple):
    """A file's path, size and date, as a source lists it."""

    path: str
    size: int
    mtime_ns: int


class Folder(NamedTuple):
    """A folder to list. `prefix` is its path with a final slash, or is empty for the top."""

    prefix: str
    rules: Rules | None = None
    """The ignore rules above it, if any hold."""
    files: Sequence[File] | None = None
    """All that is under it, if its source has listed that already."""


class Other(NamedTuple):
    """An entry that a walk passes by. `why` is ignored, withheld, link, special or unreadable."""

    path: str
    why: str


Entry = File | Folder | Other
Change = Callable[[bytes | None], bytes | None]
"""Makes a file's new content from its old. None stands for no file."""
Scanned = Iterator[tuple[File, bytes | ToolError]]


class Source(Protocol):
    """A tree of files, wherever they are kept.

    Its methods block, and raise ToolError. All but `canonical` take canonical paths.
    """

    key: str
    """Names its contents, for caches."""
    root: Path | None
    """Where its files are on this machine, if they are."""

    def canonical(self, path: str) -> str | None:
        """The one spelling of a path, relative to the top. None if it leads outside."""

    def stat(self, path: str) -> Entry | None: ...

    def entries(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        """What lies directly in a folder, in any order. `limit` bounds the work."""

    def read(self, path: str) -> bytes: ...

    def read_large(self, path: str) -> bytes:
        """`read`, up to `MAX_OPENED_BYTES`: for a program, which needs no text of the file."""

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        """Read many files, in order. It may leave out those in which `pattern` cannot match."""

    def update(self, path: str, change: Change) -> None:
        """Change a file, with no other writer in between. `change` may be called again."""

    def is_of_another(self, path: str) -> bool:
        """Whether the file at a path belongs to another agent, so that no command replaces it."""
        return False

    def remove_folder(self, path: str) -> None:
        """Remove a folder that is empty."""

    def mode(self, path: str) -> int | None:
        """The kind and permissions of what is at a path, as `stat` has them."""

    def version(self, path: str) -> Version | None:
        """What is at a path at this moment. No link is followed."""

    def paths_in(self, folder: str) -> list[str]:
        """The paths of all that lies directly in a folder."""
        return [entry[0].removesuffix("/") for entry in self.entries(Folder(f"{folder}/"))]

    def check_edit(self, edit: Edit) -> None:
        """Raise if the source would not take this edit, whatever its files hold."""

    def swap(self, edit: Edit) -> bool:
        """Make an edit, unless its path no longer has the old version. Returns whether it did."""


class _SwapFailed(Exception):
    """The error for a file that is not as a swap expected."""


class FlatSource(Source):
    """A source that is a list of files. Its folders are only the beginnings of their paths."""

    key: str
    root: Path | None = None

    @abstractmethod
    def files(self) -> Sequence[File]:
        """Every file, in order of path."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def update(self, path: str, change: Change) -> None: ...

    def remove_folder(self, path: str) -> None:
        """A folder goes with its last file."""

    def mode(self, path: str) -> int | None:
        found = self.stat(path)
        return None if found is None else NEW_FILE if type(found) is File else FOLDER.mode

    def version(self, path: str) -> Version | None:
        found = self.stat(path)
        if type(found) is File:
            return Version(self.read(path), NEW_FILE)
        return FOLDER if found else None

    def check_edit(self, edit: Edit) -> None:
        if edit.new and edit.new.is_link:
            raise ToolError(
                f"{edit.path} is a link, which only a folder on disk can hold. Copy it."
            )

    def swap(self, edit: Edit) -> bool:
        old, new = (side.data if side and side.is_file else None for side in (edit.old, edit.new))

        def change(current: bytes | None) -> bytes | None:
            if current != old:
                raise _SwapFailed
            return new

        try:
            if old != new:  # else it is of a folder or a mode, and neither is kept
                self.update(edit.path, change)
        except _SwapFailed:
            return False
        return True

    def read_large(self, path: str) -> bytes:
        return self.read(path)

    def canonical(self, path: str) -> str | None:
        normal = posixpath.normpath(path)
        return None if f"{normal}/".startswith(("/", "../")) else "" if normal == "." else normal

    def stat(self, path: str) -> Entry | None:
        if not path:
            return Folder("")
        files = self.files()
        at = bisect_left(files, path, key=_PATH)
        if at < len(files) and files[at].path == path:
            return files[at]
        return Folder(f"{path}/") if _under(files, f"{path}/") else None

    def entries(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        start = len(folder.prefix)
        found = list[Entry]()
        files = _under(self.files(), folder.prefix) if folder.files is None else folder.files
        for prefix, group in groupby(files, lambda f: f.path[: f.path.find("/", start) + 1]):
            inside = list(group)
            found += [Folder(prefix, None, inside)] if prefix else inside
        return found[:limit]

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        return ((file, attempt(self.read, file.path)) for file in files)


def no_file(path: str) -> ToolError:
    """The error for reading a path that was resolved, and holds no bytes."""
    return ToolError(f"{path or 'That'} is a folder, or is gone. Use ls, or name a file.")


def check_link(source: Source, edit: Edit) -> None:
    """Refuse a new link that leads out of the source."""
    if edit.new and edit.new.is_link:
        target = posixpath.join(posixpath.dirname(edit.path), os.fsdecode(edit.new.data))
        if source.canonical(target) is None:
            raise ToolError(f"The link {edit.path} leads outside the workspace. Copy the file in.")


def attempt(read: Callable[[str], bytes], path: str) -> bytes | ToolError:
    try:
        return read(path)
    except ToolError as error:
        return error


_PATH = attrgetter("path")


def _under(files: Sequence[File], prefix: str) -> Sequence[File]:
    if not prefix:
        return files
    after = f"{prefix[:-1]}0"  # 0 is the character after /
    return files[bisect_left(files, prefix, key=_PATH) : bisect_left(files, after, key=_PATH)]
