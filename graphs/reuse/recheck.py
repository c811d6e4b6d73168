"""Making an agent's recorded calls again, to see whether they give what they gave."""

import asyncio
from contextlib import suppress

from jitney.agents.evidence.recorded import RecordedCall
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import ToolContext
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import StoreError, ToolError
from jitney.graphs.nodes.act import fingerprint
from jitney.log import log_traceback

WRITING = ("write", "edit")
PRIVATE = ("/notes/", "/history/")
"""They hold only what the agent was given, made or shown, so reading them is no new evidence."""


async def difference(
    call: RecordedCall, toolbox: Toolbox, context: ToolContext, seconds: float | None
) -> Output | None:
    """What a call gives now, unless that is what it gave. One that may have effects is not made."""
    try:
        tool, arguments = toolbox.resolve(call.tool, call.arguments)
        if call.had_effects or tool.approval or not tool.read_only:
            return Output(f"{tool.name} cannot be called again.", error=True)
        async with asyncio.timeout(tool.timeout or seconds):
            now = await tool.run(arguments, context)
    except ToolError as error:
        now = Output(str(error), error=True)
    except StoreError:
        raise
    except Exception as error:
        log_traceback()
        return Output(repr(error), error=True)
    is_same = (fingerprint(now), now.error) == (call.result.digest, call.result.error)
    return None if is_same else now


def stored_path(call: RecordedCall, tree: Tree) -> str:
    """The path beside the workspace that a file tool was called on, or else nothing."""
    with suppress(ToolError):
        _, inner, prefix = tree.route(str(call.arguments.get("path", "")))
        return prefix and prefix + inner
    return ""
