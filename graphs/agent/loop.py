"""The agent loop, as a graph. A sub-agent runs the same graph, as a subgraph of its parent's.

It has no checkpointer, because the journal is its checkpoint: `next_node` reads the journal and
says what is due, on the first step after a crash as on any other.
"""

import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cache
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
from jitney.graphs.agent.inputs import start
from jitney.graphs.agent.lifecycle import Overtaken, Verdict
from jitney.graphs.agent.model import AgentModel
from jitney.graphs.agent.nodes.act import ModelCaller, close_turn
from jitney.graphs.agent.nodes.compress import compress, due
from jitney.graphs.agent.nodes.delegate import FanOut, fan_out, wait_for_children
from jitney.graphs.agent.nodes.finish import finish
from jitney.graphs.agent.nodes.think import think
from jitney.graphs.agent.nodes.wake import rejoin, wake
from jitney.graphs.agent.outfitter import Outfitter
from jitney.graphs.agent.steering import raise_if_cancelled, take_messages
from jitney.graphs.agent.sub_agent_tasks import SubAgentTasks
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.agent.verdicts import verdict
from jitney.graphs.faults import Postponed
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.agents import AgentState

Exit = Ended | Verdict | Wait
"""Why the loop is left: the agent has ended, cannot go on, or must wait. None is for going on."""


@dataclass(frozen=True)
class LoopContext:
    """The parts of one agent. The loop hands each node those that it needs."""

    agent: ActiveAgent
    model: AgentModel
    outfitter: Outfitter
    previous_run: PreviousRun | None
    unfinished: Sequence[AgentState]
    """The sub-agents that a crash, a pause or a retry left unfinished. They come first."""
    sub_agents: SubAgentTasks

    @property
    def tools(self) -> AgentTools:
        return self.outfitter.tools


def next_node(loop: LoopContext) -> str:
    if loop.agent.view.turns[-1].pending:
        return "act"
    if _verdict(loop):
        return "finish"
    return "compress" if due(loop.agent, loop.model) else "turn"


async def _turns(loop: LoopContext) -> Exit | None:
    """Take turns until something else is due. They share a node, as each step takes CPU."""
    while (result := await _turn(loop)) is None and next_node(loop) == "turn":
        await _check_may_go_on(loop)
    return result


async def _turn(loop: LoopContext) -> Exit | None:
    """Think, and then act or finish."""
    if failure := await think(loop.agent, loop.model):
        return failure
    await _check_may_go_on(loop)
    return await (_act(loop) if loop.agent.view.turns[-1].pending else _finish(loop))


async def _act(loop: LoopContext) -> Wait | None:
    """Carry out the last reply's calls, as far as that is possible now."""
    agent = loop.agent
    calls = [ToolCall(c["id"], c["name"], c["input"]) for c in agent.view.turns[-1].pending]
    if wait := await execute(ModelCaller(agent, loop.tools, loop.previous_run), calls):
        return wait
    await close_turn(agent, loop.tools)
    if agent.view.detached:
        await rejoin(agent)  # it waits for them only once it has nothing more to do
    await take_messages(agent)
    return None


async def _compress(loop: LoopContext) -> None:
    await compress(loop.agent, loop.model)


async def _finish(loop: LoopContext) -> Ended | Wait | None:
    """End the agent, if it has come to an end and its result will do."""
    found = _verdict(loop)
    if found is None or await take_messages(loop.agent):
        return None
    if loop.agent.view.detached:
        return await rejoin(loop.agent)
    try:
        return await finish(loop.agent, loop.tools, found)
    except Overtaken:
        return None


async def _check_may_go_on(loop: LoopContext) -> None:
    loop.agent.execution.raise_if_draining()
    await raise_if_cancelled(loop.agent)
    loop.outfitter.refit()


def _verdict(loop: LoopContext) -> Verdict | None:
    models = len(loop.model.endpoint.chain)
    return verdict(loop.agent.view, loop.tools.toolbox, models, loop.agent.turns_left)


# The same, as LangGraph runs it.


class Child(TypedDict):
    """The input of the `sub_agent` node: a sub-agent to run, or those at work to wait for."""

    ids: list[str]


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
    graph.add_node("turn", _node(_turns), destinations=("compress", "finish", "fan_out", END))
    graph.add_node("act", _node(_act), destinations=(*onward, "fan_out", END))
    graph.add_node("compress", _node(_compress), destinations=("turn", "compress"))
    graph.add_node("finish", _node(_finish), destinations=(*onward, "fan_out", END))
    graph.add_node("fan_out", _fan_out, destinations=(*onward, "sub_agent", "act", END))
    graph.add_node("sub_agent", _sub_agent, input_schema=Child)
    graph.add_edge("sub_agent", "fan_out")
    return graph.compile(checkpointer=False)


