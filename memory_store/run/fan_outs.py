"""The fan-outs of a run: its groups of like agents, which may be very large."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitney.memory_store.db.database import pages
from jitney.memory_store.run.agents import OWN_COST, Agents, AgentState
from jitney.memory_store.run.history import StoredHistory


class FanOutTotals(NamedTuple):
    """How far the agents of one fan-out have come."""

    parent: str
    id: str
    size: int | None
    """How many agents it will have. None while `ctx.each` has not come to its last brief."""
    ended: int
    cost: float
    """Of those that have ended."""
    first_cost: float
    """Of the first of those."""


class BegunAgent(NamedTuple):
    """An agent that has begun and not ended, with the cost of its own calls so far."""

    id: str
    parent: str
    fan_out: str
    cost: float


def size_key(fan_out: str) -> str:
    """The key of the note in a workflow's history that says how many agents `ctx.each` will have.

    Its arguments are the number, or empty while that is unknown.
    """
    return f"\0size of {fan_out}"


def workflow_agents(agents: Agents) -> Iterator[Sequence[AgentState]]:
    """The agents that have no parent, a page at a time."""
    ids = [row["id"] for row in agents.scope.select("agents", "parent = ''", columns="id")]
    return map(agents.among, pages(ids))


def progress(agents: Agents, history: StoredHistory) -> tuple[list[FanOutTotals], list[BegunAgent]]:
    """The fan-outs of the workflow and of the agents at work, and those agents, at one moment."""
    scope = agents.scope
    at_work = "SELECT id FROM agents WHERE run = ? AND status = 'running'"
    with scope.db.snapshot():
        begun = scope.select(
            "agents", "status = 'running'", columns=f"id, parent, fan_out, {OWN_COST} AS cost"
        )
        groups = scope.select(
            "agents",
            f"(parent = '' OR parent IN ({at_work})) GROUP BY parent, fan_out",
            scope.run,
            columns="parent, fan_out, count(*) AS size, count(ended) AS ended,"
            " sum(cost) FILTER (WHERE ended IS NOT NULL) AS cost,"
            " min(position) FILTER (WHERE ended IS NOT NULL) AS first",
        )
        large = [group for group in groups if group["size"] > 1]
        positions = [group["first"] for group in large if group["first"]]
        firsts = scope.select_among("agents", "position", positions, columns="position, cost")
        notes = history.starts([size_key(g["fan_out"]) for g in large if not g["parent"]])
    first_costs = {row["position"]: row["cost"] for row in firsts}
    totals = []
    for group in groups:
        size = group["size"]
        if note := notes.get(size_key(group["fan_out"])):
            size = max(size, int(note.arguments)) if note.arguments else None
        cost = group["cost"] or 0
        first_cost: float = first_costs.get(group["first"], 0) if group["size"] > 1 else cost
        totals.append(
            FanOutTotals(group["parent"], group["fan_out"], size, group["ended"], cost, first_cost)
        )
    return totals, [BegunAgent(**row) for row in begun]


def most_telling(agents: Agents, limit: int) -> list[tuple[AgentState, float]]:
    """The lead, those at work and the last to end, each with the cost of its own calls."""
    order = "id <> 'lead', status <> 'running', coalesce(ended, 0) DESC, position"
    rows = agents.scope.select("agents", f"TRUE ORDER BY {order} LIMIT ?", limit, columns="id")
    ids = [row["id"] for row in rows]
    rows = agents.scope.select_among("agents", "id", ids, columns=f"id, {OWN_COST} AS cost")
    costs = {row["id"]: row["cost"] for row in rows}
    return [(state, costs[state.id]) for state in agents.among(ids)]


def count_ended(agents: Agents) -> int:
    count: int = agents.scope.select("agents", columns="count(ended) AS ended")[0]["ended"]
    return count
