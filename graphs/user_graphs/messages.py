"""A graph with `messages` in and out, around something that answers a conversation."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, get_buffer_string
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.config import get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import interrupt

from jitney.errors import UsageError
from jitney.memory_store.codec import digest

NODE = "jitney"


@dataclass(frozen=True)
class Visit:
    """One pass of a conversation through the node."""

    key: str
    """The same when the outer graph is resumed, and different for any other visit."""
    task: str
    conversation: str
    """The other messages, as text."""
    ask: Callable[[Any], Any]
    """Interrupts the graph. On a resume it gives each value so far, oldest first."""
    write: Callable[[Any], None]
    """Adds to the graph's custom stream, if the caller has asked for that."""


class Answer(NamedTuple):
    """The text that answers a conversation, with the run that made it and its cost."""

    text: str
    run_id: str
    cost: float


Work = Coroutine[Any, Any, MessagesState]


def messages_graph(
    name: str,
    respond: Callable[[Visit], Coroutine[Any, Any, Answer]],
    run_sync: Callable[[Work], MessagesState],
) -> CompiledStateGraph[MessagesState, None, MessagesState, MessagesState]:
    async def node(state: MessagesState, config: RunnableConfig) -> MessagesState:
        answer = await respond(_visit(state["messages"], config))
        metadata = {"run_id": answer.run_id, "cost": answer.cost}
        message = AIMessage(answer.text, id=answer.run_id, response_metadata=metadata)
        return {"messages": [message]}

    def sync_node(state: MessagesState, config: RunnableConfig) -> MessagesState:
        return run_sync(node(state, config))

    graph = StateGraph(MessagesState)
    graph.add_node(NODE, RunnableLambda(sync_node, node, name=NODE))
    graph.add_edge(START, NODE)
    return graph.compile(name=name)


def _visit(messages: list[AnyMessage], config: RunnableConfig) -> Visit:
    request = next((m for m in reversed(messages) if isinstance(m, HumanMessage)), None)
    if request is None:
        raise UsageError("The messages hold no task. Add one from the user.")
    if kinds := {block["type"] for block in request.content_blocks} - {"text"}:
        raise UsageError(
            f"A task is text, and this one has a block of type {min(kinds)!r}. "
            "Put the file in the workspace, and name it."
        )
    task = str(request.text)
    conversation = get_buffer_string(messages[:-1] if request is messages[-1] else messages)
    # The outer task's id survives a crash that comes before this graph's first checkpoint.
    here = config["configurable"]["checkpoint_ns"]
    place = here.rpartition("|")[0] or here
    key = digest([str(config["configurable"].get("thread_id")), place, task, conversation])
    return Visit(key, task, conversation, interrupt, get_stream_writer())
