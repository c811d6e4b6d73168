"""The changes of a run's status: taken, settled, resumed, cancelled or woken."""

import time
from dataclasses import replace

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.ledger import Ledger
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.state import CANCELLED, RESUMABLE, RunState

_THEN_RESUME = 2
"""A value of `cancelling`: once the owner has stopped, the run is queued again."""


class RunStatus:
    """The only writer of a run's status. Each method is one fenced transaction."""

    def __init__(self, scope: Scope, journals: Journals, ledger: Ledger) -> None:
        self._scope = scope
        self._journals = journals
        self._ledger = ledger

    # What the run's owner does.

    def begin(self) -> RunState | None:
        """Mark the run as taken by the holder of the lease, if it is still active."""
        with self._scope.write("*") as row:
            state = RunState.of(row)
            if not state.can_be_taken:
                return None
            self._ledger.lose_open()
            self._scope.update_run(crashes=state.crashes_if_taken, claimed=state.cursor, news=0)
            self._set("running")
            return state

    def explain(self, reason: str, status: str) -> None:
        """Leave a reason ahead of the change that it goes with, if the run has this status."""
        with self._scope.write("status") as run:
            if run["status"] == status:
                self._scope.update_run(reason=pack(reason))

    def settle(
        self,
        status: str,
        reason: str | None = None,
        answer: object = None,
        wake_at: float | None = None,
    ) -> bool:
        """Record how the owner's work ended. False if news came that it must look at first."""
        messages = "(SELECT count(*) FROM messages WHERE run = runs.id) AS messages"
        with self._scope.write(f"news, cancelling, {messages}") as run:
            self._scope.update_run(news=0)
            # A decision can end a wait, but only a message can reopen what has ended.
            has_ended = status in ("done", "failed")
            if run["news"] and (status == "waiting" or (has_ended and run["messages"])):
                return False
            if run["cancelling"] and status in ("queued", "waiting"):
                status = "cancelled"
                reason = CANCELLED
                wake_at = None
            if run["cancelling"] == _THEN_RESUME and status == "cancelled":
                status = "queued"
                reason = None
            self._ledger.lose_open()
            self._scope.update_run(answer=pack(answer), crashes=0, cancelling=0)
            self._set(status, reason, wake_at)
            return True

    def cut_short(self, status: str, reason: str) -> None:
        """Settle a run whose work was interrupted, unless that work had already been settled."""
        with self._scope.write("status") as run:
            if run["status"] == "running":
                self.settle(status, reason)

    # What anyone may do.

    def resume(self, columns: Row, spec: RunSpec | None = None) -> None:
        """Change the run's settings, and queue it if it is at rest or about to be cancelled.

        One that sleeps has a pass at once, with the new settings and code, and then sleeps on.
        """
        with self._scope.write_durably("*") as run:
            if spec or "max_cost" in columns:
                old = RunState.of(run).spec
                spec = replace(
                    spec or old,
                    arguments=old.arguments,  # hooks may have taken something out of the task
                    fingerprint=old.fingerprint,
                    has_max_cost=old.has_max_cost or "max_cost" in columns,
                )
            if changes := columns | ({"spec": pack(spec.to_json())} if spec else {}):
                self._scope.update_run(**changes)
            if run["status"] in RESUMABLE or run["wake_at"]:
                self.wake(run["status"])
            elif run["cancelling"]:
                self._scope.update_run(cancelling=_THEN_RESUME)

    def cancel(self) -> None:
        """Ask the owner to stop. A run that has none is cancelled here and now."""
        with self._scope.write_durably("status") as run:
            if run["status"] == "running":
                self._scope.update_run(cancelling=1)
            elif run["status"] in ("queued", "waiting", "stopped"):
                self._set("cancelled", CANCELLED)

    def wake(self, *statuses: str) -> None:
        """Tell the owner that there is news, and queue the run if it has one of `statuses`."""
        run = self._scope.run_row("status, cursor, deadline")
        self._scope.update_run(news=run["cursor"] + 1)
        if run["status"] in statuses:
            if run["status"] == "done" and run["deadline"] and run["deadline"] < time.time():
                self._scope.update_run(deadline=None)  # it was met, and this is new work
            self._scope.update_run(cancelling=0, crashes=0)
            self._set("queued")

    def _set(self, status: str, reason: str | None = None, wake_at: float | None = None) -> None:
        self._scope.update_run(status=status, reason=pack(reason), wake_at=wake_at)
        self._journals.emit("status", {"status": status, "reason": reason})
