"""An agent while this process works on it. All that matters is in its journal."""

import asyncio
import time
from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from jitney.agents import sizes
from jitney.agents.agent import Agent
from jitney.agents.context import events, mounts
from jitney.agents.context.journal import Journal
from jitney.agents.evidence.citations import Checker
from jitney.agents.evidence.shown import SeenFiles
from jitney.agents.files.editing import Editor
from jitney.agents.files.mount import Mount
from jitney.agents.hooks import Hooks
from jitney.agents.models.protocol import Reply
from jitney.agents.prompts import prompt
from jitney.agents.tools.control import allow_names_alone
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.graphs.agent.clock import Clock
from jitney.graphs.execution import Execution
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.gateway import Gateway
from jitney.graphs.model_calls.prompt_cache import KeepAlive, SharedPrefixes
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.record import Record

INDEX_TOKENS = 400


class StoredAgent(NamedTuple):
    """What the store has of an agent when work on it starts."""

    state: AgentState
    journal: Journal
    last_reply: float | None = None
    asked: Set[str] = frozenset()
    """The approvals that it has asked for. They stay a person's to decide, whatever it is now."""
    children: Sequence[str] = ()
    """Those of its sub-agents that have yet to end."""

    @classmethod
    def load(cls, record: Record, id: str) -> "StoredAgent":
        state = record.agents.get(id)
        journal = Journal(record, id)
        if state.status == "pending" and state.attempts == 1:
            return cls(state, journal)
        journal.load()
        last = record.journals.last(id, events.Replied.kind)
        children = [child.id for child in record.agents.unfinished(id)]
        return cls(state, journal, last and last.time, record.approvals.asked_by(id), children)


