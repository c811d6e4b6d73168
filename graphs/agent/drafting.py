"""The drafts that an agent works in, and what each has changed."""

from collections.abc import Sequence
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.files.diff import diff_of
from jitney.agents.files.draft import Draft
from jitney.agents.files.tree import Tree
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


def read_diffs(record: Record, agents: Sequence[AgentState]) -> dict[str, str]:
    """By id, the diff of each of these agents that has written in a draft of its own."""
    ids = record.drafts.among([agent.id for agent in agents])
    return {id: diff_of(record.drafts.of(id).read()) for id in ids}
