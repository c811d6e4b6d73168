"""An agent pays only for what it has: no rule, listing or cache write that it cannot use."""

import json

import pytest
from pydantic import BaseModel, Field
from support import Strict, call

from jitney import Agent, ScriptedModel, ToolContext, workflow


class Label(BaseModel):
    main_topic: str = Field(description="退款")
    title: str = Field(title="Headline")


LABEL = '{"main_topic": "a", "title": "b"}'


def requests_of(runtime, script, count=1, inputs=None, run={}, **settings):  # noqa: B006
    model = ScriptedModel(script)

    @workflow
    async def sort(ctx):
        briefs = {f"n{n}": "The ticket." for n in range(count)}
        await ctx.map("s", Agent(model=model, **settings), briefs, inputs=inputs, concurrency=1)

    assert runtime.run(sort, **run).status == "done"
    return model.requests


def marks(request):
    return ["cache_control" in m["content"][-1] for m in request.messages if m["role"] == "user"]


def test_with_no_tools_a_request_is_the_schema_the_instructions_and_the_task(runtime, workspace):
    (workspace / "AGENTS.md").write_text("Run the tests first.")
    (workspace / "skills/pdf").mkdir(parents=True)
    (workspace / "skills/pdf/SKILL.md").write_text("---\nname: pdf\ndescription: Reads.\n---\n")
    settings = {"output": Label, "instructions": "Sort it.", "skills": [workspace / "skills"]}
    run = {"dir": workspace, "memory": "team"}
    [request] = requests_of(runtime, [LABEL], run=run, builtin_tools=[], **settings)
    assert request.system[0]["text"] == (
        'Reply with only JSON that fits this schema: {"properties":{"main_topic":{"description":'
        '"退款","type":"string"},"title":{"title":"Headline","type":"string"}},"required":'
        '["main_topic","title"],"title":"Label","type":"object"}\n\nSort it.'
    )
    assert (request.tools, request.text) == ([], "<task>\nThe ticket.\n</task>")
    assert marks(request) == [False] and "cache_control" in request.system[0]


def test_an_agent_with_nothing_at_all_sends_a_valid_request(runtime):
    model = Strict(["Fine."])
    assert runtime.run(Agent(model=model, builtin_tools=[]), "Go.").answer == "Fine."
    assert model.requests[0].system[0]["text"]


def look_up(order: str) -> str:
    """Find an order."""
    return order


def parse(path: str, context: ToolContext) -> str:
    """Parse a file."""
    return path


@pytest.mark.parametrize(("tool", "is_listed"), [(look_up, False), (parse, True)])
def test_files_are_listed_only_for_tools_that_can_reach_them(runtime, workspace, tool, is_listed):
    run = {"dir": workspace}
    [request] = requests_of(runtime, ["Done."], run=run, builtin_tools=[], tools=[tool])
    assert ("<workspace>" in request.text) == is_listed
    for unreachable in ("/history", "/notes", "/findings", "path:line"):
        assert unreachable not in request.system[0]["text"] + request.text


def test_an_agent_that_cannot_read_is_given_its_inputs_whole(runtime):
    inputs = {"policy": "No refunds.", "limits": [1]}
    [request] = requests_of(runtime, ["Done."], inputs=inputs, builtin_tools=[])
    assert "<inputs>\npolicy:\nNo refunds.\n\nlimits:\n[\n 1\n]\n</inputs>" in request.text


def test_a_value_that_looks_like_a_citation_costs_an_agent_with_no_tools_no_turn(
    runtime, workspace
):
    label = json.dumps({"main_topic": "a crash at src/app.py:2", "title": "b"})
    run = {"dir": workspace}
    assert len(requests_of(runtime, [label], run=run, builtin_tools=[], output=Label)) == 1


def test_a_turn_at_which_like_agents_have_all_ended_is_not_written_to_the_cache(runtime):
    requests = requests_of(runtime, [call("ls"), "Done."], count=7)
    assert [*map(marks, requests[:2])] == [[True], [True, True]]
    assert [*map(marks, requests[-2:])] == [[True], [True, False]]


def test_a_turn_after_which_they_are_often_sent_back_is_written(runtime):
    requests = requests_of(runtime, ["Not JSON.", LABEL], count=7, output=Label)
    assert marks(requests[-2]) == [True]
