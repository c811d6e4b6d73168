"""Long multi-agent tasks on LangGraph: isolated, bounded, lossless, paid once, capped.

These names are the whole public API. All else may change.
"""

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
