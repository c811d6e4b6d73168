"""Where the agents of one run get their tools: built in, the user's own, and from MCP servers."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from jitney.agents.agent import Agent
from jitney.agents.files.editing import Editor
from jitney.agents.files.run_files import RunFiles
from jitney.agents.files.tree import Tree
from jitney.agents.search.searcher import Searcher
from jitney.agents.tools.apply import asks_before_edits
from jitney.agents.tools.control import (
    DELEGATE,
    PYTHON,
    ask_tool,
    delegate_tool,
    fold_tool,
    python_tool,
)
from jitney.agents.tools.files import file_tools
from jitney.agents.tools.function import as_tool, type_hints
from jitney.agents.tools.mcp import McpTools, load_servers
from jitney.agents.tools.search import search_tool
from jitney.agents.tools.shell.tool import Shells
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import Toolbox
from jitney.log import log

_WITHHELD = {DELEGATE: "You cannot delegate at this depth. Do the work yourself."}
_READING = frozenset({"read", "grep", "search"})
_FILE_TOOLS = _READING | {"ls", "outline", "write", "edit"}


def can_read(agent: Agent) -> bool:
    """Whether it can get the text at a path. A tool of the user's can, through its ToolContext."""
    return not _READING.isdisjoint(agent.builtin_tools) or any(map(_takes_context, agent.tools))


def _takes_context(source: object) -> bool:
    is_function = callable(source) and not hasattr(source, "ainvoke")
    return is_function and ToolContext in type_hints(cast(Any, source)).values()


class Toolboxes:
    """The maker of the toolboxes of one run's agents.

    `folder` is this machine's for the run. The shell keeps its files there.
    """

    def __init__(self, files: RunFiles, searcher: Searcher, folder: Path, store: Path) -> None:
        self._files = files
        self._searcher = searcher
        self.shells = Shells(folder, store)
        self._tools: dict[int, tuple[object, Tool]] = {}
        self._mcp_tools: dict[str, asyncio.Future[list[Tool]]] = {}
        self._servers: list[McpTools] = []

    def of(
        self,
        agent: Agent,
        tree: Tree,
        mcp_tools: list[Tool],
        *,
        is_lead: bool = False,
        editor: Editor | None = None,
        more: Sequence[Tool] = (),
    ) -> Toolbox:
        """`more` has the built-in tools that need the agent's own rows of the store."""
        allowed = self._files.allowed(agent.allow)
        offered = [] if _FILE_TOOLS.isdisjoint(agent.builtin_tools) else file_tools(tree, editor)
        offered += [search_tool(tree, self._searcher), fold_tool()]
        if agent.limits.depth:
            offered.append(delegate_tool([named.name for named in agent.sub_agents]))
        builtin = [tool for tool in offered if tool.name in agent.builtin_tools]
        if "shell" in allowed:
            builtin.append(self.shells.tool(tree, asks=asks_before_edits([agent])))
        builtin += [ask_tool()] if is_lead and "ask" in allowed else []
        builtin += more
        added = [*map(self.tool, agent.tools), *mcp_tools]
        if PYTHON in agent.builtin_tools and all(tool.name != PYTHON for tool in added):
            builtin.append(python_tool([tool.name for tool in builtin]))
        workspace = tree.workspace
        writes_draft = bool(workspace and workspace.draft and workspace.writable)
        return Toolbox(builtin, added, agent.approve, _WITHHELD, writes_draft=writes_draft)

    def has_use_for_paths(self, agent: Agent) -> bool:
        """Whether it can reach any file, or name one to a sub-agent that may."""
        if not _FILE_TOOLS.isdisjoint(agent.builtin_tools) or can_read(agent):
            return True
        names_paths = DELEGATE in agent.builtin_tools and bool(agent.sub_agents)
        return names_paths or "shell" in self._files.allowed(agent.allow)

    def tool(self, source: object) -> Tool:
        """A source need not be hashable. It is kept beside its tool, so its id is not reused."""
        if id(source) not in self._tools:
            self._tools[id(source)] = (source, as_tool(source))
        return self._tools[id(source)][1]

    async def mcp_tools(self, agent: Agent) -> list[Tool]:
        """Agents with the same configuration share its servers."""
        if not agent.mcp:
            return []
        if (key := repr(agent.mcp)) not in self._mcp_tools:
            self._mcp_tools[key] = asyncio.ensure_future(self._open_mcp(agent))
        return await asyncio.shield(self._mcp_tools[key])

    async def aclose(self) -> None:
        await self.shells.aclose()
        for servers in self._servers:
            await servers.aclose()

    async def _open_mcp(self, agent: Agent) -> list[Tool]:
        servers = McpTools(load_servers(agent.mcp or {}))
        self._servers.append(servers)
        try:
            tools = await servers.open()
        except Exception:
            del self._mcp_tools[repr(agent.mcp)]  # so that a resume tries again
            raise
        for problem in servers.problems:
            log.warning("mcp", problem=problem)
        return tools
