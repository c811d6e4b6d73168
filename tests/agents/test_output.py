"""Typed results of any type."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from support import Strict, call

from jitney import Agent, UsageError, workflow


class Clause(BaseModel):
    number: int


@dataclass
class Term:
    ends: date


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (list[Clause], '```json\n[{"number": 1}]\n```', [Clause(number=1)]),
        (dict[str, Term], '{"a": {"ends": "2030-01-02"}}', {"a": Term(date(2030, 1, 2))}),
        (Clause | None, "null", None),
        (Literal["yes", "no"], '"no"', "no"),
        (Literal["yes", "no"], "no\n", "no"),
        (str, "42", "42"),
        (bool, "false", False),
    ],
)
def test_an_answer_and_a_finding_have_the_agents_type(runtime, output, text, value):
    agent = Agent("typed", model=Strict([text]), output=output)
    tasks = [{"name": "a", "brief": "Go", "agent": "typed"}]
    lead = Agent(model=Strict([call("delegate", tasks=tasks), "Done."]), sub_agents=[agent])

    @workflow
    async def job(ctx):
        return (await ctx.run("a", agent, "Go")).value == value

    assert runtime.run(agent, "Go").answer == value
    assert runtime.run(lead, "Go").findings[0].value == value
    assert runtime.run(job).answer is True


def test_a_reply_that_does_not_fit_is_sent_back_with_its_problems(runtime):
    model = Strict(["[]", '[{"number": 2}]'])
    agent = Agent(model=model, output=Annotated[list[Clause], Field(min_length=1)])

    assert runtime.run(agent, "Go").answer == [Clause(number=2)]
    assert '"minItems": 1' in model.requests[0].system[0]["text"]
    assert "at least 1 item" in model.requests[1].text


@pytest.mark.parametrize(
    "output", [{"type": "object"}, "Clause", [Clause], Clause(number=1), threading.Thread, Callable]
)
def test_what_is_no_type_of_json_is_refused_before_the_run(runtime, output):
    with pytest.raises(UsageError, match="output takes a type that pydantic can read"):
        runtime.run(Agent(model=Strict([]), output=output), "Go")
    assert runtime.runs() == []
