"""The `apply` tool, with which an agent takes the draft of one of its sub-agents."""

import asyncio
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Protocol

from jitney.agents.blocks import Json
from jitney.agents.files.applier import Applier
from jitney.agents.files.diff import diff_of
from jitney.agents.files.paths import printable
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import STRING, schema
from jitney.errors import Conflict, ToolError, listed_paths
from jitney.log import log
from jitney.memory_store.run.edits import Edit, Signature
from jitney.memory_store.run.record import Record
from jitney.memory_store.threads import to_completion

APPLY = "apply"


class _Approving(Protocol):
    """An agent's definition, as far as approvals go."""

    @property
    def approve(self) -> Sequence[str]: ...


def asks_before_edits(agents: Iterable[_Approving]) -> bool:
    """One of these agents names in `approve` a tool that changes the user's files."""
    globs = {glob for agent in agents for glob in agent.approve}
    return any(fnmatchcase(name, glob) for name in ("write", "edit") for glob in globs)


def apply_tool(record: Record, tree: Tree, parent: str, drafters: list[str], *, asks: bool) -> Tool:
    """The tool for the agent `parent`, whose sub-agents of these names have drafts."""
    workspace = tree.workspace
    assert workspace

    def draft_of(arguments: Json) -> tuple[str, list[Edit]]:
        if not workspace.writable:
            raise ToolError("The workspace is read-only. The user can pass --allow write.")
        id = arguments["finding"].removeprefix("/findings/").removesuffix(".md")
        child = next((child for child in record.agents.children(parent) if child.id == id), None)
        if child is None:
            raise ToolError(f"No sub-agent of yours wrote {id!r:.80}. Give a path from delegate.")
        if child.task.get("agent") not in drafters:
            raise ToolError(f"{id} has no draft. Its changes were made at once.")
        if child.status != "done":
            raise ToolError(f"{id} is {child.status}, not done, so its draft is not applied.")
        return id, record.drafts.of(id).read()

    def apply(arguments: Json, origin: str) -> Output:
        id, edits = draft_of(arguments)
        try:
            paths = Applier(record, tree).apply(origin, lambda: edits, Signature(parent, id))
        except Conflict as conflict:
            raise ToolError(_conflict(tree, conflict, edits)) from conflict
        except ToolError as error:  # its text may have a name that the sub-agent chose
            log.warning("apply", agent=id, problem=str(error))
            cause = getattr(error.__cause__, "strerror", None) or "the log says why"
            raise ToolError(f"The draft of {id} cannot be written: {cause}.") from error
        return Output(f"Applied {id}: {len(paths):,} file{'s' * (len(paths) != 1)} changed.")

    async def run(arguments: Json, context: ToolContext) -> Output:
        return await to_completion(asyncio.to_thread(apply, arguments, context.idempotency_key))

    return Tool(
        APPLY,
        f"Merge a sub-agent's changes into the workspace. Those of {', '.join(drafters)} stay in "
        "a private draft until then. To see them first, read /findings/NAME.diff.",
        schema(["finding"], finding=STRING),
        run,
        idempotent=True,
        approval=asks,
        preview=lambda arguments: diff_of(draft_of(arguments)[1], names_binary=True),
        is_private=lambda _: workspace.draft is not None,
    )


def _conflict(tree: Tree, conflict: Conflict, edits: list[Edit]) -> str:
    """It names only paths that the workspace has had, as any other is a sub-agent's own text."""
    files = UserFiles(tree)
    found = {edit.path for edit in edits if edit.old}
    known = [printable(path) for path in conflict.paths if path in found or files.mode(path)]
    return (
        f"Nothing was applied: the draft conflicts with later changes to "
        f"{listed_paths(known) or 'its folders'}. Delegate the task again."
    )
