"""Files of the tree, as real files in the sandbox.

A file that is read is fetched whole. One that is written is a copy in scratch space, which is
saved to the tree when it is closed, so that it costs one call and one approval.
"""

import errno
import hashlib
import itertools
import posixpath
from io import FileIO
from typing import Any

from . import bridge
from .errors import failure, native
from .places import SCRATCH

_CHUNK = 2**20
_numbers = itertools.count()
opened: dict[str, "Copy"] = {}
"""The copies that are in use, by their names in the tree."""
made_folders: set[str] = set()
"""The tree keeps only files, so these last only if a file is saved in them."""
removed_folders: set[str] = set()


def request(kind: str, name: str, shown: Any, **details: Any) -> Any:
    """Ask the host about a file. `shown` is its path as the program gave it."""
    try:
        return bridge.ask(kind, path=name, **details)
    except FileNotFoundError as error:
        raise _missing(shown, str(error)) from None


def _missing(shown: Any, hint: str) -> OSError:
    error = failure(errno.ENOENT, shown)
    error.add_note(hint)
    return error


def fetch(name: str, shown: Any) -> str:
    """The path of a read-only copy, which lasts until the next request unless it is open."""
    return str(request("open", name, shown))


def save(name: str, shown: Any, data: bytes) -> None:
    try:
        text = data.decode()
        codec = "utf-8"
    except UnicodeDecodeError:
        text = data.decode("latin-1")
        codec = "latin-1"
    request("save", name, shown, text=text, raw=codec)
    while (name := posixpath.dirname(name)) not in ("", "/"):
        removed_folders.discard(name)


class Copy:
    """A file of the tree that the program may change."""

    def __init__(self, name: str, shown: Any, original: str | None) -> None:
        self.name = name
        self.shown = shown
        self.path = f"{SCRATCH}/copies/{next(_numbers)}"
        self.users = 0
        self._saved: bytes | None = None
        """The digest of what the tree holds, if that is known."""
        with FileIO(self.path, "w") as file:
            if original:
                with FileIO(original) as source:
                    while chunk := source.read(_CHUNK):
                        _write_all(file, chunk)
        if original:
            self.mark_saved()
        opened[name] = self

    @property
    def is_changed(self) -> bool:
        return self._digest() != self._saved

    def mark_saved(self) -> None:
        self._saved = self._digest()

    def save(self) -> None:
        """Put it in the tree, unless it is unchanged or has been removed."""
        if opened.get(self.name) is self and self.is_changed:
            self.mark_saved()  # so that a save that fails is reported once
            with FileIO(self.path) as file:
                save(self.name, self.shown, file.readall())

    def release(self) -> None:
        self.users -= 1
        try:
            self.save()
        finally:
            if not self.users:
                if opened.get(self.name) is self:
                    del opened[self.name]
                native.unlink(self.path)

    def _digest(self) -> bytes:
        with FileIO(self.path) as file:
            return hashlib.file_digest(file, "sha1").digest()


def _write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]
