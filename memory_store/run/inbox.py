"""What reaches a run from outside: decisions and signals. Messages are in `steering`."""

from collections.abc import Callable

from jitney.errors import UsageError
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.children import StoredChildren
from jitney.memory_store.run.family_approvals import asker_of
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.status import RunStatus
from jitney.memory_store.run.steering import steering_ids
from jitney.memory_store.run.transitions import Transitions
from jitney.memory_store.run.waits import Approvals, Decision, WorkflowSignals, signal_id


class Inbox:
    """A run's way in. Anyone may send, and the run is woken in the same transaction."""

    def __init__(
        self,
        scope: Scope,
        status: RunStatus,
        approvals: Approvals,
        signals: WorkflowSignals,
    ) -> None:
        self._scope = scope
        self._status = status
        self._approvals = approvals
        self._signals = signals

    def decide(self, id: str, decision: Decision, check: Callable[[Row], None]) -> None:
        with self._scope.write_durably():
            asker, id = asker_of(self._scope, id)  # it may be a child run
            Approvals(asker).decide(id, decision, check)
            Transitions(asker).wake("waiting")

    def signal(self, key: str, value: object) -> None:
        with self._scope.write_durably("status") as run:
            # A sender's retry may come after the run has ended on its first try.
            if run["status"] == "done" and signal_id(key) not in self._signals.sent():
                raise UsageError(
                    f"Run {self._scope.run} is done, so nothing can receive {key!r:.80}."
                )
            if self._signals.send(key, value):
                self._status.wake("waiting")

    def answered(self) -> set[str]:
        """The ids of all that has come: decisions, signals, steering, and the ends of children."""
        answers = self._approvals.decided() | self._signals.sent()
        return answers | steering_ids(self._scope) | StoredChildren(self._scope).needing_parent()

    def awaited(self) -> str:
        """What the run waits for from outside, in words."""
        kinds = {"a reply" if a.is_question else "approval" for a in self._approvals.waiting()}
        keys = [f"the signal {key!r}" for key in self._signals.awaited()]
        more = [f"{len(keys) - 3:,} more"] if keys[3:] else []
        return " and ".join([*sorted(kinds), *keys[:3], *more]) or "approval"
