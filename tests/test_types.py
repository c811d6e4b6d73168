"""What a type checker knows of a user's program, and that it is so at run time."""

import asyncio
import dataclasses
import os
import subprocess
import sys
from datetime import date
from pathlib import Path

import pytest
from pydantic import BaseModel

import jitney
from jitney import Agent, Finding, Run, ScriptedModel, UsageError, workflow
from jitney.agents.agent import AgentKeywords


class Due(BaseModel):
    day: date


@workflow
async def plan(ctx) -> list[Due]:
    return [Due(day=date(2030, 1, 2))]


def test_mypy_sees_the_types_and_the_mistakes_of_a_program(tmp_path):
    # To read our dependencies would take most of the time, and no type in the program is theirs.
    flags = ["--strict", "--no-site-packages", "--follow-imports=silent", "--cache-dir=/dev/null"]
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, Path(__file__).with_name("typed_program.py")],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(Path(jitney.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert checked.stdout.startswith("Success"), checked.stdout + checked.stderr


def test_the_constructor_that_mypy_sees_has_the_fields_of_an_agent():
    fields = {field.name: field.type for field in dataclasses.fields(Agent)}
    del fields["name"], fields["output"]
    assert AgentKeywords.__annotations__.keys() == fields.keys()
    differing = [name for name in fields if AgentKeywords.__annotations__[name] != fields[name]]
    assert differing == ["sub_agents"]  # a graph may be given, and is kept as an Agent


def test_annotations_with_parameters_work_at_run_time():
    assert Agent[Due](output=Due) == Agent(output=Due)
    assert Run[Due].__args__ == Finding[Due].__args__ == (Due,)


def test_get_restores_the_type_of_the_answer(runtime):
    agent = Agent("planner", output=list[Due], model=ScriptedModel(['[{"day": "2030-01-02"}]']))
    for target, arguments in ((agent, ["Plan."]), (plan, [])):
        id = runtime.run(target, *arguments).id
        assert runtime.get(id).answer == [{"day": "2030-01-02"}]
        assert runtime.get(id, target).answer == [Due(day=date(2030, 1, 2))]
        assert asyncio.run(runtime.aget(id, target)).answer == [Due(day=date(2030, 1, 2))]


def test_get_refuses_the_target_of_another_run(runtime):
    id = runtime.run(plan).id
    for other in (Agent("other"), Agent("plan")):
        with pytest.raises(UsageError, match="is of the workflow 'plan'"):
            runtime.get(id, other)
    with pytest.raises(UsageError, match="an Agent or a @workflow function, not 'plan'"):
        runtime.get(id, "plan")
