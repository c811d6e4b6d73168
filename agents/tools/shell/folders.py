"""The folders that commands need only while this process works on their run."""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from jitney.memory_store import run_folders

PREFIX = "jitney-shell-"
_LOCK = "lock"


class ProcessFolder:
    """A new folder in `parent`. A lock in it tells `sweep` that its process lives."""

    def __init__(self, parent: Path) -> None:
        self.path = Path(mkdtemp(prefix=PREFIX, dir=parent)).resolve()
        self._lock = (self.path / "new").open("x")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        (self.path / "new").rename(self.path / _LOCK)

    def close(self) -> None:
        _remove_with_lock_last(self.path)
        self._lock.close()


def sweep(folders: Iterable[Path]) -> None:
    """Remove those of this user's `ProcessFolder`s whose process has died."""
    for folder in folders:
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and not folder.is_symlink():
                with (folder / _LOCK).open() as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove_with_lock_last(folder)


def _remove_with_lock_last(folder: Path) -> None:
    """So that a later sweep finishes what a kill cuts short."""
    for inner in folder.glob("*/"):
        remove(inner)
    remove(folder)


def remove(folder: Path) -> None:
    """Remove a folder as far as that is possible. What is left goes with its run."""
    with suppress(OSError, RecursionError):
        run_folders.remove(folder)
