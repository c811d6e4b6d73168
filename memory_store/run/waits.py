"""What a run is told by people: messages, and decisions on what it asked."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jitney.errors import UsageError
from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope


@dataclass(frozen=True)
class Approval:
    """A question that a run waits on. For a tool call, `tool` and `arguments` say which."""

    id: str
    agent: str
    question: str
    tool: str | None = None
    arguments: dict[str, Any] | None = None


@dataclass(frozen=True)
class Decision:
    approved: bool
    edit: Any = None
    reason: str = ""


def approval_id(origin: str) -> str:
    """`origin` tells a question from every other of the run."""
    return digest(origin)[:12]


class Approvals:
    def __init__(self, scope: Scope) -> None:
        self.scope, self._journals = scope, Journals(scope)

    def ask(self, id: str, agent: str, question: str, **call: object) -> Decision | None:
        """Put a question, unless it has been put, and return its decision if there is one."""
        with self.scope.write():
            for row in self.scope.select("approvals", "id = ?", id):
                return row["decision"] and Decision(**self._unpack(row, "decision"))
            request = {"question": question, **call}
            row = {"id": id, "agent": agent, "asked": time.time(), "request": pack(request)}
            self.scope.insert("approvals", row)
            self._journals.emit("approval", {"id": id, **request}, agent)
            return None

    def decide(self, id: str, decision: Decision, check: Callable[[Row], None]) -> None:
        """`check` is given all that was asked, and may raise to refuse the decision."""
        with self.scope.write():
            waiting = {row["id"]: row for row in self._undecided()}
            if id not in waiting:
                raise UsageError(
                    f"Run {self.scope.run} is not waiting for an approval {id!r}. "
                    f"It waits for: {', '.join(waiting) or 'nothing'}."
                )
            check(self._unpack(waiting[id], "request"))
            self.scope.update("approvals", id, decision=pack(vars(decision)))
            self._journals.emit("decision", {"id": id, **vars(decision)}, waiting[id]["agent"])

    def waiting(self) -> list[Approval]:
        requests = ((row, self._unpack(row, "request")) for row in self._undecided())
        return [
            Approval(row["id"], row["agent"], r["question"], r.get("tool"), r.get("arguments"))
            for row, r in requests
        ]

    def asked_by(self, agent: str) -> set[str]:
        return self._ids("agent = ?", agent)

    def decided(self) -> set[str]:
        return self._ids("decision IS NOT NULL")

    def withdraw(self, id: str) -> None:
        with self.scope.write():
            self.scope.delete("approvals", "id = ? AND decision IS NULL", id)

    def withdraw_all(self, agent: str) -> None:
        """Drop the open questions of an agent that has ended, or with "" of the workflow."""
        with self.scope.write():
            self.scope.delete("approvals", "agent = ? AND decision IS NULL", agent)

    def _undecided(self) -> list[Row]:
        return self.scope.select("approvals", "decision IS NULL ORDER BY asked")

    def _ids(self, where: str, *params: object) -> set[str]:
        return {row["id"] for row in self.scope.select("approvals", where, *params, columns="id")}

    def _unpack(self, row: Row, column: str) -> Any:
        return self.scope.unpack(row[column], f"approval {row['id']}")


class Messages:
    """What the user has sent to the lead, numbered from 1."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def add(self, text: str) -> None:
        with self.scope.write("(SELECT count(*) FROM messages WHERE run = runs.id) AS n") as sent:
            self.scope.insert("messages", {"number": sent["n"] + 1, "text": pack(text)})

    def after(self, number: int) -> list[tuple[int, str]]:
        rows = self.scope.select("messages", "number > ? ORDER BY number", number)
        return [(r["number"], self.scope.unpack(r["text"], f"message {r['number']}")) for r in rows]
