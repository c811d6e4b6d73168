"""The agents of a run: who started whom, on what, and how each ended."""

import itertools
import re
import time
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitney.errors import UsageError
from jitney.memory_store.codec import digest, encode, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.family import is_child_id
from jitney.memory_store.near_names import did_you_mean
from jitney.memory_store.run.batched_calls import withdraw_queued
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.journals import Journals, NewEvent
from jitney.memory_store.run.notes import give_notes
from jitney.memory_store.run.outputs import StoredOutputs
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.waits import Approvals

LEAD = "lead"
CANCELLED_AGENT = "it was cancelled"
"""The cause of an agent that the user, or its parent, has stopped."""
MAX_NAME_BYTES = 60
OWN_COST = (
    "(SELECT coalesce(sum(cost) FILTER (WHERE state = 'paid'), 0) FROM calls"
    " WHERE agent = agents.id AND run = agents.run)"
)
"""SQL for the dollars that an agent's own calls have cost so far."""
_IS_ASKING = "EXISTS (SELECT 1 FROM approvals WHERE run = runs.id AND decided IS NULL) AS is_asking"
_COST_BELOW = (
    "(SELECT coalesce(sum(cost), 0) FROM agents AS sub"
    " WHERE parent = agents.id AND run = agents.run)"
)


@dataclass(frozen=True)
class AgentState:
    """An agent's row, as it stood when it was read."""

    id: str
    origin: str
    """The digest of what started it, which starts no other."""
    position: int
    parent: str
    """Empty for the lead, and for the agents of a workflow."""
    depth: int
    task: dict[str, Any]
    """Its `brief`, the name of the `agent` that it was given to, and any `inputs`."""
    status: str = "pending"
    """pending or running, then done, partial or failed."""
    result: dict[str, Any] = field(default_factory=dict)
    """Once it has ended: the `cause` of a bad end, the `size` of its finding, its `value`."""
    attempts: int = 1
    started: float | None = None
    ended: float | None = None
    turns: int = 0
    context: int = 0
    cost: float = 0
    """The dollars that it and its sub-agents had cost when it last ended."""
    fan_out: str = ""
    """Shared by like agents: those of one map, or the sub-agents that have one name."""

    @property
    def finding(self) -> str:
        return f"{self.id}.md"

    @property
    def cause(self) -> str:
        """Why it ended as partial or failed, with any detail."""
        return ": ".join(filter(None, map(self.result.get, ("cause", "detail"))))


class NewAgent(NamedTuple):
    """An agent that is about to be enrolled."""

    origin: str
    name: str
    task: Row


class AgentEnd(NamedTuple):
    """The values that are written when an agent ends, but for the event in its journal."""

    id: str
    status: str
    result: Row
    finding: str | None
    """The lead has none."""


@dataclass
class AgentWork:
    """The records that an agent and those below it left in a run."""

    state: AgentState
    journal: list[NewEvent]
    notes: dict[str, str]
    finding: str
    children: list["AgentWork"]


class NoRoom(Exception):
    """The error for sub-agents that the run cannot take. It has room for `left` more."""

    def __init__(self, left: int) -> None:
        super().__init__(left)
        self.left = left


class AlreadyEnded(Exception):
    """The error for starting an agent that a cancel has ended."""


