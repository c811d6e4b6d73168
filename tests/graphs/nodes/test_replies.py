"""Replies that are not quite as the API describes them."""

import pytest
from messages_api import CLAUDE, refuses, says, use
from support import delegate, journal

from jitney import Agent, ScriptedModel

WRITTEN = '<tool_call>\n{"name": "read", "arguments": {"path": "a.txt"}}\n</tool_call>'


@pytest.mark.parametrize(
    ("call", "stop", "runs"),
    [
        (use("ls"), "end_turn", True),
        (use("ls", _unparsed='{"path": "sr'), "end_turn", False),
        (use("ls"), "stop_sequence", False),
        (use("ls"), "max_tokens", False),
    ],
)
def test_a_call_runs_if_it_is_whole_and_the_model_got_to_its_end(
    runtime, serve, workspace, call, stop, runs
):
    api = serve(lambda body: says(call, stop=stop) if len(api.bodies) == 1 else says("Done."))
    run = runtime.run(Agent(model=CLAUDE), "Go.", dir=workspace)
    assert (run.status, len(journal(run, kind="result"))) == ("done", runs)


@pytest.mark.parametrize(
    "text",
    [
        WRITTEN,
        f"Let me look.\n\n{WRITTEN}\n",
        "<tool_call>\n<function=read>\n<parameter=path>a</parameter>\n</function>\n</tool_call>",
        '<function_calls>\n<invoke name="read">\n</invoke>\n</function_calls>',
        '[TOOL_CALLS][{"name": "read", "arguments": {}}]',
        '[TOOL_CALLS]read[ARGS]{"path": "a"}',
        '{"name": "read", "parameters": {"path": "a"}}',
    ],
)
def test_a_call_written_as_text_is_sent_back(runtime, text):
    model = ScriptedModel({"lead": [delegate(s="Read a.txt"), "End."], "s": [text, "Alpha."]})
    run = runtime.run(Agent(model=model), "Go.")
    assert run.findings[0].text == "Alpha.\n"
    assert "did not run" in journal(run, "s", "notice")[0]["text"]


@pytest.mark.parametrize(
    "text",
    [
        f"The format is:\n```\n{WRITTEN}\n```\nSee [the docs]",
        f"The log holds\n{WRITTEN}\nwhich is the fault.",
        WRITTEN.replace("read", "get_weather"),
        '{"name": "read", "size": 3}',
    ],
)
def test_a_call_that_is_only_quoted_is_an_answer(runtime, text):
    run = runtime.run(Agent(model=ScriptedModel([text])), "Go.")
    assert (run.status, run.answer) == ("done", text)


def test_an_agent_that_can_only_write_calls_fails_and_says_why(runtime):
    model = ScriptedModel(lambda request: WRITTEN)
    run = runtime.run(Agent(model=model), "Go.")
    assert (run.status, len(model.requests)) == ("failed", 3)
    assert "chat template" in run.reason


def test_a_fault_of_the_account_stops_the_run_and_fails_no_agent(runtime, serve):
    def answer(body):
        if len(api.bodies) == 1:
            return says(use("delegate", tasks=[{"name": "s", "brief": "Look."}]))
        return refuses(400, "invalid_request_error", details={"error_code": "cmek_key_disabled"})

    api = serve(answer)
    run = runtime.run(Agent(model=CLAUDE), "Go.", id="r")
    assert run.status == "stopped" and "cmek_key_disabled" in run.reason
    api.answer = lambda body: says("Done.")
    run = runtime.run(Agent(model=CLAUDE), "Go.", id="r")
    assert [run.status, run.findings[0].status] == ["done", "done"]
