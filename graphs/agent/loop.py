"""The agent loop, as a graph. A sub-agent runs the same graph, as a subgraph of its parent's.

It has no checkpointer, because the journal is its checkpoint: `next_node` reads the journal and
says what is due, on the first step after a crash as on any other.
"""

import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.channels import Topic
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send

from jitney.agents.context.events import Ended
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.nodes import GO_ON, GoOn
from jitney.graphs.agent.nodes.act import act
from jitney.graphs.agent.nodes.compress import compress, due
from jitney.graphs.agent.nodes.delegate import FanOut, fan_out, wait_for_children
from jitney.graphs.agent.nodes.finish import finish, verdict
from jitney.graphs.agent.nodes.think import think
from jitney.graphs.waiting import Siblings, Wait


class Child(TypedDict):
    id: str
    siblings: Siblings


class ChildResult(NamedTuple):
    id: str
    result: Ended | Wait


class Result(TypedDict, total=False):
    result: Ended | Wait


class State(Result, total=False):
    fan_out: FanOut
    returned: Annotated[Sequence[ChildResult], Topic(ChildResult)]
    """What became of the sub-agents of the last step."""


@dataclass(frozen=True)
class LoopContext:
    agent: ActiveAgent
    advance_child: Callable[[str], Awaitable[Ended | Wait]]


def next_node(agent: ActiveAgent) -> str:
    if agent.view.turns[-1].pending:
        return "act"
    if verdict(agent):
        return "finish"
    return "compress" if due(agent) else "turn"


@cache
def agent_graph() -> CompiledStateGraph[State, LoopContext, State, Result]:
    graph = StateGraph(State, context_schema=LoopContext, output_schema=Result)
    work = ("turn", "act", "compress", "finish")
    graph.add_edge(START, "resume")
    graph.add_node("resume", _node(resume), destinations=(*work, "fan_out", END))
    graph.add_node("turn", _node(turn), destinations=("turn", "compress", "finish", "fan_out", END))
    graph.add_node("act", _node(act), destinations=("turn", "compress", "finish", "fan_out", END))
    graph.add_node("compress", _node(compress), destinations=("turn", "compress"))
    graph.add_node("finish", _node(finish), destinations=("turn", "compress", "finish", END))
    graph.add_node("fan_out", _fan_out, destinations=("sub_agent", "act", "turn", "compress", END))
    graph.add_node("sub_agent", _sub_agent, input_schema=Child)
    graph.add_edge("sub_agent", "fan_out")
    return graph.compile(checkpointer=False)


async def run_loop(context: LoopContext) -> Ended | Wait:
    """`ainvoke` would put together each step's updates, which nobody reads."""
    config: RunnableConfig = {"recursion_limit": sys.maxsize}
    outputs = agent_graph().astream(State(), config, context=context, stream_mode="values")
    result: Ended | Wait = [output async for output in outputs][-1]["result"]
    return result


async def resume(agent: ActiveAgent) -> GoOn | Wait:
    """The first node. Sub-agents that a crash, a pause or a retry left unfinished come first."""
    return wait_for_children(agent, agent.left_unfinished) if agent.left_unfinished else GO_ON


async def turn(agent: ActiveAgent) -> GoOn | Wait | Ended:
    """Think, then act. They share a node because each step of a graph costs half a millisecond."""
    result = await think(agent)
    if not (isinstance(result, GoOn) and agent.view.turns[-1].pending):
        return result
    agent.execution.raise_if_draining()
    return await act(agent)


def _node(work: Callable[[ActiveAgent], Awaitable[GoOn | Wait | Ended]]) -> Any:
    async def node(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
        agent = runtime.context.agent
        agent.execution.raise_if_draining()
        return _route(agent, await work(agent))

    return node


def _route(agent: ActiveAgent, result: GoOn | Wait | Ended) -> Command[Any]:
    match result:
        case GoOn():
            return Command(goto=next_node(agent))
        case Wait() if result.batches and not agent.execution.is_spread:
            return Command(goto="fan_out", update=State(fan_out=FanOut.of(result)))
    return Command(goto=END, update=State(result=result))


async def _fan_out(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
    agent = runtime.context.agent
    left = state["fan_out"].after(dict(state.get("returned", ())))
    agent.execution.raise_if_draining()
    if not isinstance(ready := await fan_out(agent, left), list):
        return _route(agent, ready)
    siblings = Siblings(agent.execution.waiter, len(ready))
    sends = [Send("sub_agent", Child(id=id, siblings=siblings)) for id in ready]
    return Command(goto=sends, update=State(fan_out=left))


async def _sub_agent(state: Child, runtime: Runtime[LoopContext]) -> State:
    advance = partial(runtime.context.advance_child, state["id"])
    return State(returned=[ChildResult(state["id"], await state["siblings"].see_through(advance))])
