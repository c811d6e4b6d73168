"""Telling a compiled LangGraph graph from other things, without importing LangGraph."""

import sys
from typing import Any, Protocol

from jitney.errors import UsageError

UNNAMED = "LangGraph"


class CompiledGraph(Protocol):
    """What a StateGraph's `compile` returns."""

    @property
    def get_subgraphs(self) -> Any: ...


def is_graph(value: object) -> bool:
    """Raises UsageError for a graph that has yet to be compiled."""
    if isinstance(value, getattr(sys.modules.get("langgraph.graph"), "StateGraph", ())):
        raise UsageError("This StateGraph is not compiled. Give what its compile() returns.")
    return isinstance(value, getattr(sys.modules.get("langgraph.pregel"), "Pregel", ()))


def name_and_description(graph: Any) -> tuple[str, str]:
    """What a lead picks the graph by. Raises UsageError if it cannot be a sub-agent."""
    builder = getattr(graph, "builder", None)
    for side in ("input", "output"):
        keys = builder.schemas[getattr(builder, f"{side}_schema")] if builder else ()
        if "messages" not in keys:
            raise UsageError(
                f"The graph {graph.name!r} has no `messages` in its {side}, so it cannot be a "
                "sub-agent, which is given a message and answers with one. Build it on "
                "MessagesState, or run it with ctx.step."
            )
    if graph.name == UNNAMED:
        raise UsageError("A lead picks a sub-agent by name. Compile the graph with name=...")
    return graph.name, (graph.config or {}).get("metadata", {}).get("description", "")
