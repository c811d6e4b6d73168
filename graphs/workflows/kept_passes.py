"""Paused passes that stay in memory, so that the next signal need not replay a long history."""

import threading
import time
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from jitney.graphs.workflows.passes import Pass

LEAST_ENDINGS = 50
"""A shorter history is replayed in a few milliseconds."""
MOST_PASSES = 100
SECONDS = 60.0


class _KeptPass(NamedTuple):
    """A pass, and what must be the same for it to go on."""

    paused: "Pass"
    version: object
    until: float


class KeptPasses:
    """The kept passes of one runtime, by run. Dropping one runs its `finally` blocks."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _KeptPass] = {}
        self._lock = threading.Lock()
        self._timer: threading.Thread | None = None
        """A thread, as the event loop of `Runtime.run` ends with the call."""

    def keep(self, run: Hashable, paused: "Pass", version: object) -> None:
        with self._lock:
            self._kept[run] = _KeptPass(paused, version, time.monotonic() + SECONDS)
            if not (self._timer and self._timer.is_alive()):  # it does not cross a fork
                self._timer = threading.Thread(
                    target=self._drop_on_time, name="jitney-passes", daemon=True
                )
                self._timer.start()
        self.drop_old()

    def take(self, run: Hashable) -> "tuple[Pass, object] | None":
        """The run's pass and its version. The caller goes on with it, or closes it."""
        with self._lock:
            kept = self._kept.pop(run, None)
        return kept and (kept.paused, kept.version)

    def drop_old(self, *, leaving: int = MOST_PASSES) -> None:
        while dropped := self._pop_oldest(leaving):
            dropped.claims.close()

    def _drop_on_time(self) -> None:
        while True:
            with self._lock:
                until = min((kept.until for kept in self._kept.values()), default=None)
                if until is None:
                    self._timer = None
                    return
            time.sleep(max(until - time.monotonic(), 0))
            self.drop_old()

    def _pop_oldest(self, leaving: int) -> "Pass | None":
        with self._lock:
            for run, kept in self._kept.items():
                is_old = len(self._kept) > leaving or kept.until < time.monotonic()
                return self._kept.pop(run).paused if is_old else None
        return None
