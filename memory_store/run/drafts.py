"""The drafts of a run: what each has changed, as the sum of the edits in its layer."""

import math
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

from jitney.memory_store.run.edits import Edit, Edits, Signature, StoredEdit

FRESH_SECONDS = 1.0
"""How long a draft may go without what agents on other workers write to it."""


@dataclass(frozen=True)
class DraftState:
    """A draft's changes up to the edit `number`, each from what the draft found at its path."""

    changes: Mapping[str, StoredEdit] = field(default_factory=dict)
    number: int = 0
    has_links: bool = False
    """A link has been made, changed or removed."""
    times: Mapping[str, float] = field(default_factory=dict)
    """Of each path's last edit, even if that left it as the draft found it."""

    def after(self, edits: Sequence[StoredEdit]) -> "DraftState":
        changes = dict(self.changes)
        for edit in edits:
            first = changes.pop(edit.path, edit)
            if first.old != edit.new:
                changes[edit.path] = edit._replace(old=first.old)
        modes = (side.mode for edit in edits for side in (edit.old, edit.new) if side)
        has_links = self.has_links or any(map(stat.S_ISLNK, modes))
        times = {**self.times, **{edit.path: edit.time for edit in edits}}
        return DraftState(changes, edits[-1].number, has_links, times)

    @cached_property
    def by_folder(self) -> Mapping[str, list[StoredEdit]]:
        """The changes directly in each folder, by its path with a final slash."""
        found = defaultdict(list)
        for path, change in self.changes.items():
            found[path[: path.rfind("/") + 1]].append(change)
        return dict(found)


class StoredDraft:
    """One draft, which the agents that work in it share within a process."""

    def __init__(self, edits: Edits, name: str) -> None:
        self.edits = edits
        self.name = name
        self._state = DraftState()
        self._expires = -math.inf
        self._lock = threading.RLock()

    @property
    def state(self) -> DraftState:
        with self._lock:
            if time.monotonic() > self._expires:
                if new := self.edits.of(self.name, self._state.number):
                    self._state = self._state.after(new)
                self._expires = time.monotonic() + FRESH_SECONDS
            return self._state

    def read(self) -> list[Edit]:
        """Its changes, in order of path."""
        changes = self.state.changes
        return [self.edits.read(changes[path]) for path in sorted(changes)]

    def change(
        self,
        make: Callable[[], Iterable[Edit]],
        signature: Signature,
        also: Callable[[list[Edit]], None] = lambda _: None,
    ) -> None:
        """Append the edits that `make` gives, with no other writer in between.

        It is called again if another worker was quicker. `also` runs in the same transaction.
        """
        with self._lock:
            while not self._try(make, signature, also):
                pass

    def forget(self) -> None:
        """Read it anew, as a retry on another worker may have emptied it."""
        with self._lock:
            self._state = DraftState()
            self._expires = -math.inf

    def _try(
        self,
        make: Callable[[], Iterable[Edit]],
        signature: Signature,
        also: Callable[[list[Edit]], None],
    ) -> bool:
        self._expires = -math.inf
        seen = self.state.number
        edits = list(make())  # outside the transaction, as it may download from a bucket
        self._expires = -math.inf
        with self.edits.scope.write():
            if self.edits.last_number(self.name) > seen:
                return False
            self.edits.append(self.name, edits, signature)
            also(edits)
        return True


class Drafts:
    """The drafts of one run, each by the id of its agent."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self._open: WeakValueDictionary[str, StoredDraft] = WeakValueDictionary()
        self._opening = threading.Lock()

    def of(self, agent: str) -> StoredDraft:
        """The draft as the store has it now."""
        with self._opening:
            draft = self._open.setdefault(agent, StoredDraft(self._edits, agent))
        draft.forget()
        return draft

    def among(self, agents: Sequence[str]) -> set[str]:
        """Those of these agents in whose drafts something has been written."""
        rows = self._edits.scope.select_among("edits", "layer", agents, columns="DISTINCT layer")
        return {row["layer"] for row in rows}
