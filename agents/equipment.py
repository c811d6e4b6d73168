"""What the agents of one run share in one process, and the setup that each is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jitney.agents.agent import Agent, DefaultSubAgent, GraphAgent
from jitney.agents.context import events
from jitney.agents.files.rules import Preloaded
from jitney.agents.files.run_files import RunFiles
from jitney.agents.hooks import Hook, Hooks
from jitney.agents.models.endpoints import Endpoints
from jitney.agents.output import output_type
from jitney.agents.prompts import prompt
from jitney.agents.toolboxes import Toolboxes, can_read
from jitney.agents.tools.toolbox import Toolbox
from jitney.memory_store.run.spec import Access


@dataclass(frozen=True)
class Equipment:
    """The files, models, tools and hooks that the agents of one run share in one process."""

    access: Access
    files: RunFiles
    endpoints: Endpoints
    toolboxes: Toolboxes
    runtime_hooks: Sequence[Hook] = ()
    _last_setup: dict[object, tuple[Agent, events.Configured]] = field(
        default_factory=dict, init=False
    )
    """Sub-agents of one kind start in a row. The agent is kept, so that its id is not reused."""

    def hooks(self, agent: Agent) -> Hooks:
        return Hooks([*self.runtime_hooks, *agent.hooks])

    def budget(self, agent: Agent) -> int:
        """The agent's context budget, as far as its model's window allows."""
        return self.endpoints.of(agent.model).room(agent.compression.context_budget)

    def setup(self, agent: Agent, toolbox: Toolbox, *, has_finding: bool) -> events.Configured:
        """Nothing in it tells one sub-agent from another, so they share a cached prefix."""
        key = (id(agent), has_finding, self.budget(agent), *toolbox.tools)
        if key not in self._last_setup:
            self._last_setup.clear()
            self._last_setup[key] = (agent, self._setup(agent, toolbox, has_finding=has_finding))
        return self._last_setup[key][1]

    def _setup(self, agent: Agent, toolbox: Toolbox, *, has_finding: bool) -> events.Configured:
        if isinstance(agent, GraphAgent):
            return events.Configured(events.GRAPH, "", "", [], [], hooks=self.hooks(agent).names)
        system = prompt(
            "system",
            has_tools=bool(toolbox.tools),
            workspace=self.files.workspace is not None and self.toolboxes.has_use_for_paths(agent),
            memory=self.access.memory is not None and "read" in toolbox.builtin,
            delegates=toolbox.delegate is not None,
            computes="python" in toolbox.builtin,
            tools=toolbox.builtin,
            sub_agents=agent.sub_agents,
            has_finding=has_finding,
            check=agent.check,
            schema=agent.output and output_type(agent.output).schema,
            tool_index=toolbox.index,
            instructions=agent.instructions,
            inherited=self._inherited(agent, toolbox),
        )
        preloaded = Preloaded("", [], {})
        if toolbox.tools or agent.preload:  # else it can do nothing in the workspace
            preloaded = self.files.rules(agent.preload, self.budget(agent) // 2, agent.allow)
        rules = prompt(
            "rules",
            rules=preloaded.text,
            skills=self.files.skills(agent.skills).index if can_read(agent) else "",
            servers=toolbox.instructions,
        )
        model = self.endpoints.of(agent.model)
        hooks = self.hooks(agent).names
        return events.Configured(
            model.name,
            system,
            rules,
            toolbox.specs,
            toolbox.builtin,
            hooks=hooks,
            settings=model.settings,
            preloaded=preloaded.versions,
            allow=None if agent.allow is None else list(agent.allow),
        )

    def _inherited(self, agent: Agent, toolbox: Toolbox) -> str:
        """The parent's instructions, for a sub-agent that can change something with its tools."""
        if not isinstance(agent, DefaultSubAgent):
            return ""
        builtin = set(toolbox.builtin)
        added = (tool for name, tool in toolbox.tools.items() if name not in builtin)
        may_write = "write" in self.files.allowed(agent.allow) or self.access.memory is not None
        writes = (may_write or toolbox.writes_draft) and not builtin.isdisjoint(("write", "edit"))
        has_effects = writes or "shell" in builtin or not all(tool.read_only for tool in added)
        return agent.inherited if has_effects else ""

    async def aclose(self) -> None:
        await self.toolboxes.aclose()
        await self.endpoints.aclose()
