"""Who an agent is, while this process works on it. All that matters is in its journal."""

from dataclasses import replace
from functools import cache, partial

from jitney.agents.agent import Agent
from jitney.agents.context import events
from jitney.agents.context.journal import Journal
from jitney.agents.files.tree import Tree
from jitney.agents.sub_agents import sub_agent_for
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.graphs.agent.drafting import Drafting
from jitney.graphs.execution import Execution
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.steering import Sent, cancel_id, message_id


class ActiveAgent:
    """An agent's definition, row, journal and hooks. Its model and its tools are held apart."""

    def __init__(
        self,
        execution: Execution,
        definition: Agent,
        state: AgentState,
        journal: Journal,
        drafting: Drafting,
    ) -> None:
        self.execution = execution
        self.record = execution.record
        self.definition = definition
        self.sub_agent = cache(partial(sub_agent_for, definition))
        """The definition of its sub-agents of a kind, which is made once for all of them."""
        self.hooks = execution.equipment.hooks(definition)
        self.drafting = drafting
        self.state = state
        self.id = state.id
        self.is_lead = state.id == LEAD
        self.journal = journal
        self.view = journal.view
        self.tree: Tree | None = None
        """Its files, for its tools and hooks to read. They are made after the agent is."""
        self.steering_seen = 0
        """The run's count of messages and cancels, when the agent last looked for its own."""
        self.unread: list[Sent] = []
        self.is_cancelled = False
        self.cancel_id = cancel_id(state.id)

    @property
    def next_message_id(self) -> str:
        return message_id(self.id, self.view.last_message)

    @property
    def turns_left(self) -> int | None:
        limit = self.definition.limits.turns
        return limit and limit - (self.view.turn - self.view.since)

    def origin(self, call: str) -> str:
        """Tells a call of its last turn from every other call of the run."""
        return f"{self.id}:{self.view.turns[-1].seq}:{call}"

    def tool_context(self, origin: str) -> ToolContext:
        context = self.execution.tool_context(self.id, origin)
        tree = self.tree
        return replace(context, _tree=lambda: tree) if tree else context

    def call_context(self, call: str) -> ToolContext:
        """For a call of its last turn, which keeps any key that it had before a fork."""
        context = self.tool_context(self.origin(call))
        key = self.view.keys.get(call)
        return replace(context, idempotency_key=key) if key else context

    async def note_key(self, call: str, tool: Tool) -> None:
        """A fork makes an idempotent call again if it has no result, and must use the same key."""
        may_repeat_effect = tool.idempotent and tool.sees_key and not tool.read_only
        if may_repeat_effect and call not in self.view.keys:
            await self.journal.append(events.Keyed(call, self.call_context(call).idempotency_key))

    def hook_context(self) -> ToolContext:
        return self.tool_context(f"{self.id}:hook:{self.journal.cursor}")

    async def on_input(self, text: str) -> str:
        if not self.hooks.has("on_input"):  # a context costs a digest
            return text
        return await self.hooks.on_input(text, self.hook_context())

    async def tell(self, text: str, why: str) -> None:
        await self.journal.append(events.Noticed(text, why))
