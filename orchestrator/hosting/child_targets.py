"""The code of child runs that a process has at hand."""

import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from cachetools import LRUCache

from jitney.memory_store.run.summary import RunSummary
from jitney.orchestrator.options import Target

MOST_PARENTS = 200


@dataclass
class ChildCode:
    """The agents and workflows of one parent's children."""

    targets: dict[str, Target] = field(default_factory=dict)
    """By the child's id."""
    lasting: set[str] = field(default_factory=set)
    """The children to which two passes gave the same object. No pass made it, or gave it deps."""

    def add_pass(self, targets: Mapping[str, Target]) -> None:
        self.lasting.update(id for id in targets if self.targets.get(id) is targets[id])
        self.targets.update(targets)


class ChildTargets:
    """The agents and workflows that the latest parents gave to `ctx.child`."""

    def __init__(self) -> None:
        self._by_parent: LRUCache[Hashable, ChildCode] = LRUCache(MOST_PARENTS)
        self._lock = threading.Lock()

    def of(self, parent: RunSummary, code: Target) -> ChildCode:
        """The caller may add to it. Other code, or a retry, begins anew."""
        with self._lock:
            key = (parent.id, parent.created, parent.generation, code)
            return self._by_parent.setdefault(key, ChildCode())
