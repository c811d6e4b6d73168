"""The checks that an agent passes before anything is written or spent for it."""

import fnmatch

from jitney.agents.agent import BUILTIN_TOOLS, Agent, GraphAgent, family
from jitney.agents.compiled import tools_in
from jitney.agents.context import events, policy
from jitney.agents.context.view import View
from jitney.agents.equipment import Equipment
from jitney.agents.tools.function import as_tool, name_and_approval
from jitney.agents.tools.mcp import load_servers
from jitney.errors import UsageError
from jitney.extras import require


def check_agent(equipment: Equipment, agent: Agent, task: str, *, has_token_cap: bool) -> None:
    """Raise UsageError for whatever would keep the agent or its sub-agents from starting.

    It imports and reads all that they need, so call it on a thread.
    """
    check_approvals(agent)
    check_can_start(equipment, agent, task, has_token_cap=has_token_cap)


def check_can_start(equipment: Equipment, agent: Agent, task: str, *, has_token_cap: bool) -> None:
    """As `check_agent`, for an agent that may keep the approval of a tool that has since gone."""
    for member in family(agent):
        for model in (member.model, member.compression.summary_model or member.model):
            unpriced = [each for each in equipment.endpoints.of(model).chain if not each.listing]
            if unpriced and not has_token_cap:
                raise UsageError(
                    f"No price is known for {unpriced[0].name}, so its cost cannot be capped. "
                    "Give a token cap (max_tokens, --max-tokens) or a price "
                    "(Model(price=...), --price)."
                )
        if member.mcp:
            load_servers(member.mcp)
            require("mcp", "mcp")
        toolbox = equipment.toolboxes.of(
            member, equipment.files.tree(member.skills, {}, member.allow), []
        )
        setup = equipment.setup(member, toolbox, has_finding=True)
        view = View(setup, events.Budgeted(equipment.budget(member)))
        view.apply(1, events.Tasked(task if member is agent else ""))
        policy.check_pinned(view)


def check_approvals(agent: Agent) -> None:
    """A name that is mistyped would let the tool run with nobody asked."""
    members = list(family(agent))
    for member in members:
        if isinstance(member, GraphAgent):
            _check_graph_needs_no_approval(member)
    if not any(member.approve for member in members):
        return
    added = (as_tool(source) for member in members for source in member.tools)
    names = [*BUILTIN_TOOLS, "shell", "apply", *(tool.name for tool in added)]
    has_mcp = any(member.mcp for member in members)
    for glob in {glob for member in members for glob in member.approve}:
        may_be_mcp = has_mcp and ("__" in glob or "*" in glob)
        if not (may_be_mcp or fnmatch.filter(names, glob)):
            raise UsageError(
                f"No tool matches {glob!r}, which is to need approval. There are: "
                f"{', '.join(dict.fromkeys(names))}; and an MCP tool is SERVER__TOOL."
            )


def _check_graph_needs_no_approval(agent: GraphAgent) -> None:
    """A graph runs its tools itself, so nobody would be asked."""
    for tool in tools_in(agent.graph):
        function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
        _, is_marked = name_and_approval(function or tool)
        if is_marked or any(fnmatch.fnmatchcase(tool.name, glob) for glob in agent.approve):
            raise UsageError(
                f"The tool {tool.name} needs approval, but the graph {agent.name!r} would run it "
                "with nobody asked. Give the tool to an Agent instead. Or give the graph a tool "
                "of its own that calls interrupt() first, with a name that approve does not match."
            )
