"""The code of child runs that a process has at hand."""

import threading
from collections.abc import Hashable

from cachetools import LRUCache

from jitney.memory_store.run.summary import RunSummary
from jitney.orchestrator.options import Target

MOST_PARENTS = 200


class ChildTargets:
    """The agents and workflows that the latest parents gave to `ctx.child`."""

    def __init__(self) -> None:
        self._by_parent: LRUCache[Hashable, dict[str, Target]] = LRUCache(MOST_PARENTS)
        self._lock = threading.Lock()

    def of(self, parent: RunSummary, code: Target) -> dict[str, Target]:
        """By the child's id, for the caller to add to. Other code, or a retry, begins anew."""
        with self._lock:
            key = (parent.id, parent.created, parent.generation, code)
            return self._by_parent.setdefault(key, {})
