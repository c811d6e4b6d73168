"""The agent loop, as a graph. A sub-agent runs the same graph, as a subgraph of its parent's."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send

from jitney.graphs.active import ActiveAgent
from jitney.graphs.execution import Batch
from jitney.graphs.nodes.act import act
from jitney.graphs.nodes.compress import compress, due
from jitney.graphs.nodes.finish import finish, verdict
from jitney.graphs.nodes.think import think

SEND_BATCH = 500
"""LangGraph slows down more than in proportion past about a thousand Sends in a step."""


class State(TypedDict):
    """All that is checkpointed. The messages are in the journal."""

    agent: str
    cursor: int


@dataclass(frozen=True)
class Live:
    """What the nodes need that is not state."""

    agents: dict[str, ActiveAgent]
    run_sub_agent: Callable[[str], Awaitable[None]]


Graph = CompiledStateGraph[State, Live, State, State]
Destination = str | list[Send]


def next_node(agent: ActiveAgent) -> Destination:
    """The journal alone says what comes next, so a stale checkpoint does no harm."""
    execution = agent.execution
    if execution.halted or agent.view.ending or agent.id in execution.parked:
        return END
    if agent.children:
        return _fan_out(agent)
    if agent.view.turns[-1].pending:
        return "act"
    if verdict(agent):
        return "finish"
    return "compress" if due(agent) else "think"


@cache
def agent_graph() -> Graph:
    graph = StateGraph(State, context_schema=Live)
    graph.add_edge(START, "think")
    graph.add_node("think", _node(think), destinations=("act", "finish", "compress"))
    graph.add_node("act", _node(act), destinations=("think", "compress", "sub_agent", "finish"))
    graph.add_node("compress", _node(compress), destinations=("think",))
    graph.add_node("finish", _node(finish), destinations=("think", END))
    graph.add_node("sub_agent", _sub_agent)
    graph.add_edge("sub_agent", "act")
    return graph.compile()


def _node(work: Callable[[ActiveAgent], Awaitable[None]]) -> Any:
    """A node does its work only if that is due. After a crash, it may have only to pass on."""

    async def node(state: State, runtime: Runtime[Live]) -> Command[Any]:
        agent = runtime.context.agents[state["agent"]]
        if agent.children:
            await agent.count_children()
        if next_node(agent) == work.__name__:
            await work(agent)
        return Command(update={"cursor": agent.journal.cursor}, goto=next_node(agent))

    return node


async def _sub_agent(state: State, runtime: Runtime[Live]) -> None:
    await runtime.context.run_sub_agent(state["agent"])


def _fan_out(agent: ActiveAgent) -> Destination:
    execution = agent.execution
    ready = [child for child in agent.children if child not in execution.parked]
    if ready and not execution.is_spread:
        return [Send("sub_agent", State(agent=child, cursor=0)) for child in ready[:SEND_BATCH]]
    if ready:
        execution.needed[agent.id] = Batch(ready, len(ready))
    execution.parked.add(agent.id)
    return END
