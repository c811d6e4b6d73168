"""The working copies that the commands of one run take turns to use."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, LifoQueue
from tempfile import mkdtemp

from jitney.agents.tools.shell.folders import remove
from jitney.agents.tools.shell.working_copy import WorkingCopy


class CopyPool:
    """As many copies of each tree as commands have run at once, however many agents there are."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._idle: dict[str, LifoQueue[WorkingCopy]] = defaultdict(LifoQueue)

    @contextmanager
    def lent(self, tree: str) -> Iterator[WorkingCopy]:
        """A copy that was last filled from the tree of this name, or else an empty one."""
        try:
            copy = self._idle[tree].get_nowait()
        except Empty:
            copy = WorkingCopy(Path(mkdtemp(prefix=f"{tree}-", dir=self._folder)))
        try:
            yield copy
        finally:
            if copy.is_known:
                self._idle[tree].put(copy)
            else:
                remove(copy.path)
