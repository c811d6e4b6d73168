"""A parent's instructions and approvals, in the sub-agents that have its tools."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from jitney import Agent, Limits, ScriptedModel, UsageError, tool

call = ScriptedModel.call


RULE = "NEVER refund over 50"


def refund(euros: int) -> str:
    """Refund."""
    return "ok"


@tool(read_only=True)
def look() -> str:
    """Look."""
    return "ok"


@tool(approval=True)
def wire() -> str:
    """Wire."""
    return "ok"


@pytest.mark.parametrize(
    ("tools", "allow", "is_bound"),
    [([refund], [], True), ([], ["write"], True), ([look], [], False), ([], [], False)],
)
def test_a_sub_agent_with_effects_is_bound_at_any_depth(runtime, tmp_path, tools, allow, is_bound):
    def delegating(name):
        return [call("delegate", tasks=[{"name": name, "brief": "Go."}]), "Done."]

    (folder := tmp_path / "app").mkdir()
    model = ScriptedModel({"lead": delegating("a"), "a": delegating("b"), "a/b": ["Done."]})
    agent = Agent(model=model, tools=tools, instructions=RULE, limits=Limits(depth=2))
    runtime.run(agent, "Go.", dir=folder, allow=allow)
    counts = {request.agent: str(request.system).count(RULE) for request in model.requests}
    assert counts == {"lead": 1, "a": is_bound, "a/b": is_bound}


def graph_of(node):
    builder = StateGraph(MessagesState).add_node("work", node).add_edge(START, "work")
    return builder.compile(name="billing")


@pytest.mark.parametrize(
    "node",
    [
        ToolNode([refund]),
        ToolNode([refund]).with_retry(),
        graph_of(ToolNode([refund])),
        ToolNode([wire]),
    ],
)
def test_a_graph_may_not_run_a_tool_that_needs_approval(runtime, node):
    model = ScriptedModel(["Done."])
    agent = Agent(model=model, tools=[refund], sub_agents=[graph_of(node)], approve=["ref*"])
    with pytest.raises(UsageError, match="'billing' would run it with nobody asked"):
        runtime.run(agent, "Go.")
    assert not model.requests


def test_a_graph_may_run_other_tools(runtime):
    graph = graph_of(ToolNode([look]))
    model = ScriptedModel(["Done."])
    agent = Agent(model=model, tools=[refund], sub_agents=[graph], approve=["refund"])
    assert runtime.run(agent, "Go.").answer == "Done."
