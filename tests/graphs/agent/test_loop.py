"""The graph of the agent loop, as it is drawn and as runs take it."""

from langgraph.graph import END, START
from pydantic import BaseModel
from support import Strict, call, delegate, filler, reply

from jitney import Agent, Compression, Limits, tool
from jitney.agents.models.protocol import ModelError
from jitney.graphs.agent import loop
from jitney.graphs.agent.nodes.think import think
from jitney.graphs.faults import Halt


class Count(BaseModel):
    count: int


@tool(read_only=True)
def fetch(size: int) -> str:
    return filler("page", size)


def refused(_):
    raise ModelError("400")


def test_runs_take_the_edges_that_are_drawn_and_no_other(runtime, monkeypatch):
    graph = loop.agent_graph()
    stream = graph.astream
    taken = set()
    stops_after_first_reply = False

    async def noting(state, config, *, context, stream_mode):
        """LangGraph itself says which nodes ran, and in what order."""
        source = START
        modes = [stream_mode, "updates"]
        async for mode, chunk in stream(state, config, context=context, stream_mode=modes):
            if mode == stream_mode:
                yield chunk
                continue
            (node,) = chunk
            taken.add((source, node))
            source = node
            if stops_after_each_node:
                context.agent.execution.halt(Halt("For the test.", "queued"))
        taken.add((source, END))

    async def think_then_stop(agent, model):
        """A stop between a reply and what follows from it leaves that to a node of its own."""
        failure = await think(agent, model)
        if stops_after_first_reply and agent.view.turn == 1:
            agent.execution.halt(Halt("For the test.", "queued"))
        return failure

    def run(script, *, budget=9000, window=10**6, id=None, **settings):
        model = Strict(script, window=window)
        compression = Compression(context_budget=budget)
        agent = Agent(model=model, tools=[fetch], compression=compression, **settings)
        return runtime.run(agent, "Go", id=id)

    def approved(script, **settings):
        waiting = run(script, approve=["ls"], **settings)
        while waiting.approvals:
            waiting = waiting.approve(waiting.approvals[0].id).wait()

    monkeypatch.setattr(graph, "astream", noting)
    monkeypatch.setattr(loop, "think", think_then_stop)
    large = call("fetch", size=60_000)
    for stops_after_each_node in (True, False):  # noqa: B007
        run([large, large, large, "Done."])
        run([reply()])
    run([large, "Done."], budget=60_000, window=12_000)
    run([refused])
    run([call("ls")], limits=Limits(turns=1))
    approved([call("ls")], limits=Limits(turns=1))
    approved([[call("ls"), call("ls", path="/notes"), large], "Done."])
    approved({"lead": [[call("ls"), delegate(a="Go")], "Done."], "a": ["Ok."]})
    for stops_after_first_reply in (True, False):  # noqa: B007
        run(["No JSON."], output=Count, limits=Limits(turns=1))
        run(["No JSON. " * 2000, '{"count": 1}'], output=Count)
        run(["No JSON.", '{"count": 1}'], output=Count)
    approved({"lead": [delegate(a="Go"), "Done."], "a": [call("ls"), "Ok."]})
    failing = {"lead": [large, delegate(a="Go"), "Done.", "Again.", "And again."], "a": [refused]}
    run(failing, budget=60_000, id="failing").retry().wait().retry()
    run(failing, id="failing")

    def sending(request):
        runtime.get("woken").send("How is it going?")
        return delegate(a="Go")

    approved({"lead": [sending, "Well.", "Done."], "a": [call("ls"), "Ok."]}, id="woken")

    drawn = {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert taken == drawn
