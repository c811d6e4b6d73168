"""A program's `delegate`, with a schema for the answers and no tools."""

import pytest
from support import call

from jitney import Agent, ScriptedModel

TOPIC = {"type": "object", "properties": {"topic": {"enum": ["a", "b"]}}, "required": ["topic"]}
TASKS = [{"name": "t", "brief": "Sort it."}]


def printed(runtime, *programs, script=(), **settings):
    lead = [*(call("python", code=code) for code in programs), lambda request: request.results[0]]
    model = ScriptedModel({"lead": lead, "*": script})
    answer = runtime.run(Agent(model=model, **settings), "Go.").answer
    return answer, [request for request in model.requests if request.agent != "lead"]


def test_the_answers_are_checked_and_repaired_and_the_requests_are_bare(runtime):
    code = f"print(delegate({TASKS}, schema={TOPIC}, tools=False)[0]['value'])"
    answer, requests = printed(runtime, code, script=['{"topic": "c"}', '{"topic": "b"}'])
    assert answer.startswith("{'topic': 'b'}")
    assert not requests[0].tools and len(requests[0].system[0]["text"]) < 150
    assert "$.topic: 'c' is not one of ['a', 'b']" in requests[1].text


def test_a_paid_finding_is_not_given_for_another_schema(runtime):
    first = f"delegate({TASKS}, schema={{'type': 'integer'}}); 1 / 0"
    second = f"print(delegate({TASKS}, schema={{'type': 'number'}})[0]['value'])"
    answer, requests = printed(runtime, first, first, second, script=["7"])
    assert answer.startswith("7") and len(requests) == 2 and requests[0].tools


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (f"{TASKS}, schema={{'type': 'text'}}", "The schema cannot be used: $.type"),
        (f"{TASKS}, schema={{'$ref': 'label.json'}}", "which it does not hold"),
        (f"{TASKS}, schema={{'title': 'x' * 30_000}}", "may have 20,000"),
        (f"{[TASKS[0] | {'agent': 'checker'}]}, tools=False", "A named agent has its own"),
    ],
)
def test_a_call_that_cannot_be_served_starts_nobody(runtime, arguments, cause):
    answer, requests = printed(runtime, f"delegate({arguments})", sub_agents=[Agent("checker")])
    assert cause in answer and not requests
