"""What a run is told from outside: signals, and answers to what it asked."""

import time
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from jitney.errors import UsageError
from jitney.memory_store.codec import Damaged, digest, pack, unpack
from jitney.memory_store.db.database import Database, Row
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.tenants import check_tenant


@dataclass(frozen=True)
class Approval:
    """A request that a run has put to a person. For a tool call, `tool` and `arguments` say which.

    For a graph's question, `arguments["value"]` is what the graph gave to `interrupt`.
    """

    id: str
    agent: str
    question: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    key: str | None = None
    """That of a workflow's approval or graph. It serves in place of the id."""
    is_question: bool = False
    """It takes a `reply`, and cannot be approved."""
    diff: str = ""
    """What a `write` or an `edit` would change."""
    run_id: str = ""
    """The run that asked."""


@dataclass(frozen=True)
class Decision:
    """A person's answer to an approval or a question."""

    approved: bool
    edit: Any = None
    """For a question, the reply."""
    reason: str = ""


class Arrival(NamedTuple):
    """A decision or a signal's value, and when it came."""

    time: float
    value: Any


def approval_id(origin: str) -> str:
    """`origin` tells a question from every other of the run."""
    return digest(origin)[:12]


def open_approvals(db: Database, tenant: str | None = None, limit: int = 2**62) -> list[Approval]:
    """What all runs wait for, oldest first. One that was cancelled or failed waits for none."""
    if tenant is not None:
        check_tenant(tenant)
    whose = [] if tenant is None else [tenant]
    sql = (
        "SELECT approvals.* FROM approvals JOIN runs ON runs.id = approvals.run"
        " WHERE decided IS NULL AND decision IS NULL"
        " AND status NOT IN ('cancelled', 'failed', 'done')"
        f" {'AND tenant = ?' * len(whose)} ORDER BY decided, asked LIMIT ?"
    )
    found = []
    for row in db.query(sql, *whose, limit) if db.exists() else ():
        try:
            found.append(_approval(row))
        except Damaged as error:  # it must not hide the others
            found.append(Approval(row["id"], row["agent"], str(error), run_id=row["run"]))
    return found


def _approval(row: Row) -> Approval:
    request = unpack(row["request"], row["run"], f"approval {row['id']}")
    public = {name: value for name, value in request.items() if name not in ("schema", "call")}
    return Approval(row["id"], row["agent"], **public, run_id=row["run"])


