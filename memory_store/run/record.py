"""All that the store holds of one run, and the changes of its status."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jitney.memory_store.codec import digest, pack, unpack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import Agents
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.ledger import Ledger
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.steps import Steps
from jitney.memory_store.run.waits import Inbox

STATUSES = ("queued", "running", "waiting", "stopped", "cancelled", "done", "failed")
ACTIVE = ("queued", "running")
RESUMABLE = ("waiting", "stopped", "cancelled", "failed")
CANCELLED = "It was cancelled."
_THEN_RESUME = 2
"""A value of `cancelling`: once the owner has stopped, the run is queued again."""
PROGRESS_EVENTS = 10
"""An owner that recorded this many events before it died was not killed by starting the run."""


@dataclass(frozen=True)
class RunState:
    id: str
    name: str
    """Of its agent or workflow."""
    spec: dict[str, Any]
    status: str
    reason: str | None
    answer: Any
    created: float
    updated: float
    cursor: int
    generation: int
    """How often it has been retried."""
    agents: int
    cancelling: int
    news: int
    """A message or decision has come since its owner last looked."""
    crashes: int
    claimed: int
    """The cursor when its last owner took it."""
    max_cost: float
    max_tokens: int | None
    max_parallel: int
    deadline: float | None
    cost: float
    tokens: int
    unconfirmed: float
    unconfirmed_tokens: int

    @classmethod
    def of(cls, row: Row) -> "RunState":
        return cls(**row | {name: unpack(row[name]) for name in ("spec", "reason", "answer")})

    @property
    def crashes_if_taken(self) -> int:
        """Owners in a row that died with little done, counting the last if it never let go."""
        if self.status != "running":
            return self.crashes
        return 1 if self.cursor - self.claimed >= PROGRESS_EVENTS else self.crashes + 1


class Record:
    def __init__(self, scope: Scope, mirror: Path | None) -> None:
        self.id, self.scope = scope.run, scope
        self.journals, self.ledger, self.agents = Journals(scope), Ledger(scope), Agents(scope)
        self.steps, self.inbox = Steps(scope), Inbox(scope)
        self.findings = StoredFolder(scope, "findings", mirror=mirror)

    def notes(self, agent: str) -> StoredFolder:
        return StoredFolder(self.scope, f"notes/{agent}")

    def memories(self, namespace: str) -> StoredFolder:
        return StoredFolder(self.scope, f"memories/{digest(namespace)}", shared=True)

    def state(self) -> RunState:
        return RunState.of(self.scope.run_row())

    def amend(self, spec: Row | None, limits: Row) -> None:
        """Change how the run is to go on."""
        if changes := limits | ({"spec": pack(spec)} if spec else {}):
            with self.scope.write():
                self.scope.update_run(**changes)

    def begin(self) -> bool:
        """Mark the run as taken by the holder of this record's lease, if it is still active."""
        with self.scope.write():
            state = self.state()
            if state.status not in ACTIVE:
                return False
            self.ledger.lose_open()
            self.scope.update_run(crashes=state.crashes_if_taken, claimed=state.cursor, news=0)
            self._set_status("running")
            return True

    def settle(self, status: str, reason: str | None = None, answer: object = None) -> bool:
        """Record how the owner's work ended. False if news came that it must look at first."""
        with self.scope.write():
            state = self.state()
            self.scope.update_run(news=0)
            if state.news and status in ("done", "failed", "waiting"):
                return False
            if state.cancelling and status in ("queued", "waiting"):
                status, reason = "cancelled", CANCELLED
            if state.cancelling == _THEN_RESUME and status == "cancelled":
                status, reason = "queued", None
            self.ledger.lose_open()
            self.scope.update_run(answer=pack(answer), crashes=0, cancelling=0)
            self._set_status(status, reason)
            return True

    def wake(self, *statuses: str) -> None:
        """Tell the owner that there is news, and queue the run if it has one of `statuses`."""
        with self.scope.write():
            self.scope.update_run(news=1)
            if self.state().status in statuses:
                self.scope.update_run(cancelling=0, crashes=0)
                self._set_status("queued")

    def resume(self) -> None:
        """Queue a run that is at rest, or that is on its way to being cancelled."""
        with self.scope.write():
            state = self.state()
            if state.status in RESUMABLE:
                self.wake(*RESUMABLE)
            elif state.cancelling:
                self.scope.update_run(cancelling=_THEN_RESUME)

    def cancel(self) -> None:
        """Ask the owner to stop. A run that has none is cancelled here and now."""
        with self.scope.write():
            status = self.state().status
            if status == "running":
                self.scope.update_run(cancelling=1)
            elif status in ("queued", "waiting", "stopped"):
                self._set_status("cancelled", CANCELLED)

    def next_generation(self) -> None:
        with self.scope.write():
            self.scope.update_run(generation=self.state().generation + 1)

    def _set_status(self, status: str, reason: str | None = None) -> None:
        self.scope.update_run(status=status, reason=pack(reason))
        self.scope.emit("status", {"status": status, "reason": reason})
