"""What an agent works with: the files that it sees, and its tools over them."""

from collections.abc import Set

from jitney.agents.context import mounts
from jitney.agents.context.draft_diffs import FindingsWithDiffs
from jitney.agents.context.outputs import OUTPUTS, outputs_mount
from jitney.agents.evidence.citations import Checker
from jitney.agents.evidence.shown import SeenFiles
from jitney.agents.files.editing import Editor
from jitney.agents.files.mount import Mount
from jitney.agents.tools.control import allow_names_alone
from jitney.agents.tools.tool import Tool
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.drafting import apply_tools


class AgentTools:
    """One agent's tree of files, its editor and its toolbox."""

    def __init__(self, agent: ActiveAgent, mcp_tools: list[Tool], asked: Set[str]) -> None:
        equipment = agent.execution.equipment
        definition = agent.definition
        self._journals = agent.record.journals
        self._agent = agent.id
        tree = equipment.files.tree(definition.skills, _mounts(agent), definition.allow)
        self.tree = agent.drafting.view(tree, agent.record, agent.id)
        seen = SeenFiles(self._journals, agent.id)
        self.editor = Editor(self.tree, seen, agent.record.changes, agent.id)
        self.toolbox = equipment.toolboxes.of(
            definition,
            self.tree,
            mcp_tools,
            is_lead=agent.is_lead,
            editor=self.editor,
            more=apply_tools(agent.record, self.tree, agent.id, definition),
        )
        if agent.execution.run.spec.reuse and agent.is_lead and self.toolbox.delegate:
            allow_names_alone(self.toolbox.delegate)
        self.asked = asked
        """The approvals that it has asked for. They stay a person's to decide, whatever it is."""
        self.folders_read: set[str] = set()
        """Those whose rules have been looked for, since this start."""

    def checker(self) -> Checker:
        """For the agent's citations, as things stand now."""
        return Checker(self._journals, self._agent, self.tree)


def _mounts(agent: ActiveAgent) -> dict[str, Mount]:
    record = agent.record
    memory = agent.execution.equipment.access.memory
    allowed = agent.execution.equipment.files.allowed(agent.definition.allow)
    own_finding = None if agent.is_lead else agent.state.finding
    drafters = [each.name for each in agent.definition.sub_agents if each.draft]
    found = {
        "/findings": Mount(FindingsWithDiffs(record, own_finding, agent.id, drafters)),
        "/notes": Mount(mounts.Notes(record.notes(agent.id), agent.view)),
        "/history": Mount(mounts.HistoryFiles(record.journals, agent.id)),
        OUTPUTS: outputs_mount(record.outputs, agent.id, allowed),
    }
    if memory is not None:
        memories = record.memories(memory, agent.execution.run.tenant)
        found["/memories"] = Mount(mounts.Files(memories), is_shared=True)
    return found
