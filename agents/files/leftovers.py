"""The ignored files that commands left in a draft, such as a build's log."""

import os
from functools import lru_cache
from pathlib import Path

from jitney.agents.files.disk import Disk
from jitney.agents.files.source import Entry, File, Folder


class Leftovers:
    """A folder on this machine, which need not exist. Commands control it, so no link counts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.disk = Disk(folder)

    def stat(self, path: str) -> File | Folder | None:
        is_there = os.path.lexists(f"{self._folder}/{path}") and self.disk.canonical(path) == path
        found = self.disk.stat(path) if is_there else None
        return found if isinstance(found, File | Folder) else None

    def entries(self, folder: Folder, limit: int | None) -> list[Entry]:
        if type(self.stat(folder.prefix.removesuffix("/"))) is not Folder:
            return []
        return [
            each for each in self.disk.entries(folder, limit) if isinstance(each, File | Folder)
        ]


leftovers_in = lru_cache(Leftovers)
