"""A command of an agent that has no draft. What it changes is held, and then applied."""

from dataclasses import replace

from jitney.agents.tool_output import Output
from jitney.agents.tools.apply import asks_before_edits
from jitney.agents.tools.shell.tool import NOT_KEPT
from jitney.agents.tools.tool import Tool
from jitney.errors import ToolError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.applying import apply_held, held, hold
from jitney.graphs.agent.executor import Caller, ToolCall, run_tool
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.waiting import Wait

_LOST = "[The command ended, but its output was lost when the run was interrupted.]"


async def run_shell(
    agent: ActiveAgent, tools: AgentTools, caller: Caller, call: ToolCall, tool: Tool
) -> Output | Wait:
    """It is called again after a wait or a crash, but the command runs only once."""
    origin = agent.origin(call.id)
    if result := await held(agent, origin):
        output = Output(**result)
    else:
        await caller.begin(call, replace(tool, control=None, idempotent=False))
        output = await run_tool(caller, call, tool)
        edits = output.value
        output = replace(output, value=None)
        if not edits:
            return output
        # Only a text that the hooks have seen may be stored, and they see it early only for a wait.
        is_seen = not agent.hooks.has("after_tool") or asks_before_edits([agent.definition])
        result = {"text": output.text if is_seen else _LOST, "error": output.error}
        await hold(agent, origin, edits, result | {"hooked": output.hooked})
    try:
        applied = await apply_held(agent, tools, origin, tool.name, call.arguments)
    except ToolError as error:
        return replace(output, text=f"{output.text.rstrip()}\n[{error} {NOT_KEPT}]", error=True)
    return applied if isinstance(applied, Wait) else output
