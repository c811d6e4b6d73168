"""Giving an agent its tools, at its start and again if its files change."""

from collections.abc import Set

from jitney.agents.tools.tool import Tool
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.nodes.wake import was_woken, with_steer_tool
from jitney.graphs.agent.tools import AgentTools


class Outfitter:
    """The holder of one agent's tools."""

    def __init__(self, agent: ActiveAgent, mcp_tools: list[Tool], asked: Set[str]) -> None:
        self._agent = agent
        self._mcp_tools = mcp_tools
        self._asked = asked
        self._files = agent.execution.equipment.files
        self._uploads = self._files.uploads
        self.tools = self._make()

    def refit(self) -> None:
        """Make the tools anew, if a message has brought the run its first uploads."""
        if self._files.uploads is not self._uploads:
            self._uploads = self._files.uploads
            self.tools = self._make()

    def _make(self) -> AgentTools:
        tools = AgentTools(self._agent, self._mcp_tools, self._asked)
        if was_woken(self._agent.view):
            tools.toolbox = with_steer_tool(tools.toolbox)
        self._agent.tree = tools.tree
        return tools
