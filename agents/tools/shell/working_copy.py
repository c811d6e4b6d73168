"""A real folder in which commands run. It is brought up to date, not made again, for each."""

import os
import stat
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from jitney.agents.files import disk
from jitney.agents.files.source import Source
from jitney.agents.files.text import MAX_BYTES
from jitney.agents.tools.shell.caps import MAX_FILES
from jitney.agents.tools.shell.ignored import remove_one
from jitney.agents.tools.shell.inventory import PLACEHOLDER, FileState, check_size, scan
from jitney.errors import ToolError

MAX_DEPTH = 100


class WorkingCopy:
    """A copy of a tree of files, in the empty folder `path`. Its methods block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_known = True
        """`found` is right. It is not from `fill`, when a command may begin, until `touched`."""
        self.found: dict[str, FileState] = {}
        """What the folder holds."""
        self._originals: dict[str, tuple[FileState, int]] = {}
        """For each path that no command has touched, the state and the date that it was given."""

    def fill(
        self, wanted: Mapping[str, FileState], source: Source, dates: Mapping[str, int] = {}
    ) -> None:
        """Make it hold `wanted` and nothing else. Each folder comes before what it holds.

        No file is older than `dates` says, as build tools and caches go by dates.
        """
        check_size(wanted)
        self.is_known = False
        stale = [
            path
            for path in self.found
            if not self._is_current(path, wanted.get(path), dates.get(path, 0))
        ]
        try:
            for path in sorted(stale, reverse=True):
                with suppress(FileNotFoundError):  # an ignored file has been moved out
                    remove_one(self.path / path)
                del self.found[path]
            for path, state in wanted.items():
                if path not in self.found:
                    target = f"{self.path}/{path}"
                    date = dates.get(path, 0)
                    _make(target, path, state, source, max(state.mtime_ns, date))
                    self.found[path] = FileState.on_disk(os.lstat(target), str(self.path))
                    self._originals[path] = (state, date)
        except OSError as error:
            raise ToolError(f"The files cannot be copied for the command: {error}.") from error

    def touched(self) -> dict[str, FileState | None]:
        """The state of each path that has changed since `fill`, or None if it is gone."""
        now = self._scan()
        touched = {path: state for path, state in now.items() if self.found.get(path) != state}
        gone = dict.fromkeys(self.found.keys() - now.keys())
        for path in (*touched, *gone):
            self._originals.pop(path, None)
        self.found = now
        self.is_known = True
        return {**touched, **gone}

    def _is_current(self, path: str, wanted: FileState | None, date: int) -> bool:
        if wanted and wanted.is_folder:
            return self.found[path].is_folder
        return self._originals.get(path) == (wanted, date)

    def _scan(self) -> dict[str, FileState]:
        found = {}
        try:
            self._reopen("")
            for path, state in scan(self.path, known=self.found):
                found[path] = state
                if state.is_folder:
                    self._reopen(path)
                if len(found) > len(self.found) + MAX_FILES:
                    raise ToolError(f"It wrote over {MAX_FILES:,} files.")
        except OSError as error:
            raise ToolError(f"A folder that it left cannot be read: {error.strerror}.") from error
        return found

    def _reopen(self, folder: str) -> None:
        """A folder's mode is not kept, so no later command may find it closed."""
        if folder.count("/") >= MAX_DEPTH and folder not in self.found:
            raise ToolError(f"It made folders over {MAX_DEPTH} deep.")
        if ~os.lstat(f"{self.path}/{folder}").st_mode & stat.S_IRWXU:
            os.chmod(f"{self.path}/{folder}", 0o755)


def _make(target: str, path: str, state: FileState, source: Source, date: int) -> None:
    if state.is_folder:
        os.mkdir(target)
    elif stat.S_ISLNK(state.mode):
        os.symlink(_link_target(path, state, source), target)
    else:
        with open(target, "xb") as file:
            try:
                if state != PLACEHOLDER:
                    file.writelines(_pieces(path, state, source))
                    file.flush()
            except ToolError:
                if not state.top:
                    raise
                state = PLACEHOLDER  # it cannot be read, or has just changed
            os.fchmod(file.fileno(), state.mode & 0o777)
            if date:
                os.utime(file.fileno(), ns=(time.time_ns(), date))


def _link_target(path: str, state: FileState, source: Source) -> str | bytes | Path:
    if isinstance(state.identity, Path):
        return state.identity
    if state.top:
        return os.readlink(f"{state.top}/{path}")
    if version := source.version(path):
        return version.data
    raise ToolError(f"{path} has just been removed. Try again.")


def _pieces(path: str, state: FileState, source: Source) -> Iterator[bytes]:
    if not state.top:
        yield source.read_large(path)
    elif state.size <= MAX_BYTES:
        yield disk.read(state.top, path)
    else:
        with open(f"{state.top}/{path}", "rb") as file:
            yield from iter(partial(file.read, 2**20), b"")
