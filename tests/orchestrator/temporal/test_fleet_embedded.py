"""A run on a fleet, as LangGraph and LangSmith see it."""

import langsmith
from support import delegate

from jitney import Agent, ScriptedModel

SCRIPT = {"lead": [delegate(scout="Look."), "Found."], "scout": ["Here."]}


def test_the_custom_stream_has_the_events_of_all_workers(fleet):
    agent = Agent("boss", model=ScriptedModel(SCRIPT))
    fleet.serve(agent, workers=2)
    graph = fleet.client.as_graph(agent)
    streamed = list(graph.stream({"messages": [("user", "Go.")]}, stream_mode="custom"))
    [run] = fleet.client.runs()
    assert streamed == [{"run_id": run.id, **vars(event)} for event in run.events()]
    assert {event["agent"] for event in streamed} == {"", "lead", "scout"}


def test_workers_trace_each_agent_that_they_take_up(fleet, smith):
    agent = Agent("boss", model=ScriptedModel(SCRIPT))
    langsmith.configure(client=smith.client, enabled=True)
    try:
        fleet.serve(agent, workers=2)
        run = fleet.client.run(agent, "Go.")
    finally:
        langsmith.configure(client=None, enabled=None)
    assert [name for name in smith.tree() if name[0] != " "] == ["boss", "scout", "boss"]
    assert smith.runs(name="boss")[-1]["outputs"]["answer"] == "Found."
    assert len(smith.runs(run_type="llm")) == 3
    assert {each["extra"]["metadata"]["jitney_run"] for each in smith.runs()} == {run.id}
