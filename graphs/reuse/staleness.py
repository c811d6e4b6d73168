"""Whether a run's findings still hold. It needs no model, and none of the user's code."""

from dataclasses import dataclass, field

from jitney.agents.agent import Agent
from jitney.agents.context import events, mounts
from jitney.agents.equipment import Equipment
from jitney.agents.evidence.differences import changed_files, changed_preloads, changed_rules
from jitney.agents.evidence.recorded import Evidence, RecordedCall
from jitney.agents.files.mount import Mount
from jitney.agents.files.tree import Tree
from jitney.agents.hooks import Hooks
from jitney.agents.programs.tools import program_toolbox
from jitney.agents.settings import Limits
from jitney.agents.tools.control import DELEGATE, FOLD, PYTHON
from jitney.agents.tools.tool import ToolContext
from jitney.graphs.agent.drafting import Drafting
from jitney.graphs.reuse.recheck import PRIVATE, WRITING, difference, stored_path
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.record import Record

FRESH = "fresh"
STALE = "stale"
UNKNOWN = "unknown"
OTHER_TOOLS = "the results of another jitney version's tools"
_OWN = ("/findings", "/notes", "/history", "/outputs")
_STEERING = (DELEGATE, FOLD, "find_tool")


@dataclass
class Standing:
    """The freshness of a finding or the answer, with all the findings that it rests on."""

    member: AgentState
    changed: set[str] = field(default_factory=set)
    """Paths."""
    unchecked: set[str] = field(default_factory=set)
    """The tools and paths whose results could not be had again."""
    rests_on: set[str] = field(default_factory=set)

    @property
    def status(self) -> str:
        return STALE if self.changed else UNKNOWN if self.unchecked else FRESH


async def standings(record: Record, equipment: Equipment) -> list[Standing]:
    inspector = _Inspector(record, equipment)
    found = {member.id: await inspector.inspect(member) for member in inspector.members}
    for member in inspector.members:
        if member.parent in found:
            found[member.parent].rests_on.add(member.id)
    _spread(found)
    return list(found.values())


class _Inspector:
    """A checker of agents' evidence against the files as they now are."""

    def __init__(self, record: Record, equipment: Equipment) -> None:
        self.record = record
        self.equipment = equipment
        self.members = [member for member in record.agents.all() if member.ended]
        stored = record.state().spec.agent
        self.agent = Agent(skills=stored["skills"] if stored else ())
        # The run's own folders are here so that paths are routed as they were. None is read.
        self.folders = dict.fromkeys(_OWN, Mount(mounts.Files(record.findings)))
        if equipment.access.memory is not None:
            memories = record.memories(equipment.access.memory, record.state().tenant)
            self.folders["/memories"] = Mount(mounts.Files(memories))

    async def inspect(self, member: AgentState) -> Standing:
        """By its own evidence alone."""
        standing = Standing(member)
        evidence = Evidence.of(self.record.journals.read(member.id))
        if any(setup.model == events.GRAPH for setup in evidence.setups):
            return Standing(member, unchecked={f"the graph {member.task['agent']}"})
        if not evidence.is_comparable:
            return Standing(member, unchecked={OTHER_TOOLS})
        allow = evidence.setups[-1].allow if evidence.setups else None
        self.tree = self.equipment.files.tree(self.agent.skills, self.folders, allow)
        self.toolbox = self.equipment.toolboxes.of(self.agent, self.tree, [])
        self.views = [(self.tree, self.toolbox)]
        if drafted := self._drafted(member):
            self.views.append((drafted, self.equipment.toolboxes.of(self.agent, drafted, [])))
        standing.changed.update(changed_rules(evidence, self.tree))
        for setup in evidence.setups:
            standing.changed.update(changed_preloads(setup.preloaded, self.tree.workspace))
        map = evidence.task.parts.get("map")
        if map and map != self.equipment.files.map and evidence.went_by_the_map():
            standing.changed.add(".")
        if any(setup.hooks for setup in evidence.setups):  # they may be all that made these differ
            standing.unchecked = standing.changed
            standing.changed = set()
        offered = {name for setup in evidence.setups for name in setup.builtin}
        builtin = offered & self.toolbox.tools.keys()
        for call in evidence.calls:
            if call.result.refused or (call.is_builtin and call.tool in _STEERING):
                continue
            if call.result.hooked:
                standing.unchecked.add(f"{call.tool}, which a hook changed")
            elif call.tool not in builtin or call.tool == PYTHON:
                inner = call.arguments.get("name") if call.tool == "call_tool" else None
                standing.unchecked.add(str(inner or call.tool))
            elif call.tool not in WRITING:
                await self._look_again(call, standing)
        return standing

    async def _look_again(self, call: RecordedCall, standing: Standing) -> None:
        member = standing.member
        path = stored_path(call, self.tree)
        written = str(call.arguments.get("path") or ".")
        if not self.tree.workspace and written in (".", "/"):  # it covered every folder
            standing.unchecked.update(root for root in self.tree.mounts if root not in _OWN)
            path = "/findings/"
        if path.startswith("/findings/"):
            # A finding that a grep did not match is evidence too.
            standing.rests_on.update(
                other.id
                for other in self.members
                if f"/findings/{other.finding}/".startswith(f"{path.rstrip('/')}/")
                and (other.id != LEAD and (other.started or 0) <= (member.ended or 0))
            )
        elif path.startswith("/outputs/"):
            standing.rests_on.update(
                file["agent"]
                for file in self.record.outputs.listing()
                if f"/outputs/{file['path']}/".startswith(f"{path.rstrip('/')}/")
            )
        elif not path and written.startswith("/skills"):
            standing.unchecked.add(written)
        elif not path.startswith(PRIVATE):
            context = ToolContext(self.record.id, member.id, "")
            seconds = Limits().tool_timeout
            for tree, toolbox in self.views:
                tools = program_toolbox(toolbox, tree) if call.by_program else toolbox
                if not (now := await difference(call, tools, context, seconds, Hooks())):
                    return
            assert now
            standing.changed.update(changed_files(call, now))

    def _drafted(self, member: AgentState) -> Tree | None:
        """The tree through the agent's drafts, unless they would hide a later change to a file."""
        lineage = [member]
        while lineage[0].parent:
            lineage.insert(0, self.record.agents.get(lineage[0].parent))
        written = self.record.drafts.among([each.id for each in lineage])
        owners = tuple(each.id for each in lineage if each.id in written)
        if not (owners and self.tree.workspace):
            return None
        tree = Drafting(owners).view(self.tree, self.record, member.id)
        draft = tree.workspace and tree.workspace.draft
        return tree if draft and draft.is_current() else None


def _spread(found: dict[str, Standing]) -> None:
    """Pass what is in doubt on to all who rest on it, until there is nothing more to pass."""
    news = set(found)
    while news:
        sources = news
        news = set()
        for id, standing in found.items():
            for other in map(found.__getitem__, standing.rests_on & sources):
                if other.changed - standing.changed or other.unchecked - standing.unchecked:
                    standing.changed |= other.changed
                    standing.unchecked |= other.unchecked
                    news.add(id)
