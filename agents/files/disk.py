"""A folder on this machine. No read can hang or flood memory, and a write is whole or absent."""

import fcntl
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from jitney.agents.files import ripgrep
from jitney.agents.files.disk_files import disk_file
from jitney.agents.files.source import (
    MAX_OPENED_BYTES,
    Change,
    Entry,
    File,
    Folder,
    Other,
    Scanned,
    Source,
    attempt,
    check_link,
)
from jitney.agents.files.text import MAX_BYTES
from jitney.errors import ToolError
from jitney.memory_store.run.edits import Edit, Version


class Disk(Source):
    """The source of a folder's files. The `hidden` paths, such as the store's, are not in it."""

    def __init__(self, root: Path, hidden: Sequence[Path] = ()) -> None:
        real = os.path.realpath(root)
        self.root: Path | None = Path(real)
        self.key = f"workspace\0{real}"
        self._base = os.path.join(real, "")
        inside = (self._relative(os.path.realpath(path)) for path in hidden)
        self._hidden = frozenset(path for path in inside if path)
        self._writing = threading.RLock()
        self._locked_folders: set[str] = set()
        self._swept: set[str] = set()

    def canonical(self, path: str) -> str | None:
        real = self._relative(os.path.realpath(os.path.join(self._base, path)))
        if real is None or real == path:
            return real
        # realpath gives up at a link cycle, and leaves the links after it unresolved.
        return real if self._relative(os.path.realpath(self._base + real)) == real else None

    def stat(self, path: str) -> Entry | None:
        try:
            found = os.lstat(self._base + path)
        except OSError:
            self._check_root()
            return None
        if self._is_hidden(path):
            return None
        if stat.S_ISDIR(found.st_mode):
            return Folder(path and f"{path}/")
        if stat.S_ISREG(found.st_mode):
            return File(path, found.st_size, found.st_mtime_ns)
        return Other(path, "link" if stat.S_ISLNK(found.st_mode) else "special")

    def entries(self, folder: Folder, limit: int | None = None) -> list[Entry]:
        try:
            with os.scandir(self._base + folder.prefix) as scan:
                return [
                    _entry(path, entry)
                    for entry in islice(scan, limit)
                    if (path := folder.prefix + entry.name) not in self._hidden
                ]
        except OSError:
            self._check_root()
            return [Other(folder.prefix or "./", "unreadable")]

    def read(self, path: str) -> bytes:
        return read(self._base, path)

    def read_large(self, path: str) -> bytes:
        return read(self._base, path, MAX_OPENED_BYTES)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        for file in ripgrep.candidates(Path(self._base), files, pattern):
            yield file, attempt(self.read, file.path)

    def mode(self, path: str) -> int | None:
        with suppress(OSError):
            return None if self._is_hidden(path) else os.lstat(self._base + path).st_mode
        self._check_root()
        return None

    def version(self, path: str) -> Version | None:
        self._check_root()
        with (
            _reporting(path, "read"),
            suppress(FileNotFoundError, NotADirectoryError),
            disk_file(self._base, path) as file,
        ):
            return None if self._is_hidden(path) else file.version(MAX_BYTES)
        return None

    def check_edit(self, edit: Edit) -> None:
        self._check_is_shown(edit.path)
        check_link(self, edit)

    def swap(self, edit: Edit) -> bool:
        path, old, new = edit
        self._check_is_shown(path)
        self.sweep(path)
        with self.locked(path), _reporting(path, "written"):
            if self.version(path) != old:
                return False
            with disk_file(self._base, path, make_folders=True) as file:
                found = file.status() if old and old.is_file else None
                if new is None:
                    (file.remove_folder if old and old.is_folder else file.remove)()
                elif new.is_folder:
                    file.make_folder()
                elif new.is_link:
                    file.link(new.data)
                elif found and found.st_nlink > 1:
                    self._check_links(path, found)
                    file.overwrite(new.data, found, new.mode)
                else:
                    file.replace(new.data, found, new.mode)
        return True

    def update(self, path: str, change: Change) -> None:
        self._check_is_shown(path)
        self.sweep(path)
        with self.locked(path), _reporting(path, "written"):
            found = old = None
            with suppress(FileNotFoundError), disk_file(self._base, path) as file:
                found = file.status()
                old = file.read(MAX_BYTES)
            new = change(old)
            if new is None and old is None:
                return
            with disk_file(self._base, path, make_folders=True) as file:
                if new is None:
                    file.remove()
                elif found and found.st_nlink > 1:
                    self._check_links(path, found)
                    file.overwrite(new, found)
                else:
                    file.replace(new, found)

    def remove_folder(self, path: str) -> None:
        if self._is_hidden(path):
            raise ToolError(f"{path} cannot be removed.")
        with self.locked(path), _reporting(path, "removed"), disk_file(self._base, path) as file:
            file.remove_folder()

    def sweep(self, path: str) -> None:
        """Remove the temporary files that a writer who died has left beside `path`."""
        if (folder := os.path.dirname(path)) not in self._swept:
            with self.locked(path), suppress(OSError), disk_file(self._base, path) as file:
                file.sweep()
            self._swept.add(folder)

    @contextmanager
    def locked(self, path: str = "") -> Iterator[None]:
        """A lock against the writers of every run and process, even of a workspace in this one.

        The thread that holds it may take it again.
        """
        self._check_root()
        with self._writing, ExitStack() as held:
            for name in sorted({"", os.path.dirname(path)} - self._locked_folders):
                with suppress(OSError):  # the folder may be new, and NFS has no locks on folders
                    folder = os.open(self._base + name, os.O_RDONLY | os.O_DIRECTORY)
                    held.callback(os.close, folder)
                    fcntl.flock(folder, fcntl.LOCK_EX)
                    self._locked_folders.add(name)
                    held.callback(self._locked_folders.remove, name)
            yield

    def _check_links(self, path: str, file: os.stat_result) -> None:
        """A write changes the file under all its names, so all must be within reach."""
        unseen = file.st_nlink
        for folder, _, names in os.walk(self._base):
            for name in (os.path.join(folder, name) for name in names):
                with suppress(OSError):
                    if os.path.samestat(os.lstat(name), file):
                        unseen -= not self._is_hidden(name.removeprefix(self._base))
                if not unseen:
                    return
        raise ToolError(
            f"{path} has a hard link outside the workspace, which would change with it. The user "
            "can replace it with a copy, or give a workspace that holds all its links."
        )

    def _relative(self, absolute: str) -> str | None:
        inside = f"{absolute}/".startswith(self._base)
        return absolute[len(self._base) :] if inside else None

    def _is_hidden(self, real: str) -> bool:
        folded = f"{real}/".casefold()  # some file systems ignore case
        return any(folded.startswith(f"{path}/".casefold()) for path in self._hidden)

    def _check_is_shown(self, path: str) -> None:
        if self._is_hidden(path) or ".." in path.split("/"):
            raise ToolError(f"{path} cannot be written. Choose another path.")

    def _check_root(self) -> None:
        if not os.path.isdir(self._base):
            raise ToolError(f"The workspace {self.root} is gone. The user must restore it.")


def _entry(path: str, entry: os.DirEntry[str]) -> Entry:
    if entry.is_dir(follow_symlinks=False):
        return Folder(f"{path}/")
    if not entry.is_file(follow_symlinks=False):
        return Other(path, "link" if entry.is_symlink() else "special")
    try:
        found = entry.stat()
    except OSError:
        return Other(path, "unreadable")
    return File(path, found.st_size, found.st_mtime_ns)


def read(folder: str | Path, path: str, limit: int = MAX_BYTES) -> bytes:
    """The content of the file at `path` under `folder`. No link is followed."""
    with _reporting(path, "read"), disk_file(str(folder), path) as file:
        return file.read(limit)


@contextmanager
def _reporting(path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path} cannot be {verb}: {error.strerror}.") from error
