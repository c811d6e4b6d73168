"""A folder on this machine. No read can hang or flood memory, and a write is whole or absent."""

import fcntl
import os
import re
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path

from jitney.agents.files import ripgrep
from jitney.agents.files.source import Change, Entry, File, Folder, Other, Scanned, attempt
from jitney.agents.files.text import MAX_BYTES, too_large
from jitney.errors import ToolError

_TEMPORARY = re.compile(r"\.jitney-[\da-f]{16}\.tmp")


class Disk:
    """The source of a folder's files. The `hidden` paths, such as the store's, are not in it."""

    def __init__(self, root: Path, hidden: Sequence[Path] = ()) -> None:
        real = os.path.realpath(root)
        self.root: Path | None = Path(real)
        self.key, self._base = f"workspace\0{real}", os.path.join(real, "")
        inside = (self._relative(os.path.realpath(path)) for path in hidden)
        self._hidden = frozenset(path for path in inside if path)
        self._writing = threading.Lock()
        self._swept: set[str] = set()

    def canonical(self, path: str) -> str | None:
        real = self._relative(os.path.realpath(os.path.join(self._base, path)))
        # realpath gives up at a link cycle, and leaves the links after it unresolved.
        is_whole = real is not None and self._relative(os.path.realpath(self._base + real)) == real
        return real if is_whole else None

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
        return read(self._base + path, path)

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        for file in ripgrep.candidates(Path(self._base), files, pattern):
            yield file, attempt(self.read, file.path)

    def update(self, path: str, change: Change) -> None:
        if self._is_hidden(path):
            raise ToolError(f"{path} cannot be written. Choose another path.")
        absolute = self._base + path
        self.sweep(path)
        with self._locked(path):
            old = self.read(path) if os.path.exists(absolute) else None
            if (new := change(old)) is None:
                if old is not None:
                    _remove(absolute, path)
            elif old is not None and (found := _status(absolute, path)).st_nlink > 1:
                self._check_links(path, found)
                _overwrite(absolute, path, len(old), new)
            else:
                _replace(absolute, path, new)

    def sweep(self, path: str) -> None:
        """Remove the temporary files that a writer who died has left beside `path`."""
        if (folder := os.path.dirname(self._base + path)) not in self._swept:
            with self._locked(path), suppress(OSError):
                for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
                    os.unlink(os.path.join(folder, name))
            self._swept.add(folder)

    @contextmanager
    def _locked(self, path: str) -> Iterator[None]:
        """Against the writers of every run and process, even those of a workspace in this one."""
        self._check_root()
        with self._writing, ExitStack() as held:
            for name in dict.fromkeys(["", os.path.dirname(path)]):
                with suppress(OSError):  # the folder may be new, and NFS has no locks on folders
                    folder = os.open(self._base + name, os.O_RDONLY | os.O_DIRECTORY)
                    held.callback(os.close, folder)
                    fcntl.flock(folder, fcntl.LOCK_EX)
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


def _status(absolute: str, shown: str) -> os.stat_result:
    """The status of a regular file. To open anything else could block, or have an effect."""
    try:
        found = os.stat(absolute)
    except OSError as error:
        raise ToolError(f"{shown} cannot be read: {error.strerror}.") from error
    if stat.S_ISDIR(found.st_mode):
        raise ToolError(f"{shown or '.'} is a folder. Use ls, or name a file.")
    if not stat.S_ISREG(found.st_mode):
        raise ToolError(f"{shown} is a pipe, socket or device, not a file.")
    return found


def read(absolute: str, shown: str) -> bytes:
    size = _status(absolute, shown).st_size
    if size > MAX_BYTES:
        raise too_large(shown, size)
    try:
        # The flags matter if a pipe or a link has taken the file's place since.
        with open(os.open(absolute, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(size) or b""
    except OSError as error:
        raise ToolError(f"{shown} cannot be read: {error.strerror}.") from error


def _remove(absolute: str, shown: str) -> None:
    try:
        os.unlink(absolute)
    except OSError as error:
        raise ToolError(f"{shown} cannot be removed: {error.strerror}.") from error


def _overwrite(absolute: str, shown: str, old_size: int, data: bytes) -> None:
    """Write in place, as a new file would be parted from the old one's hard links."""
    try:
        with open(os.open(absolute, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
            try:  # the new end goes first, so that a full disk leaves the file as it was
                _write_at(file.fileno(), data[old_size:], old_size)
            except OSError:
                file.truncate(old_size)
                raise
            _write_at(file.fileno(), data[:old_size], 0)
            file.truncate(len(data))
            os.fsync(file.fileno())
    except OSError as error:
        raise ToolError(f"{shown} cannot be written: {error.strerror}.") from error


def _write_at(file: int, data: bytes, start: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file, data[done:], start + done)


def _replace(absolute: str, shown: str, data: bytes) -> None:
    folder = os.path.dirname(absolute)
    draft = os.path.join(folder, f".jitney-{os.urandom(8).hex()}.tmp")
    try:
        os.makedirs(folder, exist_ok=True)
        old = os.stat(absolute) if os.path.exists(absolute) else None
        if old and not os.access(absolute, os.W_OK):
            raise ToolError(f"{shown} is a read-only file.")
        with open(draft, "xb") as file:
            if old:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, absolute)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise ToolError(f"{shown} cannot be written: {error.strerror}.") from error
