"""The agents of a run: who started whom, on what, and how each ended."""

import itertools
import re
import time
import unicodedata
from dataclasses import dataclass
from typing import Any

from jitney.errors import UsageError
from jitney.memory_store.codec import digest, pack, unpack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.scope import Scope

LEAD = "lead"
MAX_NAME_BYTES = 60


@dataclass(frozen=True)
class AgentState:
    id: str
    position: int
    parent: str
    """Empty for the lead, and for the agents of a workflow."""
    depth: int
    task: dict[str, Any]
    """Its `brief`, the name of the `agent` that it was given to, and any `inputs`."""
    status: str
    """pending or running, then done, partial or failed."""
    result: dict[str, Any]
    """Once it has ended: the `cause` of a bad end, the `size` of its finding, its `value`."""
    attempts: int
    started: float | None
    ended: float | None
    turns: int
    context: int

    @property
    def finding(self) -> str:
        return f"{self.id}.md"


class Agents:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def enrol(
        self, origin: str, name: str, task: Row, parent: AgentState | None = None, folder: str = ""
    ) -> AgentState:
        """Add an agent, once for each `origin`. Its id is its name, made safe and unique."""
        with self.scope.write():
            if known := self.from_origin(origin):
                return known
            prefix = parent.id if parent and parent.id != LEAD else folder and slug(folder)
            id = LEAD if origin == LEAD else self._free_id(f"{prefix}/{slug(name)}".lstrip("/"))
            self.scope.update_run(agents=(position := self.count() + 1))
            row = {"id": id, "position": position, "origin": digest(origin)}
            row |= {"parent": parent.id if parent else "", "task": pack(task)}
            row |= {"depth": parent.depth + 1 if parent else 0, "status": "pending"}
            self.scope.insert("agents", {**row, "attempts": 1, "turns": 0, "context": 0})
            return self.get(id)

    def from_origin(self, origin: str) -> AgentState | None:
        return next(iter(self._where("origin = ?", digest(origin))), None)

    def get(self, id: str) -> AgentState:
        if id.isprintable() and (found := self._where("id = ?", id)):
            return found[0]
        run = self.scope.run
        raise UsageError(f"Run {run} has no agent {id!r}. `jitney show {run}` lists its agents.")

    def all(self) -> list[AgentState]:
        return self._where("TRUE")

    def count(self) -> int:
        return int(self.scope.run_row("agents")["agents"])

    def unfinished(self, parent: str) -> list[str]:
        where = "parent = ? AND status IN ('pending', 'running') ORDER BY position"
        return [row["id"] for row in self.scope.select("agents", where, parent, columns="id")]

    def latest_ended(self, parent: str, limit: int) -> list[AgentState]:
        where = "parent = ? AND ended IS NOT NULL ORDER BY position DESC LIMIT ?"
        return self._where(where, parent, limit)[::-1]

    def start(self, id: str) -> None:
        self._update(id, status="running", started=time.time(), ended=None)

    def progress(self, id: str, turns: int, context: int) -> None:
        self._update(id, turns=turns, context=context)

    def end(self, id: str, status: str, result: Row) -> None:
        self._update(id, status=status, result=pack(result), ended=time.time())

    def reopen(self, id: str) -> None:
        """Let an agent that has ended go on from where it was."""
        self._update(id, status="running", result=None, ended=None)

    def reset(self, member: AgentState, task: Row | None = None) -> None:
        """Have an agent begin again, on the same task or a new one."""
        fresh = {"status": "pending", "result": None, "ended": None}
        self._update(
            member.id, **fresh, attempts=member.attempts + 1, task=pack(task or member.task)
        )

    def _update(self, id: str, **changes: object) -> None:
        with self.scope.write():
            self.scope.update("agents", id, **changes)

    def _where(self, where: str, *params: object) -> list[AgentState]:
        rows = self.scope.select("agents", where, *params)
        return sorted(map(_member, rows), key=lambda member: member.position)

    def _free_id(self, wanted: str) -> str:
        ids = itertools.chain([wanted], (f"{wanted}-{n}" for n in itertools.count(2)))
        return next(
            id
            for id in ids
            if id != LEAD and not self.scope.select("agents", "id = ?", id, columns="1")
        )


def _member(row: Row) -> AgentState:
    del row["run"], row["origin"]
    row["task"], row["result"] = unpack(row["task"]), unpack(row["result"]) or {}
    return AgentState(**row)


def slug(name: str) -> str:
    """A name that is one file name on every file system."""
    words = re.sub(r"\W+", "-", unicodedata.normalize("NFKC", name).lower())
    return words.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("-") or "agent"
