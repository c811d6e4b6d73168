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
from jitney.graphs.agent.executor import ToolCall, execute
from jitney.graphs.agent.inputs import take_messages
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.nodes.act import ModelCaller, close_turn
from jitney.graphs.agent.nodes.compress import compress, due
from jitney.graphs.agent.nodes.delegate import FanOut, fan_out, wait_for_children
from jitney.graphs.agent.nodes.finish import finish
from jitney.graphs.agent.nodes.think import think
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.agent.verdicts import verdict
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.waiting import Siblings, Wait

Exit = Ended | Verdict | Wait
"""Why the loop is left: the agent has ended, cannot go on, or must wait. None is for going on."""


@dataclass(frozen=True)
class LoopContext:
    """The parts of one agent. The loop hands each node those that it needs."""

    agent: ActiveAgent
    model: AgentModel
    tools: AgentTools
    previous_run: PreviousRun | None
    unfinished: Sequence[str]
    """The sub-agents that a crash, a pause or a retry left unfinished. They come first."""
    advance_child: Callable[[str], Awaitable[Ended | Wait]]


def next_node(loop: LoopContext) -> str:
    if loop.agent.view.turns[-1].pending:
        return "act"
    if _verdict(loop):
        return "finish"
    return "compress" if due(loop.agent, loop.model) else "turn"


async def _turn(loop: LoopContext) -> Exit | None:
    """Think, then act or finish. They share a node, as each step of a graph takes CPU."""
    if failure := await think(loop.agent, loop.model):
        return failure
    loop.agent.execution.raise_if_draining()
    return await (_act(loop) if loop.agent.view.turns[-1].pending else _finish(loop))


async def _act(loop: LoopContext) -> Wait | None:
    """Carry out the last reply's calls, as far as that is possible now."""
    agent = loop.agent
    calls = [ToolCall(c["id"], c["name"], c["input"]) for c in agent.view.turns[-1].pending]
    if wait := await execute(ModelCaller(agent, loop.tools, loop.previous_run), calls):
        return wait
    await close_turn(agent, loop.tools)
    await take_messages(agent)
    return None


async def _compress(loop: LoopContext) -> None:
    await compress(loop.agent, loop.model)


async def _finish(loop: LoopContext) -> Ended | Wait | None:
    """End the agent, if it has come to an end and its result will do."""
    found = _verdict(loop)
    if found is None or await take_messages(loop.agent):
        return None
    return await finish(loop.agent, loop.tools, found)


def _verdict(loop: LoopContext) -> Verdict | None:
    models = len(loop.model.endpoint.chain)
    return verdict(loop.agent.view, loop.tools.toolbox, models, loop.agent.turns_left)


# The same, as LangGraph runs it.


class Child(TypedDict):
    """The input of the `sub_agent` node: which sub-agent to run, and beside which others."""

    id: str
    siblings: Siblings


class ChildResult(NamedTuple):
    """The end that a sub-agent came to, or what it waits for."""

    id: str
    result: Ended | Wait


class OutputState(TypedDict, total=False):
    """The part of the graph's state that its caller gets back."""

    result: Exit


class State(OutputState, total=False):
    """The values that pass between the nodes. All that must last is in the journal."""

    fan_out: FanOut
    returned: Annotated[Sequence[ChildResult], Topic(ChildResult)]
    """What became of the sub-agents of the last step."""


@cache
def agent_graph() -> CompiledStateGraph[State, LoopContext, State, OutputState]:
    graph = StateGraph(State, context_schema=LoopContext, output_schema=OutputState)
    onward = ("turn", "compress", "finish")
    graph.add_conditional_edges(START, _first_node, [*onward, "act", "fan_out"])
    graph.add_node("turn", _node(_turn), destinations=(*onward, "fan_out", END))
    graph.add_node("act", _node(_act), destinations=(*onward, "fan_out", END))
    graph.add_node("compress", _node(_compress), destinations=("turn", "compress"))
    graph.add_node("finish", _node(_finish), destinations=(*onward, END))
    graph.add_node("fan_out", _fan_out, destinations=("sub_agent", "act", "turn", "compress", END))
    graph.add_node("sub_agent", _sub_agent, input_schema=Child)
    graph.add_edge("sub_agent", "fan_out")
    return graph.compile(checkpointer=False)


async def run_loop(loop: LoopContext) -> Exit:
    state = State()
    loop.agent.execution.raise_if_draining()
    if loop.unfinished:
        wait = wait_for_children(loop.agent, loop.unfinished)
        if loop.agent.execution.is_spread:
            return wait
        state = State(fan_out=FanOut.of(wait))
    config: RunnableConfig = {"recursion_limit": sys.maxsize}
    # `ainvoke` would put together each step's updates, which nobody reads.
    outputs = agent_graph().astream(state, config, context=loop, stream_mode="values")
    result: Exit = [output async for output in outputs][-1]["result"]
    return result


async def _first_node(state: State, runtime: Runtime[LoopContext]) -> str:
    return "fan_out" if runtime.context.unfinished else next_node(runtime.context)


def _node(work: Callable[[LoopContext], Awaitable[Exit | None]]) -> Any:
    async def node(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
        runtime.context.agent.execution.raise_if_draining()
        return _route(runtime.context, await work(runtime.context))

    return node


def _route(loop: LoopContext, result: Exit | None) -> Command[Any]:
    match result:
        case None:
            return Command(goto=next_node(loop))
        case Wait() if result.batches and not loop.agent.execution.is_spread:
            return Command(goto="fan_out", update=State(fan_out=FanOut.of(result)))
    return Command(goto=END, update=State(result=result))


async def _fan_out(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
    agent = runtime.context.agent
    left = state["fan_out"].after(dict(state.get("returned", ())))
    agent.execution.raise_if_draining()
    if not isinstance(ready := await fan_out(agent, runtime.context.model, left), list):
        return _route(runtime.context, ready)
    siblings = Siblings(agent.execution.waiter, len(ready))
    sends = [Send("sub_agent", Child(id=id, siblings=siblings)) for id in ready]
    return Command(goto=sends, update=State(fan_out=left))


async def _sub_agent(state: Child, runtime: Runtime[LoopContext]) -> State:
    advance = partial(runtime.context.advance_child, state["id"])
    return State(returned=[ChildResult(state["id"], await state["siblings"].see_through(advance))])
