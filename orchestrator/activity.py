"""What each agent and step of a run is doing. It is worked out from what the run stores anyway."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.record import Record

MAX_TOOLS_NAMED = 3
_CALLING = {"turn": "thinking", "summary": "summarising"}
_AT_REST = {
    "queued": "waiting for a worker",
    "stopped": "the run stopped before it could end",
    "cancelled": "the run was cancelled before it could end",
    "failed": "the run failed before it could end",
}


@dataclass(frozen=True)
class Member:
    """An agent of a run, or a step in flight, as it stood when it was read."""

    id: str
    """For a step, its key."""
    parent: str
    """Empty for the lead, and for a workflow's own agents and steps."""
    status: str
    """pending or running, then done, partial or failed."""
    turns: int
    cost: float
    """The dollars of its own calls, without those of its sub-agents."""
    activity: str
    """What it does now, in words. Empty once it has ended."""
    since: float | None
    """The Unix time at which that began, or at which it ended. None while it is pending."""
    cause: str = ""
    """Why it ended as partial or failed."""
    is_step: bool = False


class Activity(NamedTuple):
    """A thing that an agent does, and when it began."""

    words: str
    since: float | None


def members(record: Record) -> list[Member]:
    """The agents in the order in which they were started, then the steps in flight."""
    with record.scope.db.snapshot():
        agents = record.agents.all()
        costs = record.ledger.cost_by_agent()
        observer = Observer(record, agents)
        found = [
            Member(
                agent.id,
                agent.parent,
                agent.status,
                agent.turns,
                costs.get(agent.id, 0.0),
                *observer.activity(agent),
                agent.cause,
            )
            for agent in agents
        ]
        steps = record.running_steps.all()
    return found + [
        Member(key, "", "running", 0, 0.0, "running a step", since, is_step=True)
        for key, since in steps.items()
    ]


class Observer:
    """The rows of a run that say what its agents wait for, each table read once."""

    def __init__(self, record: Record, agents: list[AgentState]) -> None:
        self._journals = record.journals
        self._run = record.state()
        self._below = Counter(agent.parent for agent in agents if not agent.ended)
        self._cancelled = record.steering.cancelled()
        self._batched = record.batched_calls.awaited()
        self._asked = record.agents.asking()
        self._calls = {
            row["agent"]: Activity(_CALLING.get(row["purpose"], "thinking"), row["time"])
            for row in record.agents.open_calls()
            if row["purpose"] != "warm"
        }

    def activity(self, agent: AgentState) -> Activity:
        if agent.ended:
            return Activity("", agent.ended)
        if agent.status == "pending":
            return Activity("waiting to start", None)
        if agent.id in self._cancelled:
            return Activity("ending, as it was cancelled", self._last_change(agent))
        if agent.id in self._asked:
            asked, is_question = self._asked[agent.id]
            return Activity(f"waiting for {'a reply' if is_question else 'approval'}", asked)
        if agent.id in self._batched:
            return Activity("waiting for a batch", self._last_change(agent))
        if self._run.status == "running" and agent.id in self._calls:
            return self._calls[agent.id]
        return self._from_journal(agent)

    def _from_journal(self, agent: AgentState) -> Activity:
        reply = self._journals.last(agent.id, "reply")
        since_reply = list(self._journals.read(agent.id, reply.seq if reply else 1))
        since = since_reply[-1].time if since_reply else agent.started
        tools = _pending_tools(since_reply)
        below = self._below[agent.id]
        is_detached = below and self._journals.last(agent.id, "detached")
        if below and not (is_detached and tools and "delegate" not in tools):
            return Activity(f"waiting for {below:,} sub-agent{'s' * (below > 1)}", since)
        if self._run.status != "running":
            return Activity(
                _AT_REST.get(self._run.status, "paused with the run"), self._run.updated
            )
        if tools:
            more = f" and {len(tools) - MAX_TOOLS_NAMED} more" if tools[MAX_TOOLS_NAMED:] else ""
            return Activity(f"calling {', '.join(tools[:MAX_TOOLS_NAMED])}{more}", since)
        if since_reply and since_reply[0].data.get("model") == "graph":
            return Activity("running its graph", agent.started)
        if reply and not _calls(reply) and not any(map(_asks_for_more, since_reply)):
            return Activity("checking its result", reply.time)
        return Activity("waiting for its model", since)

    def _last_change(self, agent: AgentState) -> float | None:
        last = self._journals.at(agent.id, self._journals.length(agent.id))
        return last.time if last else agent.started


def _pending_tools(since_reply: list[StoredEvent]) -> list[str]:
    """The names of the tools whose calls have no result yet, each once."""
    calls: dict[str, str] = {}
    for stored in since_reply:
        if stored.kind == "reply":
            calls = _calls(stored)
        elif stored.kind == "result":
            calls.pop(stored.data["call"], None)
        elif stored.kind == "task":
            calls = {}
    return list(dict.fromkeys(calls.values()))


def _calls(reply: StoredEvent) -> dict[str, str]:
    blocks = reply.data["content"]
    return {block["id"]: block["name"][:64] for block in blocks if block["type"] == "tool_use"}


def _asks_for_more(stored: StoredEvent) -> bool:
    return stored.kind in ("notice", "message", "task")
