"""The drafts that an agent works in, and what each has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from jitney.agents.agent import Agent, family
from jitney.agents.files.diff import diff_of
from jitney.agents.files.draft import Draft
from jitney.agents.files.tree import Tree
from jitney.agents.tools.apply import APPLY, apply_tool, asks_before_edits
from jitney.agents.tools.tool import Tool
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.record import Record


class Drafting(NamedTuple):
    """An agent's place among drafts."""

    owners: tuple[str, ...] = ()
    """The agents whose drafts it sees, the outermost first. It works in the last."""
    may_write: bool = False

    def of_child(self, parent: Agent | None, child: AgentState, definition: Agent) -> "Drafting":
        """A sub-agent shares its parent's draft. Only its own `allow` keeps it from writing."""
        if definition.draft:
            return Drafting((*self.owners, child.id), may_write=True)
        named = {each.name: each.allow for each in parent.sub_agents} if parent else {}
        allow = named.get(child.task.get("agent", ""))
        return self._replace(may_write=self.may_write and (allow is None or "write" in allow))

    def view(self, tree: Tree, record: Record, agent: str) -> Tree:
        """The tree with its workspace as these drafts show it."""
        if not (tree.workspace and self.owners):
            return tree
        source = tree.workspace.source
        for owner in self.owners:
            source = Draft(source, record.drafts.of(owner), agent)
        return tree.through(source, self.may_write)


def asks_before_applying(agent: Agent) -> bool:
    """An edit in a draft needs no approval, so whatever would have needed one is asked now."""
    members = list(family(agent))
    return asks_before_edits(members) or any(APPLY in member.approve for member in members)


def apply_tools(record: Record, tree: Tree, agent: str, definition: Agent) -> list[Tool]:
    """The `apply` tool, if the agent can start a sub-agent that has a draft."""
    drafters = [each.name for each in definition.sub_agents if each.draft]
    if not (drafters and definition.limits.depth and tree.workspace):
        return []
    return [apply_tool(record, tree, agent, drafters, asks=asks_before_applying(definition))]


def read_diffs(record: Record, agents: Sequence[AgentState]) -> dict[str, str]:
    """By id, the diff of each of these agents that has written in a draft of its own."""
    ids = record.drafts.among([agent.id for agent in agents])
    return {id: diff_of(record.drafts.of(id).read()) for id in ids}
