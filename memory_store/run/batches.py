"""The batches that a run has sent: each one's reservation, its id at the provider, and its end."""

import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from jitney.memory_store.codec import pack, unpack
from jitney.memory_store.db.database import Database, marks, pages
from jitney.memory_store.family import below
from jitney.memory_store.run.batched_calls import TABLE, BatchedCall
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.ledger import Bill, Ledger, Refusal, Reservation
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.state import AT_REST, RunState

EVENT = "batch"


class StoredBatch(NamedTuple):
    """A batch's row, as it stood when it was read."""

    id: str
    model: dict[str, Any]
    """The `identity` of its model."""
    size: int
    trial: str
    """The kind of its calls, if it is sent ahead of many more of that kind."""
    time: float
    due: float | None
    """When it is next looked at. None once it has ended."""
    state: Literal["open", "ended"] = "open"
    remote: str = ""
    """Its id at the provider. Empty until that is known."""
    doubted: float | None = None
    """Until when its id or some results may still turn up, or when it was seen crowded out."""
    is_cancelled: int = 0

    def call_id(self, call: BatchedCall) -> str:
        """The id of one attempt at a call, for the provider and in the ledger."""
        return f"{self.id}-{call.id}"

    def reservation(self, calls: Sequence[BatchedCall]) -> Reservation:
        cost = sum(call.cost for call in calls)
        tokens = sum(call.prompt + call.max_tokens for call in calls)
        return Reservation(self.id, "", "batch", self.model["name"], cost, tokens)


class Settled(NamedTuple):
    """What becomes of a call that was in a batch, or was to be."""

    call: BatchedCall
    """With its next state. One that is queued keeps its request."""
    answer: object = None
    bill: Bill | None = None


class Rest(NamedTuple):
    """The pause of a run that waits for batches. It holds until anything else happens."""

    until: float | None
    """When the run has something to do, whatever its batches do."""


class Workload(NamedTuple):
    """The calls of a run that wait for an answer from a batch."""

    batches: list[StoredBatch]
    """Those that are open."""
    queued: int

    def __str__(self) -> str:
        if not self.batches:
            return f"{_count(self.queued, 'request')} to be sent in a batch"
        first = self.batches[0]
        which = f"the batch {first.remote}" if first.remote else "a batch whose id it is finding"
        if len(self.batches) > 1:
            which = f"{len(self.batches):,} batches"
        models = " and ".join(sorted({batch.model["name"] for batch in self.batches}))
        sent = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(first.time))
        requests = _count(sum(batch.size for batch in self.batches), "request")
        more = f", with {self.queued:,} more to follow" if self.queued else ""
        return f"{which} ({requests} to {models}, since {sent}){more}"


