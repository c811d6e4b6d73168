"""Telling a compiled LangGraph graph from other things, without importing LangGraph."""

import sys
from collections.abc import Iterator
from typing import Any, Protocol

from jitney.errors import UsageError

UNNAMED = "LangGraph"


class CompiledGraph(Protocol):
    """A graph as a StateGraph's `compile` returns it."""

    @property
    def get_subgraphs(self) -> Any: ...


def is_graph(value: object) -> bool:
    """Raises UsageError for a graph that has yet to be compiled."""
    if isinstance(value, getattr(sys.modules.get("langgraph.graph"), "StateGraph", ())):
        raise UsageError("This StateGraph is not compiled. Give what its compile() returns.")
    return isinstance(value, getattr(sys.modules.get("langgraph.pregel"), "Pregel", ()))


def tools_in(graph: Any) -> Iterator[Any]:
    """The tools of the ToolNodes in a graph and its subgraphs."""
    for each in (graph, *(below for _, below in graph.get_subgraphs(recurse=True))):
        for node in each.nodes.values():
            # A retry, a configuration or a fallback wraps the node.
            while node is not None and not hasattr(node, "tools_by_name"):
                node = getattr(node, "runnable", None) or getattr(node, "bound", None)
            yield from node.tools_by_name.values() if node else ()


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
