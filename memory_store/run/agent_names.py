"""Finding an agent by the name that it was given, of which its id is a safe spelling."""

from collections.abc import Collection

from jitney.errors import UsageError
from jitney.memory_store.run.agents import Agents, AgentState, slug

_MOST_LISTED = 5


def agent_named(agents: Agents, name: str) -> AgentState:
    """The agent with this id, or else the one that was given this name."""
    try:
        return agents.get(name)
    except UsageError:
        if isinstance(name, str) and (agent := given_name(name, agents.all())):
            return agent
        raise


def given_name(name: str, agents: Collection[AgentState]) -> AgentState | None:
    """The agent that was given this name. Raises UsageError if several were."""
    found = [agent for agent in agents if name in _names_in_workflow(agent)]
    found = found or _sub_agents_named(name, agents)
    if found[1:]:
        ids = ", ".join(agent.id for agent in found[:_MOST_LISTED])
        more = ", and more" if found[_MOST_LISTED:] else ""
        raise UsageError(f"{name!r:.200} may mean several agents. Give one id: {ids}{more}.")
    return found[0] if found else None


def _names_in_workflow(agent: AgentState) -> list[str]:
    """Its label, and in a map its name, with and without the map's key."""
    if not (label := agent.task.get("label")):
        return []
    key = agent.task["key"]
    own = label[len(key) + 1 : -1]
    return [label] if label == key else [label, f"{key}/{own}", own]


def _sub_agents_named(name: str, agents: Collection[AgentState]) -> list[AgentState]:
    """Only the id is kept of a sub-agent's name. A second one of that name has a number."""
    above, _, own = name.rpartition("/")
    by_id = {agent.id: agent for agent in agents}
    parent = by_id.get(above) or (given_name(above, agents) if above else None)
    id = f"{parent.id}/{slug(own)}" if parent else slug(name)
    if not (any(map(str.isalnum, own)) and id in by_id and by_id[id].parent):
        return []
    return [by_id[each] for each in (id, f"{id}-2") if each in by_id]
