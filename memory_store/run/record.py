"""All that the store holds of one run, and the operations that span its tables.

Each method that writes, here and on the record's parts, is one fenced transaction.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from jitney.errors import UsageError
from jitney.memory_store.codec import Damaged, damaged, digest, pack, unpack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD, Agents, AgentState
from jitney.memory_store.run.budgets import Budgets
from jitney.memory_store.run.changes import Changes
from jitney.memory_store.run.checkpoints import Checkpoints
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.history import StoredHistory
from jitney.memory_store.run.journals import Journals, NewEvent
from jitney.memory_store.run.ledger import Bill, Ledger
from jitney.memory_store.run.notes import StoredNotes
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.summary import SUMMARY_COLUMNS, RunSummary
from jitney.memory_store.run.uploads import StoredUploads
from jitney.memory_store.run.waits import Approvals, Decision, Messages, WorkflowSignals, signal_id
from jitney.memory_store.tenants import shared_owner
from jitney.memory_store.threads import StoreThreads

Status = Literal["queued", "running", "waiting", "stopped", "cancelled", "done", "failed"]
STATUSES: tuple[Status, ...] = get_args(Status)
ACTIVE = ("queued", "running")
RESUMABLE = ("waiting", "stopped", "cancelled", "failed")
AT_REST = ("stopped", "cancelled", "done", "failed")
CANCELLED = "It was cancelled."
_THEN_RESUME = 2
"""A value of `cancelling`: once the owner has stopped, the run is queued again."""


@dataclass(frozen=True)
class RunState(RunSummary):
    """A run's whole row, as it stood when it was read.

    Its packed values are unpacked on first use, as they may be large. If one is damaged, the rest
    of the row can still be read.
    """

    status: Status
    packed: Mapping[str, bytes | None] = field(repr=False)

    @classmethod
    def of(cls, row: Row) -> "RunState":
        plain = {name: row[name] for name in SUMMARY_COLUMNS}
        return cls(**plain, packed={name: row[name] for name in ("spec", "reason", "answer")})

    @cached_property
    def spec(self) -> RunSpec:
        try:
            return RunSpec.from_json(self._unpack("spec"))
        except (TypeError, KeyError, AttributeError) as error:
            raise damaged(self.id, "the spec", error) from error

    @cached_property
    def reason(self) -> str | None:
        reason: str | None = self._unpack("reason")
        return reason

    @cached_property
    def answer(self) -> Any:
        return self._unpack("answer")

    @property
    def can_be_taken(self) -> bool:
        """Before its time too, as clocks differ. It then pauses again."""
        return self.status in ACTIVE or self.wake_at is not None

    def for_listing(self) -> "RunState":
        """The run or, if it is damaged, a blank one whose reason says so."""
        try:
            _ = self.spec, self.reason
        except Damaged as error:
            blank = RunSpec(self.name, False, [""], "").to_json()
            return replace(
                self, packed={**self.packed, "spec": pack(blank), "reason": pack(str(error))}
            )
        return self

    def _unpack(self, column: str) -> Any:
        return unpack(self.packed[column], self.id, f"the {column}")


class Progress(NamedTuple):
    agent: str
    turns: int
    context: int


class Record:
    """A run in the store. Its methods block, so async code calls them through `off_loop`."""

    def __init__(
        self, scope: Scope, mirror: Path | None, off_loop: StoreThreads, budgets: Budgets
    ) -> None:
        self.id = scope.run
        self.scope = scope
        self.off_loop = off_loop
        self.findings = StoredFolder(scope, "findings", mirror=mirror)
        self.journals = Journals(scope)
        self.ledger = Ledger(scope, budgets)
        self.approvals = Approvals(scope)
        self.messages = Messages(scope)
        self.agents = Agents(scope, self.findings)
        self.signals = WorkflowSignals(scope)
        self.history = StoredHistory(scope, self.agents, self.approvals)
        self.checkpoints = Checkpoints(scope)
        self.uploads = StoredUploads(scope)
        self.changes = Changes(scope)

    def notes(self, agent: str) -> StoredFolder:
        return StoredNotes(self.scope, agent)

    def memories(self, namespace: str, tenant: str | None = None) -> StoredFolder:
        return StoredFolder(self.scope, f"memories/{digest(namespace)}", owner=shared_owner(tenant))

    def state(self) -> RunState:
        return RunState.of(self.scope.run_row())

    def answered(self) -> set[str]:
        """The ids of the approvals, questions and signals that need no more waiting for."""
        return self.approvals.decided() | self.signals.sent()

    def awaited(self) -> str:
        """What the run waits for from outside, in words."""
        kinds = {"a reply" if a.is_question else "approval" for a in self.approvals.waiting()}
        keys = [f"the signal {key!r}" for key in self.signals.awaited()]
        more = [f"{len(keys) - 3:,} more"] if keys[3:] else []
        return " and ".join([*sorted(kinds), *keys[:3], *more]) or "approval"

    # What the run's owner does.

    def begin(self) -> RunState | None:
        """Mark the run as taken by the holder of this record's lease, if it is still active."""
        with self.scope.write("*") as row:
            state = RunState.of(row)
            if not state.can_be_taken:
                return None
            self.ledger.lose_open()
            self.scope.update_run(crashes=state.crashes_if_taken, claimed=state.cursor, news=0)
            self._set_status("running")
            return state

    def record_reply(
        self, call: str, bill: Bill, events: Sequence[NewEvent], progress: Progress | None = None
    ) -> None:
        """Pay for a reply and journal it: both, or neither."""
        with self.scope.write():
            self.ledger.pay(call, bill)
            self.journals.append(events)
            if progress:
                self.agents.note_progress(*progress)

    def replace_task(
        self, agent: str, task: Row, notes: Mapping[str, str], hooks: Sequence[str]
    ) -> None:
        """Store what hooks made of an agent's task and inputs, in place of what was given."""
        with self.scope.write("*") as row:
            self.scope.update("agents", agent, task=pack(task))
            self.agents.write_notes(agent, notes)
            if agent == LEAD:
                spec = replace(RunState.of(row).spec, arguments=[task["brief"]], hooks=hooks)
                self.scope.update_run(spec=pack(spec.to_json()))

    def deliver_messages(self, texts: Mapping[int, str], events: Sequence[NewEvent]) -> None:
        """Put messages in the lead's journal. Their rows keep only the texts that it was shown."""
        with self.scope.write():
            self.agents.reopen(LEAD, events)
            for number, text in texts.items():
                row = {"number": number, "text": pack(text)}
                self.scope.insert("messages", row, replacing="run, number")

    def record_draft(
        self, folder: StoredFolder, path: str, text: str, events: Sequence[NewEvent]
    ) -> None:
        with self.scope.write():
            folder.write(path, text)
            self.journals.append(events)

    def explain(self, reason: str, status: str) -> None:
        """Leave a reason ahead of the change that it goes with, if the run has this status."""
        with self.scope.write("status") as run:
            if run["status"] == status:
                self.scope.update_run(reason=pack(reason))

    def settle(
        self,
        status: str,
        reason: str | None = None,
        answer: object = None,
        wake_at: float | None = None,
    ) -> bool:
        """Record how the owner's work ended. False if news came that it must look at first."""
        messages = "(SELECT count(*) FROM messages WHERE run = runs.id) AS messages"
        with self.scope.write(f"news, cancelling, {messages}") as run:
            self.scope.update_run(news=0)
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
            self.ledger.lose_open()
            self.scope.update_run(answer=pack(answer), crashes=0, cancelling=0)
            self._set_status(status, reason, wake_at)
            return True

    def cut_short(self, status: str, reason: str) -> None:
        """Settle a run whose work was interrupted, unless that work had already been settled."""
        with self.scope.write("status") as run:
            if run["status"] == "running":
                self.settle(status, reason)

    def retry(self, failed: Sequence[AgentState], notices: Sequence[NewEvent]) -> None:
        """Restart failed agents, reopen those that get a notice, and queue the run."""
        with self.scope.write("generation, status") as run:
            for agent in failed:
                self.agents.restart(agent)
            for notice in notices:
                self.agents.reopen(notice.agent, [notice])
            self.scope.update_run(generation=run["generation"] + 1)
            if failed or run["status"] != "done":
                self._wake("done", "queued", *RESUMABLE)

    # What anyone may do.

    def send(self, text: str) -> None:
        with self.scope.write_durably():
            self.messages.add(text)
            self._wake("done", "failed")

    def decide(self, id: str, decision: Decision, check: Callable[[Row], None]) -> None:
        with self.scope.write_durably():
            self.approvals.decide(id, decision, check)
            self._wake("waiting")

    def signal(self, key: str, value: object) -> None:
        with self.scope.write_durably("status") as run:
            # A sender's retry may come after the run has ended on its first try.
            if run["status"] == "done" and signal_id(key) not in self.signals.sent():
                raise UsageError(f"Run {self.id} is done, so nothing can receive {key!r:.80}.")
            if self.signals.send(key, value):
                self._wake("waiting")

    def resume(self, columns: Row, spec: RunSpec | None = None) -> None:
        """Change the run's settings, and queue it if it is at rest or about to be cancelled.

        One that sleeps has a pass at once, with the new settings and code, and then sleeps on.
        """
        with self.scope.write_durably("*") as run:
            if spec or "max_cost" in columns:
                old = RunState.of(run).spec
                spec = replace(
                    spec or old,
                    arguments=old.arguments,  # hooks may have taken something out of the task
                    fingerprint=old.fingerprint,
                    has_max_cost=old.has_max_cost or "max_cost" in columns,
                )
            if changes := columns | ({"spec": pack(spec.to_json())} if spec else {}):
                self.scope.update_run(**changes)
            if run["status"] in RESUMABLE or run["wake_at"]:
                self._wake(run["status"])
            elif run["cancelling"]:
                self.scope.update_run(cancelling=_THEN_RESUME)

    def cancel(self) -> None:
        """Ask the owner to stop. A run that has none is cancelled here and now."""
        with self.scope.write_durably("status") as run:
            if run["status"] == "running":
                self.scope.update_run(cancelling=1)
            elif run["status"] in ("queued", "waiting", "stopped"):
                self._set_status("cancelled", CANCELLED)

    def _wake(self, *statuses: str) -> None:
        """Tell the owner that there is news, and queue the run if it has one of `statuses`."""
        run = self.scope.run_row("status, cursor, deadline")
        self.scope.update_run(news=run["cursor"] + 1)
        if run["status"] in statuses:
            if run["status"] == "done" and run["deadline"] and run["deadline"] < time.time():
                self.scope.update_run(deadline=None)  # it was met, and this is new work
            self.scope.update_run(cancelling=0, crashes=0)
            self._set_status("queued")

    def _set_status(
        self, status: str, reason: str | None = None, wake_at: float | None = None
    ) -> None:
        self.scope.update_run(status=status, reason=pack(reason), wake_at=wake_at)
        self.journals.emit("status", {"status": status, "reason": reason})
