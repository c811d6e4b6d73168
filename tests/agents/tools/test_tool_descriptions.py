import re

import pytest

from jitney import Agent, ScriptedModel
from jitney.agents.tools import search

call = ScriptedModel.call


@pytest.mark.parametrize("tools", [[], ["read"], ["grep", "delegate"]])
def test_the_prompt_names_only_tools_that_the_agent_has(runtime, tools):
    model = ScriptedModel(["End."])
    runtime.run(Agent(model=model, builtin_tools=tools), "Go.")
    named = re.findall(r"\b(?:ls|grep|search|outline|python)\b", str(model.requests[0].system))
    assert set(named) <= set(tools)


@pytest.mark.parametrize("files", [10, 11])
def test_search_says_when_there_is_more(runtime, workspace, files):
    for number in range(files):
        (workspace / f"{number}.txt").write_text("zebra\n")
    model = ScriptedModel([call("search", query="zebra"), "End."])
    runtime.run(Agent(model=model), "Go.", dir=workspace)
    result = model.requests[1].results[0]
    assert (result.count("zebra"), "grep finds all" in result) == (10, files > 10)


def test_a_reworded_tool_leaves_a_run_fresh(cli, workspace, monkeypatch):
    cli("run", "What is the TIMEOUT?", "--dir", workspace, "--model", "offline", "--id", "r")
    monkeypatch.setattr(search, "DESCRIPTION", "Other words.")
    result = cli("check", "r")
    assert "2 of 2 fresh" in result.stdout + result.stderr
