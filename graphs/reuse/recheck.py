"""Making an agent's recorded calls again, to see whether they give what they gave."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from jitney.agents.blocks import Json
from jitney.agents.evidence.recorded import RecordedCall
from jitney.agents.files.tree import Tree
from jitney.agents.hooks import Hooks
from jitney.agents.tool_output import Output, output_digest
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import ToolError
from jitney.graphs.agent.executor import ToolCall, execute

WRITING = ("write", "edit")
PRIVATE = ("/notes/", "/history/")
"""They hold only what the agent was given, made or shown, so reading them is no new evidence."""


@dataclass
class _SecondLook:
    """A caller of tools that lets no call have effects, and only keeps the result."""

    toolbox: Toolbox
    timeout: float | None
    tool_context: ToolContext
    had_effects: bool
    hooks: Hooks
    output: Output = field(init=False)

    def context(self, call: ToolCall) -> ToolContext:
        return self.tool_context

    async def once(self, id: str, ask_hooks: Callable[[], Awaitable[Json | None]]) -> Json | None:
        return await ask_hooks()

    async def approval(self, call: ToolCall, tool: Tool) -> None:
        if self.had_effects or tool.approval or not tool.read_only:
            raise ToolError(f"{tool.name} cannot be called again.")

    async def begin(self, call: ToolCall, tool: Tool) -> None:
        """A call that only reads leaves no record of its start."""

    async def control(self, call: ToolCall, tool: Tool) -> Output:
        raise ToolError(f"{tool.name} cannot be called again.")

    def note_edit(self, call: ToolCall, output: Output, note: str) -> Output:
        return output

    async def record(self, call: ToolCall, output: Output) -> None:
        self.output = output


async def look(
    call: ToolCall,
    toolbox: Toolbox,
    context: ToolContext,
    seconds: float | None,
    hooks: Hooks,
    *,
    had_effects: bool = False,
) -> Output:
    """Make a call that only reads, and keep no record of it. Any other call gives an error."""
    caller = _SecondLook(toolbox, seconds, context, had_effects, hooks)
    await execute(caller, [call])
    return caller.output


async def difference(
    call: RecordedCall, toolbox: Toolbox, context: ToolContext, seconds: float | None, hooks: Hooks
) -> Output | None:
    """What a call gives now, unless that is what it gave. One that may have effects is not made."""
    then = call.result
    again = ToolCall(call.result.call, call.tool, call.arguments)
    now = await look(again, toolbox, context, seconds, hooks, had_effects=call.had_effects)
    return None if (output_digest(now), now.error) == (then.digest, then.error) else now


def stored_path(call: RecordedCall, tree: Tree) -> str:
    """The path beside the workspace that a file tool was called on, or else nothing."""
    place = tree.mounted(str(call.arguments.get("path", "")))
    return place[2] + place[1] if place else ""
