"""All that the store holds of one run, and the operations that span its tables.

Each method that writes, here and on the record's parts, is one fenced transaction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.agents import LEAD, Agents
from jitney.memory_store.run.applications import Applications
from jitney.memory_store.run.batched_calls import BatchedCalls
from jitney.memory_store.run.batches import Batches
from jitney.memory_store.run.budgets import Budgets
from jitney.memory_store.run.changes import Changes
from jitney.memory_store.run.checkpoints import Checkpoints
from jitney.memory_store.run.children import StoredChildren
from jitney.memory_store.run.drafts import Drafts
from jitney.memory_store.run.edits import Edits
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.history import StoredHistory
from jitney.memory_store.run.inbox import Inbox
from jitney.memory_store.run.journals import Journals, NewEvent
from jitney.memory_store.run.ledger import Bill, Ledger
from jitney.memory_store.run.notes import StoredNotes
from jitney.memory_store.run.outputs import StoredOutputs
from jitney.memory_store.run.running_steps import RunningSteps
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.status import RunStatus
from jitney.memory_store.run.steering import Steering
from jitney.memory_store.run.uploads import StoredUploads
from jitney.memory_store.run.waits import Approvals, WorkflowSignals
from jitney.memory_store.tenants import shared_owner
from jitney.memory_store.threads import StoreThreads


class Progress(NamedTuple):
    """The number of turns that an agent has taken, and the size of its context."""

    agent: str
    turns: int
    context: int


class Record:
    """The tables of one run. Their methods block, so async code calls them through `off_loop`."""

    def __init__(
        self, scope: Scope, mirror: Path | None, off_loop: StoreThreads, budgets: Budgets
    ) -> None:
        self.id = scope.run
        self.scope = scope
        self.off_loop = off_loop
        self.findings = StoredFolder(scope, "findings", mirror=mirror)
        self.journals = Journals(scope)
        self.ledger = Ledger(scope, budgets)
        self.batched_calls = BatchedCalls(scope)
        self.batches = Batches(scope, self.ledger)
        self.approvals = Approvals(scope)
        self.agents = Agents(scope, self.findings)
        self.signals = WorkflowSignals(scope)
        self.history = StoredHistory(scope, self.agents, self.approvals)
        self.checkpoints = Checkpoints(scope)
        self.uploads = StoredUploads(scope)
        self.outputs = StoredOutputs(scope)
        self.running_steps = RunningSteps(scope)
        self.changes = Changes(scope)
        self.edits = Edits(scope)
        self.drafts = Drafts(self.edits)
        self.applications = Applications(scope, self.edits)
        self.children = StoredChildren(scope)
        self._budgets = budgets
        self.status = RunStatus(scope, self.journals, self.ledger)
        self.steering = Steering(scope, self.status, self.agents)
        self.inbox = Inbox(scope, self.status, self.approvals, self.signals)

    def relative(self, id: str) -> "Record":
        """Another run of its family, to read."""
        return Record(Scope(self.scope.db, id), None, self.off_loop, self._budgets)

    def notes(self, agent: str) -> StoredFolder:
        return StoredNotes(self.scope, agent)

    def memories(self, namespace: str, tenant: str | None = None) -> StoredFolder:
        return StoredFolder(self.scope, f"memories/{digest(namespace)}", owner=shared_owner(tenant))

    def state(self) -> RunState:
        return RunState.of(self.scope.run_row())

    def record_reply(
        self, call: str, bill: Bill, events: Sequence[NewEvent], progress: Progress | None = None
    ) -> None:
        """Pay for a reply and journal it: both, or neither."""
        with self.scope.write():
            self.ledger.pay(call, bill)
            self._journal_reply(events, progress)

    def take_reply(
        self, agent: str, events: Sequence[NewEvent], progress: Progress | None = None
    ) -> None:
        """Move a reply that a batch gave, and that is paid for, into its agent's journal."""
        with self.scope.write():
            self.batched_calls.withdraw(agent)
            self._journal_reply(events, progress)

    def _journal_reply(self, events: Sequence[NewEvent], progress: Progress | None) -> None:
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

    def record_file(
        self, folder: StoredFolder, path: str, text: str, events: Sequence[NewEvent]
    ) -> None:
        """Write a file and the events that tell of it: both, or neither."""
        with self.scope.write():
            folder.write(path, text)
            self.journals.append(events)
