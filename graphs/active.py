"""An agent while this process works on it. All that matters is in its journal."""

import time
from dataclasses import replace

from jitney.agents import sizes
from jitney.agents.agent import Agent
from jitney.agents.context import events, mounts
from jitney.agents.context.journal import Journal
from jitney.agents.files.mount import Mount
from jitney.agents.prompts import prompt
from jitney.agents.tools.control import DELEGATE, allow_names_alone
from jitney.agents.tools.tool import Tool
from jitney.graphs.clock import Clock
from jitney.graphs.execution import Execution
from jitney.graphs.model_calls.gateway import Calls
from jitney.graphs.model_calls.prompt_cache import SharedPrefixes, Warmth
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.memory_store.run.agents import LEAD, AgentState

INDEX_TOKENS = 400


class ActiveAgent:
    def __init__(
        self,
        execution: Execution,
        calls: Calls,
        prefixes: SharedPrefixes,
        member: AgentState,
        definition: Agent,
        mcp_tools: list[Tool],
        earlier: PreviousRun | None = None,
    ) -> None:
        self.execution, self.calls, self.record = execution, calls, execution.record
        self.id, self.member, self.definition = member.id, member, definition
        self.is_lead = member.id == LEAD
        self.journal = Journal(self.record.journals, self.id)
        self.view, self._first_turn = self.journal.view, self.journal.view.turn
        self.endpoint = execution.equipment.endpoint(definition.model)
        self.tree = execution.equipment.tree(definition, self._mounts())
        self.toolbox = execution.equipment.toolbox(definition, self.tree, mcp_tools)
        self.earlier = earlier
        if execution.run.spec.get("reuse") and self.is_lead and DELEGATE in self.toolbox.tools:
            allow_names_alone(self.toolbox.tools[DELEGATE])
        self.clock = Clock(definition.limits.timeout)
        self.children: list[str] = []
        """Those of its sub-agents that have yet to end."""
        last = self.record.journals.last(self.id, events.Replied.kind)
        self.prefixes, self.warmth = prefixes, Warmth(last.time if last else time.time())

    @property
    def is_resuming(self) -> bool:
        """Its last reply was made before this start."""
        return self.view.turn == self._first_turn

    def start(self, offer: str = "") -> None:
        """Bring the journal up to date with the code and the store. `offer` is of reuse."""
        view, equipment = self.view, self.execution.equipment
        setup = equipment.setup(self.definition, self.toolbox, has_finding=not self.is_lead)
        is_new = self.member.status == "pending"
        if view.budget.window and view.setup.model == setup.model:
            self.endpoint.narrow(view.budget.window, view.budget.window)
        with self.record.scope.write():
            # Rules edited in the middle of a run would void its cache, so they stay as they were.
            if is_new or replace(setup, rules=view.setup.rules) != view.setup:
                self.journal.append(setup)
            if is_new:
                self.journal.append(self.task(offer))
                self.record.agents.start(self.id)
            self.fit_budget()
            self.take_messages()

    async def count_children(self) -> None:
        """See which sub-agents it still waits for, and keep its cache warm while there are any."""
        self.children = self.record.agents.unfinished(self.id)
        if self.children:
            self.warmth.hold(self.calls, self.endpoint, self.id, self.view)
        else:
            await self.warmth.let_go()

    def fit_budget(self, *, overflowed: bool = False) -> None:
        wanted = self.definition.compression.context_budget
        tokens = self.endpoint.room(wanted)
        if tokens != self.view.budget.tokens:
            self.journal.append(
                events.Budgeted(tokens, self.endpoint.window if overflowed else None)
            )

    def take_messages(self) -> bool:
        """Show the lead what the user has sent since it last looked."""
        messages = self.record.inbox.messages(self.view.last_message) if self.is_lead else []
        for number, text in messages:
            with self.record.scope.write():
                self.journal.append(events.Messaged(text, number, self.view.turn))
                self.record.agents.reopen(self.id)
        return bool(messages)

    def tell(self, text: str, why: str) -> None:
        self.journal.append(events.Noticed(text, why))

    def _mounts(self) -> dict[str, Mount]:
        record, memory = self.record, self.execution.equipment.access.memory
        found: dict[str, Mount] = {
            "/findings": mounts.Findings(
                record.findings, None if self.is_lead else self.member.finding
            ),
            "/notes": mounts.Notes(record.notes(self.id), self.view),
            "/history": mounts.History(record.journals, self.id),
        }
        if memory is not None:
            found["/memories"] = mounts.Memories(record.memories(memory), record.journals, self.id)
        return found

    def task(self, offer: str = "") -> events.Tasked:
        is_root, memories = not self.member.parent, self.tree.mounts.get("/memories")
        entries = (
            sorted(memories.entries(), key=lambda e: -e.modified) if memories and is_root else []
        )
        remembered = [f"/memories/{e.path} {sizes.human_size(e.size)}" for e in entries]
        references = prompt(
            "references",
            map=self.execution.equipment.map if is_root else "",
            memories=sizes.listed(remembered, INDEX_TOKENS, "ls /memories"),
            inputs=self.member.task.get("inputs", ""),
            earlier=offer,
            finding="" if self.is_lead else f"/findings/{self.member.finding}",
        )
        return events.Tasked(self.member.task["brief"], references, self.view.turn)