class Approvals:
    """The table of what one run has asked people, and of their decisions."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._journals = Journals(scope)

    def ask(self, id: str, agent: str, question: str, **details: object) -> Decision | None:
        """Put a question, unless it has been put, and return its decision if there is one.

        `details` are the other fields of an Approval, a `schema` for the edit or the reply, and
        the id of the model's `call` that waits for it.
        """
        with self.scope.write():
            for row in self.scope.select("approvals", "id = ?", id):
                return row["decision"] and Decision(**self._unpack(row, "decision"))
            request = {"question": question, **details}
            row = {"id": id, "agent": agent, "asked": time.time(), "request": pack(request)}
            self.scope.insert("approvals", row | {"key": digest(details.get("key"))})
            self._journals.emit("approval", {"id": id, **request}, agent)
            return None

    def decide(self, id: str, decision: Decision, check: Callable[[Row], None]) -> None:
        """`id` may be a key. `check` is given all that was asked, and may raise to refuse."""
        with self.scope.write():
            row = self._open_row(id)
            id = row["id"]
            check(self._unpack(row, "request"))
            self.scope.update("approvals", id, decision=pack(vars(decision)), decided=time.time())
            self._journals.emit("decision", {"id": id, **vars(decision)}, row["agent"])

    def waiting(self) -> list[Approval]:
        return [*map(_approval, self._undecided())]

    def arrivals(self, known: Set[str] = frozenset()) -> dict[str, Arrival]:
        """The decisions on a workflow's own approvals, but for the `known` ids."""
        new = self._ids("agent = '' AND decision IS NOT NULL") - known
        rows = self.scope.select_among("approvals", "id", list(new))
        return {row["id"]: Arrival(row["decided"], self._unpack(row, "decision")) for row in rows}

    def asked_by(self, agent: str) -> set[str]:
        return self._ids("agent = ?", agent)

    def decided(self) -> set[str]:
        return self._ids("decision IS NOT NULL")

    def withdraw(self, id: str) -> None:
        self._withdraw("id = ?", id)

    def withdraw_keyed(self, key: str) -> None:
        """Drop the open questions of a workflow's key."""
        self._withdraw("key = ?", digest(key))

    def withdraw_all(self, agent: str) -> None:
        """Drop the open questions of an agent that has ended, or with "" of the workflow."""
        self._withdraw("agent = ?", agent)

    def _withdraw(self, where: str, value: str) -> None:
        sql = f"DELETE FROM approvals WHERE run = ? AND {where} AND decision IS NULL"
        with self.scope.write():
            for row in self.scope.db.query(f"{sql} RETURNING id, agent", self.scope.run, value):
                self._journals.emit("withdrawn", {"id": row["id"]}, row["agent"])

    def _open_row(self, name: str) -> Row:
        """The row of the undecided approval with this id, or of the oldest with this key."""
        rows = []
        if isinstance(name, str) and name.isprintable():
            rows = self.scope.select("approvals", "id = ? AND decision IS NULL", name)
        if isinstance(name, str) and not rows:
            rows = self._undecided_of(name)
        return rows[0] if rows else self._refuse(name)

    def _undecided_of(self, key: str) -> list[Row]:
        """The open questions of a key, oldest first."""
        where = "key = ? AND decision IS NULL ORDER BY asked"
        return self.scope.select("approvals", where, digest(key))

    def _refuse(self, key: str) -> NoReturn:
        decided = map(_approval, self.scope.select("approvals", "decision IS NOT NULL"))
        if key and any(key in (each.id, each.key) for each in decided):
            raise UsageError(
                f"Run {self.scope.run} is not waiting for an approval {key!r}. "
                "It has been decided already, and a decision cannot be changed."
            )
        if key in WorkflowSignals(self.scope).awaited():
            raise UsageError(f"{key!r:.80} is a signal, not a question or an approval. Use signal.")
        names = [f"{each.id} ({each.key})" if each.key else each.id for each in self.waiting()]
        names[20:] = [f"and {len(names) - 20:,} more"] if names[20:] else []
        raise UsageError(
            f"Run {self.scope.run} is not waiting for an approval {key!r:.80}. "
            f"It waits for: {', '.join(names) or 'no approval or question'}."
        )

    def _undecided(self) -> list[Row]:
        return self.scope.select("approvals", "decision IS NULL ORDER BY asked")

    def _ids(self, where: str, *params: object) -> set[str]:
        return {row["id"] for row in self.scope.select("approvals", where, *params, columns="id")}

    def _unpack(self, row: Row, column: str) -> Any:
        return self.scope.unpack(row[column], f"approval {row['id']}")


def signal_id(key: str) -> str:
    return digest(key)


class WorkflowSignals:
    """The signals of one workflow, by key. A row that has not been `sent` is being waited for."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._journals = Journals(scope)

    def send(self, key: str, value: object) -> bool:
        """Keep a signal, once. True if the workflow was waiting for it."""
        with self.scope.write():
            known = self.scope.select("signals", "id = ?", signal_id(key))
            if not (known and known[0]["sent"]):
                self._put(key, sent=time.time(), value=pack(value))
                self._journals.emit("signal", {"key": key})
                return bool(known)
            if digest(self._arrival(known[0]).value) != digest(value):
                raise UsageError(
                    f"Run {self.scope.run} has the signal {key!r:.80} already, with another "
                    "value. A key takes one value, so use a new key."
                )
            return False

    def receive(self, key: str) -> Arrival | None:
        """The signal, if it has come. If not, it is noted as being waited for."""
        with self.scope.write():
            for row in self.scope.select("signals", "id = ?", signal_id(key)):
                return self._arrival(row) if row["sent"] else None
            self._put(key)
            return None

    def withdraw(self, key: str) -> None:
        with self.scope.write():
            self.scope.delete("signals", "id = ? AND sent IS NULL", signal_id(key))

    def awaited(self) -> list[str]:
        rows = self.scope.select("signals", "sent IS NULL")
        return sorted(self.scope.unpack(row["key"], f"signal {row['id']}") for row in rows)

    def sent(self) -> set[str]:
        return {row["id"] for row in self.scope.select("signals", "sent IS NOT NULL", columns="id")}

    def arrivals(self, known: Set[str] = frozenset()) -> dict[str, Arrival]:
        """The signals that have been sent, but for the `known` ids."""
        rows = self.scope.select_among("signals", "id", list(self.sent() - known))
        return {row["id"]: self._arrival(row) for row in rows}

    def _put(self, key: str, **columns: object) -> None:
        row = {"id": signal_id(key), "key": pack(key), **columns}
        self.scope.insert("signals", row, replacing="run, id")

    def _arrival(self, row: Row) -> Arrival:
        return Arrival(row["sent"], self.scope.unpack(row["value"], f"signal {row['id']}"))
