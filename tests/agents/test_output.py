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


@pytest.mark.parametrize(
    "text",
    [
        'I checked the file.\n\n{"number": 1}',
        '[The file](a.txt) says so:\n{\n  "number": 1\n}\n[1] is my source.',
        'It reads:\n```python\nx = 1\n```\nSo:\n```json\n{"number": 1}\n```',
        '{"number": 1}\nas in\n```python\n{"number": 2}\n```',
        '```JSON\r\n{"number": 1}\r\n```',
    ],
)
def test_a_result_among_other_text_needs_no_repair(runtime, text):
    model = Strict([text])
    assert runtime.run(Agent(model=model, output=Clause), "Go").answer == Clause(number=1)
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "text",
    [
        'A draft:\n{"number": 2}\nThe result:\n{"number": "none"}',
        '{"parts": [\n{"number": 2}\n',
        'It is not {"number": 2}',
        "[" * 5_000,
    ],
    ids=["a draft", "a part", "a mention", "too deep"],
)
def test_json_that_is_not_the_result_does_not_pass_for_it(runtime, text):
    model = Strict([text, '{"number": 1}'])
    assert runtime.run(Agent(model=model, output=Clause), "Go").answer == Clause(number=1)


def test_a_reply_that_does_not_fit_is_sent_back_with_its_problems(runtime):
    model = Strict(["[]", '[{"number": 2}]'])
    agent = Agent(model=model, output=Annotated[list[Clause], Field(min_length=1)])

    assert runtime.run(agent, "Go").answer == [Clause(number=2)]
    assert '"minItems":1' in model.requests[0].system[0]["text"]
    assert "at least 1 item" in model.requests[1].text


@pytest.mark.parametrize(
    "output", [{"type": "object"}, "Clause", [Clause], Clause(number=1), threading.Thread, Callable]
)
def test_what_is_no_type_of_json_is_refused_before_the_run(runtime, output):
    with pytest.raises(UsageError, match="output takes a type that pydantic can read"):
        runtime.run(Agent(model=Strict([]), output=output), "Go")
    assert runtime.runs() == []