class Agents:
    """The table of one run's agents."""

    def __init__(self, scope: Scope, findings: StoredFolder) -> None:
        self.scope = scope
        self._findings = findings
        self._journals = Journals(scope)
        self._approvals = Approvals(scope)

    def get(self, id: str) -> AgentState:
        if isinstance(id, str) and id.isprintable() and (found := self._where("id = ?", id)):
            return found[0]
        run = self.scope.run
        if is_child_id(id):
            raise UsageError(f"{id} is a child run, not an agent of {run}. Give it as the run.")
        near = did_you_mean(id, (row["id"] for row in self.scope.select("agents", columns="id")))
        raise UsageError(
            f"Run {run} has no agent {id!r:.200}.{near} `jitney show {run}` lists its agents."
        )

    def all(self) -> list[AgentState]:
        return self._where("TRUE")

    def among(self, ids: Sequence[str]) -> list[AgentState]:
        states = map(self._state, self.scope.select_among("agents", "id", ids))
        return sorted(states, key=lambda state: state.position)

    def children(self, parent: str) -> list[AgentState]:
        return self._where("parent = ?", parent)

    def unfinished(self, parent: str) -> list[AgentState]:
        return self._where("parent = ? AND status IN ('pending', 'running')", parent)

    def latest_ended(self, parent: str, limit: int) -> list[AgentState]:
        where = "parent = ? AND ended IS NOT NULL ORDER BY position DESC LIMIT ?"
        return self._where(where, parent, limit)[::-1]

    def from_origins(self, origins: Sequence[str]) -> list[AgentState | None]:
        digests = [digest(origin) for origin in origins]
        rows = self.scope.select_among("agents", "origin", digests)
        found = {row["origin"]: self._state(row) for row in rows}
        return [found.get(each) for each in digests]

    def answers(self) -> dict[int, str]:
        """Each answer that the lead has given, by the cursor of its event."""
        rows = self.scope.select("events", "kind = 'answer' AND agent = ? ORDER BY cursor", LEAD)
        return {row["cursor"]: self.scope.unpack(row["data"], "an answer")["text"] for row in rows}

    def open_calls(self) -> list[Row]:
        """The `agent`, `purpose` and `time` of each model call in flight."""
        return self.scope.select("calls", "state = 'open'", columns="agent, purpose, time")

    def asking(self) -> dict[str, tuple[float, bool]]:
        """For each agent that waits for a person: since when, and whether for a reply."""
        found = {}
        for row in self.scope.select("approvals", "decision IS NULL ORDER BY asked DESC"):
            request = self.scope.unpack(row["request"], f"approval {row['id']}")
            found[row["agent"]] = (row["asked"], bool(request.get("is_question")))
        return found

    def enrol(
        self,
        agents: Sequence[NewAgent],
        parent: AgentState | None = None,
        *,
        folder: str = "",
        limit: int | None = None,
    ) -> list[AgentState]:
        """Add agents, once for each origin. An id is the agent's name, made safe and unique.

        Raises NoRoom if the run would then have more than `limit` sub-agents.
        """
        prefix = parent.id if parent and parent.id != LEAD else folder and slug(folder)
        with self.scope.write("agents") as run:
            count = run["agents"]
            found = self.from_origins([agent.origin for agent in agents])
            new = {index: agents[index] for index, known in enumerate(found) if not known}
            if new and limit is not None and len(new) > limit - (count - 1):
                raise NoRoom(max(limit - (count - 1), 0))
            ids = self._free_ids([*new.values()], prefix)
            for id, (index, agent) in zip(ids, new.items(), strict=True):
                above = (parent.id, parent.depth + 1) if parent else ("", 0)
                count += 1
                fan_out = fan_out_of(agent.task.get("agent") if parent else folder or agent.origin)
                state = found[index] = AgentState(
                    id, digest(agent.origin), count, *above, agent.task, fan_out=fan_out
                )
                self.scope.insert(
                    "agents", vars(state) | {"task": pack(agent.task), "result": None}
                )
            self.scope.update_run(agents=count)
        return [state for state in found if state]

    def start(self, id: str, events: Sequence[NewEvent]) -> None:
        """Raises AlreadyEnded if it has been cancelled since it was read."""
        with self.scope.write():
            if self.scope.seen.steering and self.get(id).ended:
                raise AlreadyEnded
            self._change(id, events, status="running", started=time.time(), ended=None)

    def end_unstarted(self, id: str) -> None:
        """End a cancelled agent that is still pending, for which none of its code is needed."""
        cause = {"cause": CANCELLED_AGENT}
        event = NewEvent("end", {"status": "partial", **cause}, id, self._journals.length(id) + 1)
        self.end([AgentEnd(id, "partial", cause, f"[partial: {CANCELLED_AGENT}]\n")], [event])

    def reopen(self, id: str, events: Sequence[NewEvent]) -> None:
        """Tell an agent something. If it had ended, it goes on from where it was."""
        with self.scope.write():
            self._change(id, events, status="running", result=None, ended=None)
            self.scope.delete("cancels", "agent = ?", id)

    def note_progress(self, id: str, turns: int, context: int) -> None:
        self._change(id, [], turns=turns, context=context)

    def end(self, ends: Sequence[AgentEnd], events: Sequence[NewEvent]) -> None:
        """Write these agents' findings and results, and withdraw their open questions."""
        with self.scope.write(_IS_ASKING) as run:
            self._journals.append(events)
            for id, status, result, finding in ends:
                if id == LEAD and status == "done":
                    self._journals.emit("answer", result, LEAD)
                if finding is not None:
                    self._findings.write(f"{id}.md", finding)
                    result = result | {"size": len(encode(finding))}
                self._change(id, [], status=status, result=pack(result), ended=time.time())
                if run["is_asking"]:
                    self._approvals.withdraw_all(id)
            sql = f"UPDATE agents SET cost = {OWN_COST} + {_COST_BELOW} WHERE run = ? AND id = ?"
            for end in reversed(ends):  # a parent comes before its sub-agents
                self.scope.db.execute(sql, self.scope.run, end.id)

    def withdraw_approvals(self, origins: Sequence[str]) -> None:
        """Of the agents with these origins, and of those below them."""
        with self.scope.write():
            ids = [agent.id for agent in self.from_origins(origins) if agent and not agent.ended]
            for id in ids:
                self._approvals.withdraw_all(id)
                withdraw_queued(self.scope, id)
                ids += [child.id for child in self.unfinished(id)]

    def restart(self, agent: AgentState, task: Row | None = None) -> None:
        """Have an agent begin again, on the same task or a new one. Its journal is kept."""
        fresh = {"status": "pending", "result": None, "ended": None, "attempts": agent.attempts + 1}
        with self.scope.write():
            if agent.id != LEAD:
                self._findings.write(agent.finding, "")
            StoredOutputs(self.scope).take_back([agent.id])
            self._change(agent.id, [], **fresh, task=pack(task or agent.task))

    def write_notes(self, id: str, files: Mapping[str, str]) -> None:
        """Give an agent these files, in place of any that it was given before."""
        give_notes(self.scope, [id], files)

    def adopt(self, agent: AgentState, work: AgentWork, source: str, limit: int) -> None:
        """End an agent with the work that another did in the run `source`.

        Raises NoRoom if the sub-agents of that work cannot have the same ids here.
        """
        old = work.state
        twins = [child.state for child in work.children]
        new = [NewAgent(f"reused:{t.id}", t.id.rpartition("/")[2], t.task) for t in twins]
        with self.scope.write():
            children = self.enrol(new, agent, limit=limit) if new else []
            if [child.id for child in children] != [twin.id for twin in twins]:
                raise NoRoom(0)
            for child, child_work in zip(children, work.children, strict=True):
                self.adopt(child, child_work, source, limit)
            self.start(agent.id, [event._replace(agent=agent.id) for event in work.journal])
            self.write_notes(agent.id, work.notes)
            self.note_progress(agent.id, old.turns, old.context)
            self.end(
                [AgentEnd(agent.id, "done", old.result | {"reused": source}, work.finding)], []
            )

    def _change(self, id: str, events: Sequence[NewEvent], **changes: object) -> None:
        with self.scope.write():
            self._journals.append(events)
            self.scope.update("agents", id, **changes)

    def _where(self, where: str, *params: object) -> list[AgentState]:
        rows = self.scope.select("agents", where, *params)
        return sorted(map(self._state, rows), key=lambda state: state.position)

    def _state(self, row: Row) -> AgentState:
        del row["run"]
        for column in ("task", "result"):
            row[column] = self.scope.unpack(row[column], f"agent {row['id']}") or {}
        return AgentState(**row)

    def _free_ids(self, agents: Sequence[NewAgent], prefix: str) -> list[str]:
        wanted = [f"{prefix}/{slug(agent.name)}".lstrip("/") for agent in agents]
        rows = self.scope.select_among("agents", "id", wanted, columns="id")
        taken = {LEAD, *(row["id"] for row in rows)}
        ids = []
        numbers: dict[str, itertools.count[int]] = {}
        for agent, name in zip(agents, wanted, strict=True):
            if name in taken and name not in numbers:
                numbers[name] = itertools.count(2)
                numbered = ("id > ? AND id < ?", f"{name}-", f"{name}.")  # "." follows "-"
                taken.update(r["id"] for r in self.scope.select("agents", *numbered, columns="id"))
            id = name
            while id in taken and agent.origin != LEAD:
                id = f"{name}-{next(numbers[name])}"
            taken.add(id)
            ids.append(id)
        return ids


def fan_out_of(name: str | None) -> str:
    """The fan-out of the agents of a workflow's key, or of the sub-agents that have a name."""
    return digest(name)[:12]


def slug(name: str) -> str:
    """A name that is one file name on every file system."""
    words = re.sub(r"\W+", "-", unicodedata.normalize("NFKC", name).lower())
    return words.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("-") or "agent"
