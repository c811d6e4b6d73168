"""The memory and the disk space that one command may use."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from jitney.agents.files.text import human_size
from jitney.errors import UsageError

MEMORY = "JITNEY_SHELL_MEMORY"
DISK = "JITNEY_SHELL_DISK"
MAX_FILES = 100_000
"""That one command writes."""
MAX_PROCESSES = 1_000
COUNT_SECONDS = 10.0
"""The longest time between two counts of a command's files."""


class CommandCaps(NamedTuple):
    """The bytes of memory that a command may hold, and of disk that it may write."""

    memory: int = 4 * 2**30
    disk: int = 2 * 2**30

    @classmethod
    def of_this_machine(cls) -> "CommandCaps":
        return cls(_size(MEMORY, cls().memory), _size(DISK, cls().disk))

    @property
    def disk_excess(self) -> str:
        return f"it wrote over {human_size(self.disk)}; the user can raise {DISK}"


def _size(variable: str, default: int) -> int:
    with suppress(ValidationError):
        if size := TypeAdapter(ByteSize).validate_python(os.environ.get(variable) or default):
            return int(size)
    raise UsageError(f"Give {variable} as a size, such as 8GiB.")


class Gauge:
    """The use that one command makes of the machine. It can write only in `folders`."""

    def __init__(self, caps: CommandCaps, folders: Sequence[Path]) -> None:
        self.caps = caps
        self._folders = folders
        self._began = time.time_ns()
        self._counted = time.monotonic()
        self._free = self._free_now()
        self._room = (caps.disk, MAX_FILES)
        """The bytes and files that were left to the command at the last count."""

    def excess(self, pid: int) -> str:
        """The cap that the process `pid` and those below it have passed, if any. It blocks."""
        return self._memory_excess(pid) or self.disk_excess()

    def disk_excess(self) -> str:
        """To count files is slow, so it waits until a disk has lost the room that was left."""
        free = self._free_now()
        is_due = time.monotonic() > self._counted + COUNT_SECONDS
        if not is_due and all(
            before - now <= room
            for disk in zip(self._free, free, strict=True)
            for before, now, room in zip(*disk, self._room, strict=True)
        ):
            return ""
        size = 0
        files = 0
        for _, found in self.written(self._folders):
            size += found.st_blocks * 512
            files += 1
            if size > self.caps.disk:
                return self.caps.disk_excess
            if files > MAX_FILES:
                return f"it wrote over {MAX_FILES:,} files"
        self._room = (self.caps.disk - size, MAX_FILES - files)
        self._free = free
        self._counted = time.monotonic()
        return ""

    def written(self, folders: Sequence[Path]) -> Iterator[tuple[str, os.stat_result]]:
        """All in these folders that has changed since the command began."""
        pending = list(map(str, folders))
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(OSError):
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
                        if (found := entry.stat(follow_symlinks=False)).st_ctime_ns > self._began:
                            yield entry.path, found

    def _free_now(self) -> list[tuple[int, int]]:
        """The free bytes and files of each folder's disk."""
        free = []
        for folder in self._folders:
            try:
                disk = os.statvfs(folder)
                free.append((disk.f_bfree * disk.f_frsize, disk.f_ffree))
            except OSError:  # with no sandbox, the command can remove its folder
                free.append((0, 0))
        return free

    def _memory_excess(self, pid: int) -> str:
        import psutil

        try:
            processes = psutil.Process(pid).children(recursive=True)
        except psutil.Error:
            return ""
        if len(processes) > MAX_PROCESSES:
            return f"it had over {MAX_PROCESSES:,} processes"
        # The first measure is quick. The second does not count a shared page more than once.
        for measure in (psutil.Process.memory_info, psutil.Process.memory_full_info):
            size = 0
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    try:
                        memory = measure(process)
                    except psutil.AccessDenied:
                        memory = process.memory_info()
                    size += getattr(memory, "pss", memory.rss)
            if size <= self.caps.memory:
                return ""
        return f"it used over {human_size(self.caps.memory)} of memory; the user can raise {MEMORY}"
