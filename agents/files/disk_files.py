"""Reading and writing one file of a folder on this machine, through no link.

A path is resolved and checked before it comes here. A command could swap one of its folders for a
link after that, so each folder is opened from the one above it. Failures are `OSError`s.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from jitney.agents.files.text import too_large
from jitney.errors import ToolError
from jitney.memory_store.run.edits import FOLDER, Version

_TEMPORARY = re.compile(r"\.jitney-[\da-f]{16}\.tmp")
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


class DiskFile:
    """A file, which need not exist, in a folder that is held open. `path` is for messages."""

    def __init__(self, folder: int, path: str) -> None:
        self._folder = folder
        self._path = path
        self._name = os.path.basename(path) or "."

    def status(self) -> os.stat_result:
        """The status of a regular file. To open anything else could block, or have an effect."""
        found = os.stat(self._name, dir_fd=self._folder, follow_symlinks=False)
        if stat.S_ISDIR(found.st_mode):
            raise ToolError(f"{self._path or '.'} is a folder. Use ls, or name a file.")
        if not stat.S_ISREG(found.st_mode):
            raise ToolError(f"{self._path} is a pipe, socket or device, not a file.")
        return found

    def read(self, limit: int) -> bytes:
        if (size := self.status().st_size) > limit:
            raise too_large(self._path, size, limit)
        with open(self._open(self._name, os.O_RDONLY), "rb") as file:
            return file.read(size) or b""

    def version(self, limit: int) -> Version:
        mode = os.stat(self._name, dir_fd=self._folder, follow_symlinks=False).st_mode
        if stat.S_ISLNK(mode):
            return Version.link(os.readlink(os.fsencode(self._name), dir_fd=self._folder))
        return FOLDER if stat.S_ISDIR(mode) else Version(self.read(limit), mode)

    def make_folder(self) -> None:
        os.mkdir(self._name, dir_fd=self._folder)

    def link(self, target: bytes) -> None:
        """Put a link in its place."""
        with self._replacement() as temporary:
            os.symlink(os.fsdecode(target), temporary, dir_fd=self._folder)

    def remove(self) -> None:
        os.unlink(self._name, dir_fd=self._folder)

    def remove_folder(self) -> None:
        os.rmdir(self._name, dir_fd=self._folder)

    def replace(self, data: bytes, old: os.stat_result | None, mode: int | None = None) -> None:
        """Put a new file in its place, whole or not at all, unless it is no longer `old`.

        With no `mode` it keeps its own, which must allow the write.
        """
        if old and mode is None and not os.access(self._name, os.W_OK, dir_fd=self._folder):
            raise ToolError(f"{self._path} is a read-only file.")
        with self._replacement() as temporary:
            with open(self._open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as file:
                if old:
                    self._copy_attributes(old, file)
                if mode is not None:
                    os.fchmod(file.fileno(), stat.S_IMODE(mode))
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            self._check_is_still(old)

    def overwrite(self, data: bytes, old: os.stat_result, mode: int | None = None) -> None:
        """Write in place, as a new file would be parted from the old one's hard links."""
        self._check_is_still(old)
        with open(self._open(self._name, os.O_WRONLY), "wb") as file:
            try:  # the new end goes first, so that a full disk leaves the file as it was
                _write_at(file, data[old.st_size :], old.st_size)
            except OSError:
                file.truncate(old.st_size)
                raise
            _write_at(file, data[: old.st_size], 0)
            file.truncate(len(data))
            if mode is not None and mode != old.st_mode:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            os.fsync(file.fileno())

    def sweep(self) -> None:
        """Remove the temporary files beside it."""
        listed = self._open(".", os.O_RDONLY)
        try:
            for name in filter(_TEMPORARY.fullmatch, os.listdir(listed)):
                os.unlink(name, dir_fd=self._folder)
        finally:
            os.close(listed)

    @contextmanager
    def _replacement(self) -> Iterator[str]:
        """The name for a temporary file, which takes this one's place once it has been made."""
        temporary = f".jitney-{os.urandom(8).hex()}.tmp"
        try:
            yield temporary
            os.replace(temporary, self._name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        finally:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=self._folder)

    def _open(self, name: str, flags: int) -> int:
        # The flags matter if a pipe or a link has taken the file's place.
        return os.open(name, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o666, dir_fd=self._folder)

    def _check_is_still(self, old: os.stat_result | None) -> None:
        """An editor takes no lock, and may have saved the file since it was read."""
        now = None
        with suppress(FileNotFoundError):
            now = os.stat(self._name, dir_fd=self._folder, follow_symlinks=False)
        if _identity(now) != _identity(old):
            raise ToolError(f"{self._path} has just been changed by somebody else. Read it again.")

    def _copy_attributes(self, old: os.stat_result, new: BinaryIO) -> None:
        with suppress(PermissionError):
            os.fchown(new.fileno(), old.st_uid, old.st_gid)
        os.fchmod(new.fileno(), stat.S_IMODE(old.st_mode))
        if sys.platform == "linux":  # access control lists are among the extended attributes
            with suppress(OSError), open(self._open(self._name, os.O_RDONLY), "rb") as file:
                for name in os.listxattr(file.fileno()):
                    with suppress(OSError):
                        os.setxattr(new.fileno(), name, os.getxattr(file.fileno(), name))


@contextmanager
def disk_file(top: str, path: str, *, make_folders: bool = False) -> Iterator[DiskFile]:
    """The file at `path` under the folder `top`."""
    folder = os.open(top, _FOLDER)
    try:
        for name in path.split("/")[:-1]:
            if make_folders:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            above = folder
            folder = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=above)
            os.close(above)
        yield DiskFile(folder, path)
    finally:
        os.close(folder)


def _identity(file: os.stat_result | None) -> tuple[int, int, int] | None:
    is_file = file and stat.S_ISREG(file.st_mode)
    return (file.st_ino, file.st_size, file.st_mtime_ns) if file and is_file else None


def _write_at(file: BinaryIO, data: bytes, start: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(file.fileno(), data[done:], start + done)