class ActiveAgent:
    def __init__(
        self,
        execution: Execution,
        gateway: Gateway,
        prefixes: SharedPrefixes,
        stored: StoredAgent,
        definition: Agent,
        mcp_tools: list[Tool],
        previous_run: PreviousRun | None,
    ) -> None:
        self.execution = execution
        self.record = execution.record
        equipment = execution.equipment
        self._gateway = gateway
        self.prefixes = prefixes
        self.previous_run = previous_run
        self.state = stored.state
        self.journal = stored.journal
        self.asked = stored.asked
        self.id = self.state.id
        self.view = self.journal.view
        self.definition = definition
        self.is_lead = self.id == LEAD
        self.left_unfinished = stored.children
        self.endpoint = equipment.endpoints.of(definition.model)
        self.tree = equipment.files.tree(definition.skills, self._mounts(), definition.allow)
        seen = SeenFiles(self.record.journals, self.id)
        self.editor = Editor(self.tree, seen, self.record.changes)
        self.toolbox = equipment.toolboxes.of(
            definition, self.tree, mcp_tools, is_lead=self.is_lead, editor=self.editor
        )
        if execution.run.spec.reuse and self.is_lead and self.toolbox.delegate:
            allow_names_alone(self.toolbox.delegate)
        self.folders_read: set[str] = set()
        """Those whose rules have been looked for, since this start."""
        self.hooks = equipment.hooks(definition)
        self.clock = Clock(definition.limits.timeout)
        self.keep_alive = KeepAlive(stored.last_reply or time.time())

    async def admit_task(self) -> None:
        """Pass a new agent's brief and inputs through the hooks, and keep only what they give."""
        record = self.record
        task = self.state.task
        if not self.hooks.has("on_input") or task.get("hooked"):
            return
        texts = {
            name: await self.on_input(task[name]) for name in ("brief", "inputs") if name in task
        }
        given = await record.off_loop(lambda: dict(record.notes(self.id).scan()))
        notes = {path: await self.on_input(text) for path, text in given.items()}
        task = task | texts | {"hooked": True}
        runtime_hooks = Hooks(self.execution.equipment.runtime_hooks).names
        await record.off_loop(record.replace_task, self.id, task, notes, runtime_hooks)
        self.state = replace(self.state, task=task)

    async def on_input(self, text: str) -> str:
        return await self.hooks.on_input(text, self.hook_context())

    def hook_context(self) -> ToolContext:
        return self.execution.tool_context(self.id, f"{self.id}:hook:{self.journal.cursor}")

    async def start(self, offer: str = "") -> None:
        """Bring the journal up to date with the code and the store. `offer` is of reuse."""
        view = self.view
        equipment = self.execution.equipment
        setup = equipment.setup(self.definition, self.toolbox, has_finding=not self.is_lead)
        if view.budget.window and view.setup.model == setup.model:
            self.endpoint.narrow(view.budget.window, view.budget.window)
        is_new = self.state.status == "pending"
        # Rules edited in the middle of a run would void its cache, so they stay as they were.
        is_changed = replace(setup, rules=view.setup.rules) != view.setup
        if is_new or is_changed:
            setup = replace(setup, rules=await self.on_input(setup.rules))
        if is_new:
            start = partial(self.record.agents.start, self.id)
            await self.journal.append(
                setup, await self.task(offer), *self.new_budget(), write=start
            )
        else:
            await self.journal.append(*[setup] * is_changed, *self.new_budget())
        await self.take_messages()

    async def call_model(self, call: ModelCall) -> Reply:
        return await self._gateway.call(self.execution, call)

    def new_budget(self, *, overflowed: bool = False) -> list[events.Budgeted]:
        """The event that brings its budget in line with its model's window, if one is needed."""
        tokens = self.execution.equipment.budget(self.definition)
        event = events.Budgeted(tokens, self.endpoint.window if overflowed else None)
        return [event] if tokens != self.view.budget.tokens else []

    async def take_messages(self) -> bool:
        """Show the lead what the user has sent since it last looked."""
        record = self.record
        view = self.view
        if not self.is_lead:
            return False
        sent = await record.off_loop(record.messages.after, view.last_message)
        if texts := {number: await self.on_input(text) for number, text in sent}:
            new = [events.Messaged(text, number, view.turn) for number, text in texts.items()]
            await self.journal.append(*new, write=partial(record.deliver_messages, texts))
        return bool(texts)

    def origin(self, call: str) -> str:
        """Tells a call of its last turn from every other call of the run."""
        return f"{self.id}:{self.view.turns[-1].seq}:{call}"

    async def tell(self, text: str, why: str) -> None:
        await self.journal.append(events.Noticed(text, why))

    def checker(self) -> Checker:
        """For its citations, as things stand now."""
        return Checker(self.record.journals, self.id, self.tree)

    async def task(self, offer: str = "") -> events.Tasked:
        is_root = not self.state.parent
        map, memories = await asyncio.to_thread(self._overview) if is_root else ("", "")
        references = prompt(
            "references",
            map=await self.on_input(map),
            memories=await self.on_input(memories),
            inputs=self.state.task.get("inputs", ""),
            earlier=offer,
            finding="" if self.is_lead else f"/findings/{self.state.finding}",
        )
        return events.Tasked(self.state.task["brief"], references, self.view.turn)

    def _overview(self) -> tuple[str, str]:
        """The map of the workspace, and the index of the memories."""
        memories = self.tree.mounts.get("/memories")
        entries = sorted(memories.walk() if memories else [], key=lambda e: -e.mtime_ns)
        lines = [f"/memories/{entry.path} {sizes.human_size(entry.size)}" for entry in entries]
        return self.execution.equipment.files.map, sizes.listed(lines, INDEX_TOKENS, "ls /memories")

    def _mounts(self) -> dict[str, Mount]:
        record = self.record
        memory = self.execution.equipment.access.memory
        own_finding = None if self.is_lead else self.state.finding
        found = {
            "/findings": Mount(mounts.Findings(record.findings, own_finding)),
            "/notes": Mount(mounts.Notes(record.notes(self.id), self.view)),
            "/history": Mount(mounts.History(record.journals, self.id)),
        }
        if memory is not None:
            memories = record.memories(memory, self.execution.run.tenant)
            found["/memories"] = Mount(mounts.Files(memories), is_shared=True)
        return found
