"""What people tell a run: messages, and decisions on what it asked."""

import time
from dataclasses import dataclass
from typing import Any

from jitney.errors import UsageError
from jitney.memory_store.codec import digest, pack, unpack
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


class Inbox:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def send(self, text: str) -> None:
        with self.scope.write():
            count = self.scope.select("messages", columns="count(*) AS n")[0]["n"]
            self.scope.insert("messages", {"number": count + 1, "text": pack(text)})

    def messages(self, after: int) -> list[tuple[int, str]]:
        rows = self.scope.select("messages", "number > ? ORDER BY number", after)
        return [(row["number"], unpack(row["text"])) for row in rows]

    def ask(self, origin: str, agent: str, question: str, **call: object) -> Decision | None:
        """Put a question, once for each `origin`, and return its decision if there is one."""
        id = _id(origin)
        with self.scope.write():
            for row in self.scope.select("approvals", "id = ?", id):
                return Decision(**unpack(row["decision"])) if row["decision"] else None
            request = {"question": question, **call}
            row = {"id": id, "agent": agent, "asked": time.time(), "request": pack(request)}
            self.scope.insert("approvals", row)
            self.scope.emit("approval", {"id": id, **request}, agent)
            return None

    def has_asked(self, origin: str) -> bool:
        return bool(self.scope.select("approvals", "id = ?", _id(origin), columns="1"))

    def waiting(self) -> list[Approval]:
        rows = self.scope.select("approvals", "decision IS NULL ORDER BY asked")
        requests = [unpack(row["request"]) for row in rows]
        return [
            Approval(row["id"], row["agent"], r["question"], r.get("tool"), r.get("arguments"))
            for row, r in zip(rows, requests, strict=True)
        ]

    def withdraw(self, agent: str) -> None:
        """Drop the open questions of an agent that has ended."""
        with self.scope.write():
            self.scope.delete("approvals", "agent = ? AND decision IS NULL", agent)

    def forget(self, origin: str) -> None:
        with self.scope.write():
            self.scope.delete("approvals", "id = ?", _id(origin))

    def count_decisions(self) -> int:
        return int(self.scope.select("approvals", columns="count(decision) AS n")[0]["n"])

    def decide(self, id: str, decision: Decision) -> dict[str, Any]:
        """Returns all that was asked."""
        with self.scope.write():
            waiting = {approval.id: approval for approval in self.waiting()}
            if id not in waiting:
                raise UsageError(
                    f"Run {self.scope.run} is not waiting for an approval {id!r}. "
                    f"It waits for: {', '.join(waiting) or 'nothing'}."
                )
            [row] = self.scope.select("approvals", "id = ?", id)
            self.scope.update("approvals", id, decision=pack(vars(decision)))
            self.scope.emit("decision", {"id": id, **vars(decision)}, waiting[id].agent)
            return dict(unpack(row["request"]))


def _id(origin: str) -> str:
    return digest(origin)[:12]
