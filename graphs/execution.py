"""One process's work on one run."""

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from jitney.agents.agent import Agent, sub_agent_of
from jitney.agents.equipment import Equipment
from jitney.agents.tools.tool import ToolContext
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.record import Record, RunState
from jitney.memory_store.store import Store

DECISION_SECONDS = 0.2
LIVE_PER_SLOT = 4
"""Enough sub-agents to keep each slot busy, and few enough that none's cache expires waiting."""


class Halt(Exception):
    """The run must stop for a cause that is no agent's. All its work is kept."""

    def __init__(self, reason: str, status: str = "stopped") -> None:
        super().__init__(reason)
        self.reason, self.status = reason, status


def leave_graph() -> None:
    """Else a graph that this task starts would be a subgraph, matched by position on resume."""
    from langchain_core.runnables.config import var_child_runnable_config

    var_child_runnable_config.set(None)


@dataclass
class Batch:
    """Agents that are waited for together."""

    agents: list[str] = field(default_factory=list)
    at_once: int = 0


@dataclass
class Execution:
    store: Store
    record: Record
    run: RunState
    """As it stood when this process took it."""
    equipment: Equipment
    deps: Any = None
    is_spread: bool = False
    """Other workers run the sub-agents, so whoever needs one only names it in `needed`."""

    roots: dict[str, Agent] = field(default_factory=dict)
    """The definitions of the agents that have no parent, by id."""
    parked: set[str] = field(default_factory=set)
    """Agents that can go no further until a person or another worker acts."""
    needed: dict[str, Batch] = field(default_factory=dict)
    halted: Halt | None = None
    halting: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self._decisions, self._counted = 0, -DECISION_SECONDS
        live = LIVE_PER_SLOT * self.run.max_parallel
        # One for each depth, so that parents who wait never keep their children out.
        self.live: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(live))

    def halt(self, halt: Halt) -> None:
        """Let calls in flight end and be recorded, and start no more."""
        self.halted = self.halted or halt
        self.halting.set()

    def lift(self, halt: Halt) -> None:
        if self.halted is halt:
            self.halted = None
            self.halting.clear()

    def raise_if_halted(self) -> None:
        if self.halted:
            raise Halt(self.halted.reason, self.halted.status)

    def decisions(self) -> int:
        """How many approvals have been decided. However many wait, the store is seldom asked."""
        if time.monotonic() >= self._counted + DECISION_SECONDS:
            self._decisions, self._counted = self.record.inbox.count_decisions(), time.monotonic()
        return self._decisions

    def unpark(self, id: str) -> None:
        self.parked -= {other for other in self.parked if f"{other}/".startswith(f"{id}/")}

    def definition(self, member: AgentState) -> Agent:
        if not member.parent:
            return self.roots[member.id]
        parent = self.definition(self.record.agents.get(member.parent))
        return sub_agent_of(parent, member.task.get("agent"))

    def tool_context(self, agent: str, origin: str) -> ToolContext:
        key = digest([self.run.id, self.run.created, origin])
        return ToolContext(self.run.id, agent, key, self.deps)
