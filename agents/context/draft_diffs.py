"""The folder /findings for an agent whose sub-agents have drafts."""

import time
from collections.abc import Collection

from jitney.agents.context.mounts import Findings
from jitney.agents.files.diff import diff_of
from jitney.agents.files.source import Entry, File, Scanned
from jitney.memory_store.codec import encode
from jitney.memory_store.run.record import Record

DIFF = ".diff"


class FindingsWithDiffs(Findings):
    """The findings, and beside that of each of `parent`'s drafting sub-agents, its diff.

    A diff is made when it is asked for by name. No listing has it, so no search comes upon it.
    """

    def __init__(
        self, record: Record, own: str | None, parent: str, drafters: Collection[str]
    ) -> None:
        super().__init__(record.findings, own)
        self._record = record
        self._parent = parent
        self._drafters = drafters

    def stat(self, path: str) -> Entry | None:
        diff = self._diff(path)
        return super().stat(path) if diff is None else File(path, len(diff), time.time_ns())

    def read(self, path: str) -> bytes:
        diff = self._diff(path)
        return super().read(path) if diff is None else diff

    def scan(self, files: list[File], pattern: str = "") -> Scanned:
        yield from super().scan([file for file in files if not file.path.endswith(DIFF)], pattern)
        yield from ((file, self.read(file.path)) for file in files if file.path.endswith(DIFF))

    def _diff(self, path: str) -> bytes | None:
        children = self._record.agents.children(self._parent) if path.endswith(DIFF) else ()
        for child in children:
            if child.id + DIFF == path and child.task.get("agent") in self._drafters:
                return encode(diff_of(self._record.drafts.of(child.id).read(), names_binary=True))
        return None
