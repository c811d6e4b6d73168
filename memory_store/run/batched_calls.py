"""Model calls that wait for a batch, and their answers until the agents have taken them."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import marks
from jitney.memory_store.run.scope import Scope

TABLE = "batched_calls"
State = Literal["queued", "sent", "answered", "unserved"]
"""An `answered` call has a reply, or an error for what it holds. One that is `unserved` has an
error that a resume may cure."""
_IS_AWAITED = (
    f"(SELECT status FROM agents WHERE run = {TABLE}.run AND id = {TABLE}.agent) = 'running'"
    " AND NOT EXISTS (SELECT 1 FROM events"
    f" WHERE run = {TABLE}.run AND agent = {TABLE}.agent AND seq > {TABLE}.seq)"
)
"""A call is outdated once its agent's journal has grown, as by a retry."""


class BatchedCall(NamedTuple):
    """A call's row, without its request or its answer."""

    id: str
    agent: str
    seq: int
    """The length of its agent's journal when it was asked."""
    purpose: str
    step: str
    """What tells it from the other calls that its agent makes at that point."""
    model: str
    """The key of its model."""
    kind: str
    """A fingerprint of its model, system prompt and tools."""
    prompt: int
    """A size in tokens that its prompt cannot pass."""
    max_tokens: int
    most_attempts: int
    room: int
    """The size of the largest batch that it may join."""
    state: State = "queued"
    attempts: int = 0
    """Those that have failed."""
    cost: float = 0
    """Its worst case, once it has been sent or has found no room."""

    @property
    def is_out(self) -> bool:
        return self.state in ("queued", "sent")


class Queue(NamedTuple):
    """The calls of one kind that have yet to be sent."""

    model: str
    kind: str
    length: int


_COLUMNS = ", ".join(BatchedCall._fields)


class BatchedCalls:
    """The table of one run's batched calls. `Batches` sends and answers them."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def add(self, call: BatchedCall, data: object) -> None:
        """Queue a call, in place of those that its agent no longer needs."""
        scope = self._scope
        row = call._asdict() | {"run": scope.run, "batch": "", "data": pack(data)}
        position = "(SELECT position FROM agents WHERE run = ? AND id = ?)"
        sql = f"INSERT INTO {TABLE} ({', '.join(row)}, position) VALUES ({marks(row)}, {position})"
        outdated = "agent = ? AND state <> 'sent' AND (seq <> ? OR step = ?)"
        with scope.write():
            scope.delete(TABLE, outdated, call.agent, call.seq, call.step)
            scope.db.execute(sql, *row.values(), scope.run, call.agent)

    def note_cost(self, call: BatchedCall) -> None:
        with self._scope.write():
            self._scope.update(TABLE, call.id, cost=call.cost)

    def of_agent(self, agent: str, seq: int) -> list[tuple[BatchedCall, Any]]:
        """The calls that an agent made at this point of its journal, each with any answer."""
        answer = "CASE WHEN state IN ('answered', 'unserved') THEN data END AS data"
        columns = f"{_COLUMNS}, {answer}"
        found = []
        for row in self._scope.select(TABLE, "agent = ? AND seq = ?", agent, seq, columns=columns):
            data = self._scope.unpack(row.pop("data"), "a batched call")
            found.append((BatchedCall(**row), data))
        return found

    def withdraw(self, agent: str) -> None:
        """Delete an agent's calls, but for one that is in a batch, which must still be paid for."""
        with self._scope.write():
            self._scope.delete(TABLE, "agent = ? AND state <> 'sent'", agent)

    def awaited(self) -> dict[str, str]:
        """The id of the call that each agent waits for, by the agent."""
        where = f"state IN ('queued', 'sent') AND {_IS_AWAITED}"
        rows = self._scope.select(TABLE, where, columns="agent, id")
        return {row["agent"]: row["id"] for row in rows}

    def answered(self) -> set[str]:
        """The agents that have an answer to take."""
        where = "state IN ('answered', 'unserved')"
        return {row["agent"] for row in self._scope.select(TABLE, where, columns="agent")}

    def queues(self) -> list[Queue]:
        """What there is to send, once the calls that no agent waits for have been deleted."""
        where = "state = 'queued' GROUP BY model, kind"
        with self._scope.write():
            self._scope.delete(TABLE, f"state = 'queued' AND NOT ({_IS_AWAITED})")
            rows = self._scope.select(TABLE, where, columns="model, kind, count(*) AS length")
        return [Queue(**row) for row in rows]

    def queued(
        self, model: str, limit: int, kind: str, held_back: Sequence[str]
    ) -> list[BatchedCall]:
        """The calls to send next: of one `kind`, or else of any that is not `held_back`.

        Earlier agents go first, so that some end under a small cap.
        """
        kinds = ["", *held_back]
        where = (
            f"state = 'queued' AND model = ? AND ? IN ('', kind) AND kind NOT IN ({marks(kinds)})"
        )
        return self._where(f"{where} ORDER BY position LIMIT ?", model, kind, *kinds, limit)

    def in_batch(self, batch: str) -> list[BatchedCall]:
        return self._where("batch = ?", batch)

    def data(self, ids: Sequence[str]) -> dict[str, Any]:
        """What was stored with these calls. One that has been withdrawn since is left out."""
        rows = self._scope.select_among(TABLE, "id", ids, columns="id, data")
        return {row["id"]: self._scope.unpack(row["data"], "a batched call") for row in rows}

    def _where(self, where: str, *params: object) -> list[BatchedCall]:
        rows = self._scope.select(TABLE, where, *params, columns=_COLUMNS)
        return [BatchedCall(**row) for row in rows]


def forget_unserved(scope: Scope) -> None:
    """For a run that is resumed: its agents ask again, with the code and settings of that time."""
    scope.delete(TABLE, "state IN ('queued', 'unserved')")


def withdraw_queued(scope: Scope, agent: str) -> None:
    """For an agent that nothing waits for any more. A call in a batch gets no other attempt."""
    sql = f"UPDATE {TABLE} SET most_attempts = 0 WHERE run = ? AND agent = ?"
    scope.db.execute(sql, scope.run, agent)
    scope.delete(TABLE, "agent = ? AND state = 'queued'", agent)
