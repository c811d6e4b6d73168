"""Long multi-agent tasks on LangGraph: isolated, bounded, lossless, paid once, capped.

These names are the whole public API. All else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jitney.agents.agent import Agent
    from jitney.agents.evidence.citations import Citation
    from jitney.agents.hooks import Hook
    from jitney.agents.models.model import Model
    from jitney.agents.models.prices import Price
    from jitney.agents.models.scripted import ScriptedModel
    from jitney.agents.settings import Compression, Limits
    from jitney.agents.tools.function import tool
    from jitney.agents.tools.tool import ToolContext
    from jitney.errors import Conflict, JitneyError, Rejected, StoreError, ToolError, UsageError
    from jitney.graphs.agent.finding import Finding
    from jitney.graphs.workflows.calls.unfinished import AgentFailed
    from jitney.graphs.workflows.context import Context, workflow
    from jitney.memory_store.run.waits import Approval
    from jitney.orchestrator.events import Event
    from jitney.orchestrator.handle import AsyncRun, Run
    from jitney.orchestrator.runtime import Runtime
    from jitney.orchestrator.schedules import Schedule

__all__ = [
    "Agent",
    "AgentFailed",
    "Approval",
    "AsyncRun",
    "Citation",
    "Compression",
    "Conflict",
    "Context",
    "Event",
    "Finding",
    "Hook",
    "JitneyError",
    "Limits",
    "Model",
    "Price",
    "Rejected",
    "Run",
    "Runtime",
    "Schedule",
    "ScriptedModel",
    "StoreError",
    "ToolContext",
    "ToolError",
    "UsageError",
    "tool",
    "workflow",
]

_HOMES = {
    "agents.agent": ["Agent"],
    "agents.evidence.citations": ["Citation"],
    "agents.hooks": ["Hook"],
    "agents.models.model": ["Model"],
    "agents.models.prices": ["Price"],
    "agents.models.scripted": ["ScriptedModel"],
    "agents.settings": ["Compression", "Limits"],
    "agents.tools.function": ["tool"],
    "agents.tools.tool": ["ToolContext"],
    "errors": ["Conflict", "JitneyError", "Rejected", "StoreError", "ToolError", "UsageError"],
    "graphs.agent.finding": ["Finding"],
    "graphs.workflows.calls.unfinished": ["AgentFailed"],
    "graphs.workflows.context": ["Context", "workflow"],
    "memory_store.run.waits": ["Approval"],
    "orchestrator.events": ["Event"],
    "orchestrator.handle": ["AsyncRun", "Run"],
    "orchestrator.runtime": ["Runtime"],
    "orchestrator.schedules": ["Schedule"],
}
"""Each name is imported at its first use, so that a command loads only what it needs."""

if not TYPE_CHECKING:  # a type checker must still refuse the names that do not exist

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
