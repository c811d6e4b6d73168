"""The changes that a run's owner makes to its status: it takes the run, and settles it."""

import json

from jitney.memory_store.codec import pack
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.ledger import Ledger
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.state import CANCELLED, RunState
from jitney.memory_store.run.summary import OwnerRequest
from jitney.memory_store.run.transitions import PARENT_STOPPED, Transitions

_AS_REQUESTED: dict[int, tuple[str, str | None]] = {
    OwnerRequest.CANCEL: ("cancelled", CANCELLED),
    OwnerRequest.RESUME: ("queued", None),
    OwnerRequest.STOP: ("stopped", PARENT_STOPPED),
}


class RunStatus(Transitions):
    """All the changes of a run's status. Each method is one fenced transaction."""

    def __init__(self, scope: Scope, journals: Journals, ledger: Ledger) -> None:
        super().__init__(scope)
        self._journals = journals
        self._ledger = ledger

    def begin(self) -> RunState | None:
        """Mark the run as taken by the holder of the lease, if it is still active."""
        with self._scope.write("*") as row:
            state = RunState.of(row)
            if not state.can_be_taken:
                return None
            self._ledger.lose_open()
            crashes = state.crashes_if_taken
            self._scope.update_run(crashes=crashes, claimed=state.cursor, news=0, rest=None)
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
        lead = "(SELECT id FROM agents WHERE run = runs.id AND id = 'lead') AS lead"
        with self._scope.write(f"news, cancelling, children, {messages}, {lead}") as run:
            self._scope.update_run(news=0)
            # A decision can end a wait, but only a message can reopen what has ended.
            has_ended = status in ("done", "failed")
            is_pause = status == "waiting" or wake_at is not None
            if run["news"] and (is_pause or (has_ended and run["messages"])):
                return False
            if run["cancelling"] and not has_ended:
                status, reason = _AS_REQUESTED[run["cancelling"]]
                wake_at = None
            self._ledger.lose_open()
            self._scope.update_run(answer=pack(answer), crashes=0, cancelling=0)
            if status == "done" and not run["lead"]:  # a lead's answer is stored as it ends
                self._journals.emit("answer", {"value": json.dumps(answer, ensure_ascii=False)})
            self._set(status, reason, wake_at, has_children=run["children"])
            return True

    def cut_short(self, status: str, reason: str) -> None:
        """Settle a run whose work was interrupted, unless that work had already been settled."""
        with self._scope.write("status") as run:
            if run["status"] == "running":
                self.settle(status, reason)
