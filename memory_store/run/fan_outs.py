"""The fan-outs of a run: its groups of like agents, which may be very large."""

from collections.abc import Iterator, Sequence

from jitney.memory_store.db.database import pages
from jitney.memory_store.run.agents import Agents, AgentState


def size_key(fan_out: str) -> str:
    """The key of the note in a workflow's history that says how many agents `ctx.each` will have.

    Its arguments are the number, or empty while that is unknown.
    """
    return f"\0size of {fan_out}"


def workflow_agents(agents: Agents) -> Iterator[Sequence[AgentState]]:
    """The agents that have no parent, a page at a time."""
    return pages(agents.children(""))