class Batches:
    """The table of one run's batches. Each method that writes is one fenced transaction."""

    def __init__(self, scope: Scope, ledger: Ledger) -> None:
        self._scope = scope
        self._ledger = ledger
        self._journals = Journals(scope)

    def are_used(self) -> bool:
        """Whether the run has any batched call or open batch."""
        calls = f"EXISTS (SELECT 1 FROM {TABLE} WHERE run = runs.id)"
        batches = "EXISTS (SELECT 1 FROM batches WHERE run = runs.id AND state = 'open')"
        return bool(self._scope.run_row(f"{calls} OR {batches} AS is_used")["is_used"])

    def rest(self, rest: Rest) -> None:
        with self._scope.write("news") as run:
            self._scope.update_run(rest=None if run["news"] else pack(rest))

    def resting(self) -> Rest | None:
        row = self._scope.run_row("rest, wake_at")
        rest = row["wake_at"] and self._scope.unpack(row["rest"], "the pause")
        return Rest(*rest) if rest else None

    def rest_on(self, look: float) -> float | None:
        """Put off the run's waking until the next look, and give its time. None if it is awake."""
        with self._scope.write():
            if not (rest := self.resting()):
                return None
            wake_at = min(look, rest.until or look)
            self._scope.update_run(wake_at=wake_at)
            return wake_at

    def open(self) -> list[StoredBatch]:
        columns = ", ".join(StoredBatch._fields)
        rows = self._scope.select("batches", "state = 'open' ORDER BY time", columns=columns)
        unpack = self._scope.unpack
        return [StoredBatch(**row | {"model": unpack(row["model"], "a batch")}) for row in rows]

    def workload(self) -> Workload:
        [row] = self._scope.select(TABLE, "state = 'queued'", columns="count(*) AS queued")
        return Workload(self.open(), row["queued"])

    def trials(self) -> dict[str, bool]:
        """The kinds of call that have had a trial, each with whether that has ended."""
        rows = self._scope.select("batches", "trial <> ''", columns="trial, state")
        return {row["trial"]: row["state"] == "ended" for row in rows}

    def known_among(self, remotes: Sequence[str]) -> set[str]:
        """Those of a provider's ids that belong to some batch of this store."""
        sql = "SELECT remote FROM batches WHERE remote IN"
        found = (self._scope.db.query(f"{sql} ({marks(page)})", *page) for page in pages(remotes))
        return {row["remote"] for rows in found for row in rows}

    def begin(self, batch: StoredBatch, calls: Sequence[BatchedCall]) -> Refusal | None:
        """Reserve for a batch that is about to be sent, and record which calls it holds.

        It is `busy` if one of them has just been withdrawn.
        """
        scope = self._scope
        sql = (
            f"UPDATE {TABLE} SET state = 'sent', batch = ?, max_tokens = ?, cost = ?"
            " WHERE run = ? AND id = ?"
        )
        with scope.write_durably():
            ids = [call.id for call in calls]
            if len(scope.select_among(TABLE, "id", ids, columns="id")) < len(ids):
                return Refusal("busy")
            if refusal := self._ledger.reserve_batch(batch.reservation(calls)):
                return refusal
            scope.insert("batches", batch._asdict() | {"model": pack(batch.model)})
            for call in calls:
                scope.db.execute(sql, batch.id, call.max_tokens, call.cost, scope.run, call.id)
        return None

    def note(self, batch: StoredBatch, stage: str = "", **changes: Any) -> StoredBatch:
        """Change a batch's row. With a `stage`, an event tells of it."""
        batch = batch._replace(**changes)
        with self._scope.write():
            self._scope.update("batches", batch.id, **changes)
            if stage:
                self._tell(batch, stage)
        return batch

    def settle(self, batch: StoredBatch, settled: Sequence[Settled]) -> None:
        """Pay for the replies of some calls and keep their answers: both, or neither."""
        scope = self._scope
        with scope.write():
            for call, answer, bill in settled:
                if bill:
                    id = batch.call_id(call)
                    paid = Reservation(id, call.agent, call.purpose, batch.model["name"], 0, 0)
                    self._ledger.pay_from_batch(paid, batch.time, bill)
                changes = {"state": call.state, "attempts": call.attempts, "room": call.room}
                data = {} if call.state == "queued" else {"data": pack(answer)}
                scope.update(TABLE, call.id, batch="", **changes, **data)
            if any(each.call.state != "queued" for each in settled):
                self._count_delivery()

    def end(
        self,
        batch: StoredBatch,
        rest: Sequence[Settled],
        stage: str = "ended",
        *,
        may_be_billed: bool = False,
    ) -> None:
        """Close a batch with its last calls. If they `may_be_billed`, they stay counted."""
        with self._scope.write_durably():
            self.settle(batch, rest)
            lost = [each.call for each in rest] if may_be_billed else []
            self._ledger.close_batch(batch.reservation(lost))
            self.note(batch, stage, state="ended", due=None, trial=batch.trial)

    def _count_delivery(self) -> None:
        sql = "UPDATE runs SET deliveries = coalesce(deliveries, 0) + 1, rest = NULL WHERE id = ?"
        self._scope.db.execute(sql, self._scope.run)

    def _tell(self, batch: StoredBatch, stage: str) -> None:
        data = {"id": batch.remote, "model": batch.model["name"], "requests": batch.size}
        self._journals.emit(EVENT, data | {"stage": stage})


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def with_open_batches(db: Database, id: str) -> list[str]:
    """The run and its descendants, as far as they have an open batch."""
    descendants, *bounds = below("run", id)
    sql = f"SELECT DISTINCT run FROM batches WHERE state = 'open' AND (run = ? OR {descendants})"
    return [row["run"] for row in db.query(sql, id, *bounds)]


def resting_below(db: Database, id: str) -> dict[str, Rest]:
    """The descendants of a run that are paused for their batches, by id."""
    descendants, *bounds = below("id", id)
    sql = f"SELECT id, rest FROM runs WHERE {descendants} AND rest IS NOT NULL AND wake_at > 0"
    rows = db.query(sql, *bounds)
    return {row["id"]: Rest(*unpack(row["rest"], row["id"], "the pause")) for row in rows}


def unconfirmed_cost(db: Database, run: RunState) -> float:
    """The worst case of lost calls, and of the unpaid batches of the run's family at rest."""
    id = run.id
    descendants, *bounds = below("run", id)
    status = "SELECT status FROM runs WHERE id = calls.run"
    sql = (
        "SELECT coalesce(sum(cost), 0) AS cost FROM calls WHERE state = 'batched'"
        f" AND (run = ? OR {descendants}) AND ({status}) IN ({marks(AT_REST)})"
    )
    return run.unconfirmed + float(db.query(sql, id, *bounds, *AT_REST)[0]["cost"])


def left_with_batches(db: Database) -> list[str]:
    """The runs that are at rest, and have a batch that is due to be looked at."""
    status = "SELECT status FROM runs WHERE id = batches.run"
    where = f"due <= ? AND state = 'open' AND ({status}) IN ({marks(AT_REST)})"
    sql = f"SELECT DISTINCT run FROM batches WHERE {where}"
    return [row["run"] for row in db.query(sql, time.time(), *AT_REST)]
