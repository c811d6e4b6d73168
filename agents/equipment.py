"""What the agents of one run share in one process: the workspace, models, rules and tools."""

import asyncio
import fnmatch
import json
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from jitney.agents.access import Access
from jitney.agents.agent import BUILTIN_TOOLS, Agent, family
from jitney.agents.context import events, policy
from jitney.agents.context.view import View
from jitney.agents.files.listing import workspace_map
from jitney.agents.files.mount import Mount
from jitney.agents.files.rules import preload
from jitney.agents.files.skills import Skills, find_skills
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.agents.models.endpoint import Endpoint, connect
from jitney.agents.models.model import DEFAULT_MODEL, Model, ModelLike, as_model
from jitney.agents.prompts import prompt
from jitney.agents.search.searcher import Searcher
from jitney.agents.tools.control import DELEGATE, delegate_tool, fold_tool
from jitney.agents.tools.files import file_tools
from jitney.agents.tools.function import as_tool
from jitney.agents.tools.mcp import McpTools, load_servers
from jitney.agents.tools.search import search_tool
from jitney.agents.tools.shell import shell_tool
from jitney.agents.tools.tool import Tool
from jitney.agents.tools.toolbox import Toolbox
from jitney.errors import UsageError
from jitney.extras import require
from jitney.log import log

T = TypeVar("T")


