"""A compiled LangGraph graph as a sub-agent: a brief goes in, and its last message comes out."""

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
)

from jitney.agents.context.events import Messaged
from jitney.agents.models.translate import early_stop
from jitney.errors import Rejected, StoreError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.verdicts import CUT_OFF, REFUSED
from jitney.graphs.faults import AgentError, Halt, halt_if_exhausted
from jitney.graphs.tracing import traces
from jitney.graphs.user_graphs.running import Asker, Graph, UserGraph
from jitney.graphs.waiting import Wait

OUT_OF_STEPS = "Sorry, need more steps to process this request."
"""What LangGraph's prebuilt agent says in place of a reply, near its recursion limit."""


async def run_graph(agent: ActiveAgent, graph: Graph) -> Verdict | Wait:
    origin = f"agent:{agent.id}:{agent.state.attempts}"
    brief = agent.state.task["brief"]
    sent = [aside.text for aside in agent.view.turns[0].asides if isinstance(aside, Messaged)]
    running = UserGraph(agent.execution, graph, origin, agent.id, Asker(agent.id))
    try:
        with traces.users_graph():
            result = await running.advance({"messages": [*map(HumanMessage, [brief, *sent])]})
        if isinstance(result, Wait):
            return result
        last = convert_to_messages(result.output["messages"][-1:])
    except (Halt, StoreError):
        raise
    except Rejected as rejected:
        return Verdict("failed", "its question was rejected", detail=str(rejected))
    except Exception as error:
        halt_if_exhausted(error)
        raise AgentError from error
    return _verdict(last[0] if last else None, brief)


def _verdict(last: BaseMessage | None, brief: str) -> Verdict:
    """How a graph has ended, by its last message."""
    text = str(last.text) if last else ""
    if isinstance(last, ToolMessage) and last.status == "error":
        return Verdict("failed", "its graph ended with a tool's error", text)
    if isinstance(last, AIMessage) and (last.tool_calls or last.invalid_tool_calls):
        return Verdict("failed", "its graph ended with a tool call that never ran", text)
    if isinstance(last, AIMessage) and (stop := early_stop(last)):
        return Verdict("failed", REFUSED if stop == "refusal" else CUT_OFF, text)
    if text == brief or not text.strip():
        return Verdict("failed", "its graph ended with no message")
    if isinstance(last, AIMessage) and text == OUT_OF_STEPS:
        return Verdict("failed", "its graph ran out of steps")
    return Verdict("done", text=text)
