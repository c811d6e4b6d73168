"""This machine's copies of the objects that agents have read. Any may vanish at any time."""

import os
import shutil
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from jitney.memory_store.codec import digest

MAX_BYTES = 2 * 2**30
"""Of all the buckets of one store. The copies that were used longest ago go first."""


class ObjectCache:
    """The copies from one bucket. A copy is named by its object's etag, so it is never stale."""

    def __init__(self, cache: Path, url: str) -> None:
        self._top = cache / "objects"
        self._folder = cache / "objects" / digest(url)
        self._room = 0
        """How much it may add before it measures the cache again."""
        self._adding = threading.Lock()

    def note_user(self, run: str) -> None:
        """The copies are removed once every run that used them has been deleted."""
        with suppress(OSError):
            (self._folder / "runs").mkdir(parents=True, exist_ok=True)
            (self._folder / "runs" / run).touch()

    def get(self, path: str, etag: str) -> bytes | None:
        file = self._file(path, etag)
        with suppress(OSError):
            os.utime(file)
            return file.read_bytes()
        return None

    def put(self, path: str, etag: str, data: bytes) -> None:
        draft = self._folder / f"{uuid.uuid4().hex}.copy"
        with self._adding, suppress(OSError):  # a full disk costs only a second download
            self._room -= len(data)
            if self._room < 0:
                self._room = MAX_BYTES // 10 - len(data)
                self._trim(MAX_BYTES - max(MAX_BYTES // 10, len(data)))
            draft.write_bytes(data)
            os.replace(draft, self._file(path, etag))

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _file(self, path: str, etag: str) -> Path:
        return self._folder / f"{digest([path, etag])}.copy"

    def _trim(self, room: int) -> None:
        for _, size, file in sorted(self._copies(), reverse=True):
            if (room := room - size) < 0:
                file.unlink(missing_ok=True)

    def _copies(self) -> Iterator[tuple[float, int, Path]]:
        for file in self._top.glob("*/*.copy"):
            with suppress(FileNotFoundError):
                status = file.stat()
                yield status.st_mtime, status.st_size, file


def sweep(cache: Path, exists: Callable[[str], bool]) -> None:
    """Remove the copies from each bucket that no run which still `exists` has used."""
    for folder in cache.glob("objects/*"):
        if not _is_used(folder, exists):
            shutil.rmtree(folder, ignore_errors=True)


def _is_used(folder: Path, exists: Callable[[str], bool]) -> bool:
    return any(exists(note.name) for note in folder.glob("runs/*"))