class Equipment:
    def __init__(
        self,
        access: Access,
        searcher: Searcher,
        *,
        default_model: ModelLike | None,
        store: Path,
        scratch: Path,
    ) -> None:
        self.access, self.searcher = access, searcher
        self._default_model, self._scratch = default_model or DEFAULT_MODEL, scratch
        self._made: dict[object, tuple[object, Any]] = {}
        self._endpoints: list[tuple[Model, Endpoint]] = []
        self._mcp: list[McpTools] = []
        self.workspace = None
        if access.dir is not None:
            if not Path(access.dir).is_dir():
                raise UsageError(f"The workspace {access.dir} is not a folder on this machine.")
            if Path(access.dir) == store:
                raise UsageError(f"The store cannot be the workspace itself. Use {store}/.jitney.")
            self.workspace = Workspace(
                Path(access.dir),
                writable="write" in access.allow,
                secrets="secrets" in access.allow,
                hidden=[store],
            )

    def check(self, agent: Agent, task: str, *, has_token_cap: bool) -> None:
        """Raise UsageError for whatever would keep the agent or its sub-agents from starting."""
        self._check_approvals(agent)
        for member in family(agent):
            for model in (member.model, member.compression.summary_model or member.model):
                endpoint = self.endpoint(model)
                if not (endpoint.listing or has_token_cap):
                    raise UsageError(
                        f"No price is known for {endpoint.name}, so its cost cannot be capped. "
                        "Give a token cap (max_tokens, --max-tokens) or a price "
                        "(Model(price=...), --price)."
                    )
            if member.mcp:
                load_servers(member.mcp)
                require("mcp", "mcp")
            toolbox = self.toolbox(member, self.tree(member, {}), [])
            budget = self.endpoint(member.model).room(member.compression.context_budget)
            view = View(self.setup(member, toolbox, has_finding=True), events.Budgeted(budget))
            view.apply(1, events.Tasked(task if member is agent else ""))
            policy.check_pinned(view)

    def endpoint(self, model: ModelLike | None) -> Endpoint:
        wanted = as_model(model or self._default_model)
        for known, endpoint in self._endpoints:
            if known == wanted:
                return endpoint
        self._endpoints.append((wanted, connect(wanted)))
        return self._endpoints[-1][1]

    @cached_property
    def map(self) -> str:
        return workspace_map(self.workspace) if self.workspace else ""

    def tree(self, agent: Agent, mounts: Mapping[str, Mount]) -> Tree:
        return Tree(self.workspace, mounts, self.access.allow_hosts, self._skills(agent).folders)

    async def mcp_tools(self, agent: Agent) -> list[Tool]:
        if not agent.mcp:
            return []
        key = ("mcp", repr(agent.mcp))
        opening = self._once(key, lambda: asyncio.ensure_future(self._open_mcp(agent)))
        return await asyncio.shield(opening)

    def toolbox(self, agent: Agent, tree: Tree, mcp_tools: list[Tool]) -> Toolbox:
        offered = [*file_tools(tree), search_tool(tree, self.searcher), fold_tool()]
        if agent.limits.depth:
            offered.append(delegate_tool([named.name for named in agent.sub_agents]))
        builtin = [tool for tool in offered if tool.name in agent.builtin_tools]
        if "shell" in self.access.allow:
            builtin.append(self._once("shell", lambda: shell_tool(self.workspace, self._scratch)))
        added = [self._tool(source) for source in agent.tools]
        return Toolbox(builtin, added + mcp_tools, agent.approve)

    def setup(self, agent: Agent, toolbox: Toolbox, *, has_finding: bool) -> events.Configured:
        """Nothing in it tells one sub-agent from another, so they share a cached prefix."""
        output = agent.output
        text = prompt(
            "system",
            workspace=self.workspace is not None,
            memory=self.access.memory is not None,
            delegates=DELEGATE in toolbox.tools,
            sub_agents=agent.sub_agents,
            has_finding=has_finding,
            schema=output and self._once(output, lambda: json.dumps(output.model_json_schema())),
            tool_index=toolbox.index,
            instructions=agent.instructions,
        )
        model = self.endpoint(agent.model).name
        return events.Configured(model, text, self._rules(agent), toolbox.specs)

    async def aclose(self) -> None:
        for servers in self._mcp:
            await servers.aclose()
        for _, endpoint in self._endpoints:
            await endpoint.provider.aclose()

    def _check_approvals(self, agent: Agent) -> None:
        """A name that is mistyped would let the tool run with nobody asked."""
        members = list(family(agent))
        names = [*BUILTIN_TOOLS, "shell", *(self._tool(t).name for m in members for t in m.tools)]
        has_mcp = any(member.mcp for member in members)
        for glob in {glob for member in members for glob in member.approve}:
            may_be_mcp = has_mcp and ("__" in glob or "*" in glob)
            if not (may_be_mcp or fnmatch.filter(names, glob)):
                raise UsageError(
                    f"No tool matches {glob!r}, which is to need approval. There are: "
                    f"{', '.join(dict.fromkeys(names))}; and an MCP tool is SERVER__TOOL."
                )

    def _once(self, key: object, make: Callable[[], T], keep: object = None) -> T:
        """`keep` stays alive with the result, for a key that is an object's id."""
        if key not in self._made:
            self._made[key] = (keep, make())
        return self._made[key][1]  # type: ignore[no-any-return]

    def _tool(self, source: object) -> Tool:
        return self._once(id(source), lambda: as_tool(source), keep=source)

    def _skills(self, agent: Agent) -> Skills:
        folders = [*map(str, agent.skills)]
        return self._once(("skills", *folders), lambda: find_skills(self.workspace, folders))

    def _rules(self, agent: Agent) -> str:
        files = [*map(str, agent.preload)]
        max_bytes = self.endpoint(agent.model).room(agent.compression.context_budget) // 2

        def load() -> str:
            loaded = preload(self.workspace, files, max_bytes)
            for warning in loaded.warnings:
                log.warning("preload", problem=warning)
            return loaded.text

        rules = self._once(("rules", max_bytes, *files), load)
        return prompt("rules", rules=rules, skills=self._skills(agent).index)

    async def _open_mcp(self, agent: Agent) -> list[Tool]:
        servers = McpTools(load_servers(agent.mcp or {}))
        self._mcp.append(servers)
        tools = await servers.open()
        for problem in servers.problems:
            log.warning("mcp", problem=problem)
        return tools
