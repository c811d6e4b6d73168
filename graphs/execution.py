"""One process's work on one run."""

import asyncio
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from jitney.agents.agent import Agent
from jitney.agents.context.mounts import run_tree
from jitney.agents.equipment import Equipment
from jitney.agents.tools.tool import ToolContext
from jitney.graphs.child_runs import ChildHost
from jitney.graphs.faults import Halt, Interrupted
from jitney.graphs.model_calls.batches.gathering import Gathering
from jitney.graphs.waiting import Waiter
from jitney.memory_store.codec import digest
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store

LIVE_PER_SLOT = 4
"""Agents at work for each of `max_parallel`. More would wait so long that their cache expired."""
PROGRAMS = 8
"""Programs that run at once, each of which may take all the memory that it is allowed."""
current_meter: ContextVar[Any] = ContextVar("meter", default=None)
"""Inside a graph of the user's, the Meter that bills its model calls."""


@dataclass
class Execution:
    """One process's work on one run: the store, the equipment and the reason to stop."""

    store: Store
    record: Record
    run: RunState
    """As it stood when this process took it."""
    equipment: Equipment
    deps: Any = None
    is_spread: bool = False
    """Other workers run the sub-agents, so whoever needs one only waits for it."""
    roots: dict[str, Agent] = field(default_factory=dict)
    """The definitions of the agents that have no parent, by id."""
    children: ChildHost | None = None
    """None in a dry run."""

    def __post_init__(self) -> None:
        self.waiter = Waiter()
        self.halted: Halt | None = None
        self.draining = asyncio.Event()
        """Set when nothing more may begin. What is in flight ends, and is recorded."""
        self.call_slots = asyncio.Semaphore(self.run.max_parallel)
        self.call_ended = asyncio.Event()
        self.gathering = Gathering()
        self.program_slots = asyncio.Semaphore(PROGRAMS)
        live = LIVE_PER_SLOT * self.run.max_parallel
        # One for each depth, so that parents who wait never keep their children out.
        self.live: dict[int, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(live))

    def halt(self, halt: Halt) -> None:
        self.halted = self.halted or halt
        self.draining.set()

    def raise_if_draining(self) -> None:
        if self.draining.is_set():
            raise Interrupted

    def tool_context(self, agent: str, origin: str) -> ToolContext:
        key = digest([self.run.id, self.run.created, origin])
        tree = partial(run_tree, self.equipment.files, self.record)
        return ToolContext(self.run.id, agent, key, self.deps, self.run.tenant, tree)


def leave_graph() -> None:
    """Else a graph that this task starts would be a subgraph of the one that it runs in."""
    from langchain_core.runnables.config import var_child_runnable_config

    var_child_runnable_config.set(None)
    current_meter.set(None)