async def run_loop(loop: LoopContext) -> Exit:
    state = State()
    await _check_may_go_on(loop)
    if loop.model.answers and (failure := await _take_answer(loop)):
        return failure
    if not (loop.tools.toolbox.tools or loop.unfinished):
        return await _run_without_graph(loop)
    if _must_wait_first(loop):
        after = {child.id: child.task.get("after", ()) for child in loop.unfinished}
        state = State(fan_out=FanOut(dict.fromkeys(after), after=after))
    config: RunnableConfig = {"recursion_limit": sys.maxsize}
    # `ainvoke` would put together each step's updates, which nobody reads.
    outputs = agent_graph().astream(state, config, context=loop, stream_mode="values")
    result: Exit = [output async for output in outputs][-1]["result"]
    return result


async def _run_without_graph(loop: LoopContext) -> Exit:
    """An agent with no tools never fans out, and the graph would double the CPU of its one turn."""
    nodes = {"turn": _turn, "act": _act, "compress": _compress, "finish": _finish}
    while (result := await nodes[next_node(loop)](loop)) is None:
        await _check_may_go_on(loop)
    return result


def _must_wait_first(loop: LoopContext) -> bool:
    """An agent that has been woken goes on beside its sub-agents, until a node has to wait."""
    return bool(loop.unfinished and not loop.agent.view.detached)


async def _take_answer(loop: LoopContext) -> Verdict | None:
    """A batch has answered the view as it was, so nothing may change that view first."""
    agent = loop.agent
    failure = None
    if due(agent, loop.model):
        await compress(agent, loop.model)
    else:
        failure = await think(agent, loop.model)
    if not failure:
        await start(agent, loop.model, loop.tools, "")
    return failure


async def _first_node(state: State, runtime: Runtime[LoopContext]) -> str:
    return "fan_out" if _must_wait_first(runtime.context) else next_node(runtime.context)


def _node(work: Callable[[LoopContext], Awaitable[Exit | None]]) -> Any:
    async def node(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
        loop = runtime.context
        await _check_may_go_on(loop)
        try:
            result = await work(loop)
        except Postponed as postponed:
            result = Wait(until=postponed.until)
        if isinstance(result, Wait) and (waiting := await _fan_out_for(loop.agent, result)):
            return Command(goto="fan_out", update=State(fan_out=waiting))
        return _route(loop, result)

    return node


async def _fan_out_for(agent: ActiveAgent, wait: Wait) -> FanOut | None:
    """The sub-agents to run during a wait: those that it names, and those left at work."""
    is_idle = bool(wait.groups)
    if agent.view.detached:
        running = await agent.record.off_loop(agent.record.agents.unfinished, agent.id)
        if running:
            wait = Wait.merge([wait, wait_for_children(agent, [child.id for child in running])])
    return FanOut.of(wait, is_idle=is_idle) if wait.groups else None


def _route(loop: LoopContext, result: Exit | None) -> Command[Any]:
    if result is None:
        return Command(goto=next_node(loop))
    return Command(goto=END, update=State(result=result))


async def _fan_out(state: State, runtime: Runtime[LoopContext]) -> Command[Any]:
    loop = runtime.context
    agent = loop.agent
    left = state["fan_out"].left(dict(state.get("returned", ())))
    await _check_may_go_on(loop)
    if left.is_idle:
        await take_messages(agent)
        if await wake(agent, loop.tools):
            await loop.model.keep_alive.stop()
            return _route(loop, None)
    if not isinstance(ready := await fan_out(agent, loop.model, left), list):
        return _route(loop, ready)
    loop.sub_agents.wake_at(left.own_wait(agent))
    sends = [Send("sub_agent", Child(ids=ids)) for ids in loop.sub_agents.in_groups(ready)]
    return Command(goto=sends, update=State(fan_out=left))


async def _sub_agent(state: Child, runtime: Runtime[LoopContext]) -> State:
    results = await runtime.context.sub_agents.follow(state["ids"])
    return State(returned=[ChildResult(*each) for each in results.items()])
