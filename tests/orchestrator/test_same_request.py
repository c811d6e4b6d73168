"""An id gives the answer to what was asked, or an error."""

from dataclasses import replace

import pytest
from pydantic import BaseModel

from jitney import Agent, Hook, Runtime, ScriptedModel, UsageError

call = ScriptedModel.call


class City(BaseModel):
    name: str


def look_up() -> str:
    """Looks it up."""
    return ""


@pytest.fixture
def agent():
    return Agent("guide", model=ScriptedModel(["Paris.", "Madrid.", "Rome."]))


@pytest.mark.parametrize(
    ("changes", "options", "what"),
    [
        ({"instructions": "Answer in German."}, {}, "instructions"),
        ({"output": City}, {}, "output type"),
        ({"model": "offline"}, {}, "model"),
        ({"sub_model": "offline"}, {}, "model"),
        ({"tools": [look_up]}, {}, "tools"),
        ({"sub_agents": [Agent("reader")]}, {}, "sub-agents"),
        ({"preload": ["a.md"]}, {}, "preloaded"),
        ({"hooks": [Hook()]}, {}, "hooks"),
        ({}, {"allow": ["write"]}, "permissions"),
        ({}, {"allow_hosts": ["example.test"]}, "hosts"),
        ({}, {"memory": "team"}, "memory"),
    ],
)
def test_another_request_does_not_get_the_stored_answer(runtime, agent, changes, options, what):
    runtime.run(agent, "France?", id="r")

    for start in (runtime.run, runtime.submit):
        with pytest.raises(UsageError, match=rf"Run r exists, with another .*{what}.*new id"):
            start(replace(agent, **changes), "France?", id="r", **options)
    assert runtime.run(agent, "France?", id="r", max_cost=1).answer == "Paris."


def test_the_offline_answer_does_not_pass_for_that_of_the_default_model(runtime, tmp_path):
    with Runtime(tmp_path / "store", model="offline") as keyless:
        keyless.run(Agent(), "France?", id="r")

    with pytest.raises(UsageError, match="another model"):
        runtime.run(Agent(), "France?", id="r")


def test_submit_does_not_pass_off_a_queued_run_as_another_request(runtime, agent):
    runtime.submit(agent, "France?", id="r")

    with pytest.raises(UsageError, match="another set of instructions"):
        runtime.submit(replace(agent, instructions="Be brief."), "France?", id="r")


def test_an_unfinished_run_takes_the_callers_instructions(runtime, agent):
    runtime.submit(replace(agent, instructions="Write French."), "France?", id="r")
    german = replace(agent, instructions="Write German.")

    assert [runtime.run(german, "France?", id="r").answer for _ in "ab"] == ["Paris."] * 2
    [request] = agent.model.requests
    assert "Write German." in str(request.system)


def test_findings_do_not_pass_for_those_of_other_instructions(runtime):
    task = {"name": "a", "brief": "Translate.", "agent": "translator"}
    lead = [call("delegate", tasks=[task]), call("look_up"), "Done."]
    model = ScriptedModel({"lead": lead, "a": ["Salut."]})

    def chief(instructions):
        translator = Agent("translator", instructions=instructions)
        return Agent(model=model, tools=[look_up], approve=["look_up"], sub_agents=[translator])

    assert runtime.run(chief("Write French."), "Go.", id="r").status == "waiting"
    with pytest.raises(UsageError, match="instructions for 'translator'"):
        runtime.run(chief("Write German."), "Go.", id="r")


def test_the_same_call_after_follow_ups_gives_the_first_answer(runtime, agent):
    run = runtime.run(agent, "France?", id="r")
    assert run.send("Spain?").wait().answer == "Madrid."

    again = runtime.run(agent, "France?", id="r")
    assert again.answer == runtime.submit(agent, "France?", id="r").answer == "Paris."
    assert again.send("Italy?").wait().answer == runtime.get("r").answer == "Rome."
    assert runtime.run(agent, "France?", id="r").answer == "Paris."


def test_only_the_call_that_works_on_a_follow_up_gives_its_answer(runtime):
    model = ScriptedModel(['{"name": "Paris"}', '{"name": "Madrid"}'])
    agent = Agent("guide", model=model, output=City)
    runtime.run(agent, "France?", id="r").send("Spain?")

    assert runtime.submit(agent, "France?", id="r").answer == City(name="Paris")
    assert runtime.run(agent, "France?", id="r").answer == City(name="Madrid")
    assert runtime.run(agent, "France?", id="r").answer == City(name="Paris")


def test_the_same_command_after_a_follow_up_prints_the_first_answer(cli, workspace):
    command = ("run", "What is TIMEOUT?", "--dir", workspace, "--model", "offline", "--id", "r")
    first = cli(*command).stdout

    assert cli("send", "r", "What is POOL?").stdout != first
    assert cli(*command).stdout == first
