"""Putting the files back before an agent tries again, so that no edit is made twice."""

import asyncio

from jitney.agents.context.events import Ended
from jitney.agents.files.applier import Applier
from jitney.agents.files.merge import merged
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.errors import Conflict, ToolError, listed_paths
from jitney.graphs.agent.drafting import Drafting
from jitney.graphs.agent.lifecycle import Verdict, end_agent
from jitney.graphs.execution import Execution
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.edits import Edit, Signature
from jitney.memory_store.run.record import Record
from jitney.memory_store.threads import to_completion


async def start_over(execution: Execution, agent: AgentState, drafting: Drafting) -> Ended | None:
    """Take back what the earlier attempts wrote. If that cannot be done, the agent fails."""
    record = execution.record
    tree = execution.equipment.files.tree()
    try:
        await to_completion(asyncio.to_thread(_take_back, record, tree, agent, drafting))
        return None
    except Conflict as conflict:
        detail = (
            f"Somebody else has since changed the same lines of {listed_paths(conflict.paths)}. "
            "Undo both changes, then retry. With draft=True, a failed attempt changes nothing"
        )
    except ToolError as error:
        detail = str(error).removesuffix(".")
    verdict = Verdict("failed", "its last attempt's edits cannot be undone", detail=detail)
    return await record.off_loop(end_agent, record, agent, verdict)


def _take_back(record: Record, tree: Tree, agent: AgentState, drafting: Drafting) -> None:
    """Undo the work of an agent and its sub-agents, and keep all other. A crash may interrupt."""
    shared = Drafting(tuple(owner for owner in drafting.owners if owner != agent.id))
    tree = shared.view(tree, record, agent.id)
    authors = [agent.id]
    for id in authors:
        authors += [child.id for child in record.agents.children(id)]
    undo_edits(record, tree, authors, f"undo:{agent.id}:{agent.attempts}", writer=agent.id)
    if agent.id in drafting.owners:
        record.edits.set_aside(agent.id)


def undo_edits(
    record: Record, tree: Tree, authors: list[str], origin: str, writer: str = ""
) -> None:
    """Take back these agents' edits, once for each `origin`. Raises as `Applier.apply` does."""
    applier = Applier(record, tree)
    if made := record.edits.by(authors, applier.layer):
        edits = [*map(record.edits.read, made)]
        applier.apply(origin, lambda: _undoing(UserFiles(tree), edits), Signature(writer))
        record.edits.disown(authors, applier.layer)


def _undoing(files: UserFiles, made: list[Edit]) -> list[Edit]:
    """The edits that take these back, the latest first, from the files as they are now."""
    now = {edit.path: files.version(edit.path) for edit in made}
    earlier = dict(now)
    conflicts = set()
    for path, old, new in reversed(made):
        try:
            earlier[path] = merged(Edit(path, new, old), earlier[path], may_touch=True)
        except Conflict:
            conflicts.add(path)
    if conflicts:
        raise Conflict(sorted(conflicts))
    return [Edit(path, now[path], earlier[path]) for path in now]
