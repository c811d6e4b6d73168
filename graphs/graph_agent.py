"""A compiled LangGraph graph as a sub-agent: a brief goes in, and its last message comes out."""

from langchain_core.messages import HumanMessage, convert_to_messages

from jitney.errors import Rejected, StoreError
from jitney.graphs import traces
from jitney.graphs.active import ActiveAgent
from jitney.graphs.faults import AgentError, Halt, halt_if_exhausted
from jitney.graphs.lifecycle import Verdict
from jitney.graphs.user_graph import Asker, Graph, UserGraph
from jitney.graphs.waiting import Wait


async def run_graph(agent: ActiveAgent, graph: Graph) -> Verdict | Wait:
    origin, brief = f"agent:{agent.id}:{agent.state.attempts}", agent.state.task["brief"]
    running = UserGraph(agent.execution, graph, origin, agent.id, Asker(agent.id))
    try:
        with traces.users_graph():
            result = await running.advance({"messages": [HumanMessage(brief)]})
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
    text = "".join(message.text for message in last)
    if text == brief or not text.strip():
        return Verdict("failed", "its graph ended with no message")
    return Verdict("done", text=text)
