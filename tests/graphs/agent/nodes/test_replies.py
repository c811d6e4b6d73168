"""Replies that are not quite as the API describes them."""

import json

import pytest
from messages_api import CLAUDE, refuses, says, use
from PIL import Image
from support import delegate, filler, journal

from jitney import Agent, Compression, Limits, Model, ScriptedModel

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


def test_a_refusal_gives_its_category(runtime, serve):
    details = {"type": "refusal", "category": "cyber", "explanation": "Looks like\x1b\nmalware"}
    serve(lambda body: says("Sure", stop="refusal", stop_details=details))
    model = Model(CLAUDE, fallback="anthropic:claude-opus-5-6")
    run = runtime.run(Agent(model=model), "Go.")
    [fallback] = [event for event in run.events() if event.kind == "fallback"]
    assert run.status == "failed"
    for said in (run.reason, fallback.data["cause"]):
        assert "declined" in said and "cyber: Looks like malware" in said


@pytest.mark.parametrize("thought", ["", "The pool is small."])
def test_an_agent_that_only_thinks_and_calls_leaves_what_it_found(
    runtime, serve, workspace, thought
):
    def answer(body):
        thinking = {"type": "thinking", "thinking": thought, "signature": "s"}
        turn = len(body["messages"]) // 2
        if "Go." not in str(body["messages"][0]):
            first = "Let me look." if turn == 0 else thinking
            return says(first, use("read", path=["Makefile", "src/app.py", "src/db.py"][turn]))
        return says("End." if turn else use("delegate", tasks=[{"name": "s", "brief": "Look."}]))

    api = serve(answer)
    run = runtime.run(Agent(model=CLAUDE, limits=Limits(sub_turns=3)), "Go.", dir=workspace)
    [finding] = run.findings
    assert (finding.status, finding.cause) == ("partial", "it ran out of turns")
    for part in ("Let me look.", "src/app.py", "TIMEOUT = 30", "POOL = 5", thought):
        assert part in finding.text
    assert "POOL" not in str(api.bodies[-1])  # the lead is told of the finding, not shown it


def images_in(body):
    return json.dumps(body).count('"type": "image"')


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for n in range(9):
        Image.new("RGB", (4, 4), (n, 0, 0)).save(folder / f"{n}.png")
    return folder


@pytest.mark.parametrize(
    ("refusal", "most", "sent"),
    [
        (refuses(413, "request_too_large"), 2, [0, 1, 2, 3, 1]),
        (refuses(413, "request_too_large"), 0, [0, 1, 0, 1, 0, 1, 0]),
        (refuses(400, "invalid_request_error", "Too much media"), 2, [0, 1, 2, 3, 1]),
    ],
)
def test_images_that_make_a_request_too_large_go_and_the_budget_stays(
    runtime, serve, pictures, refusal, most, sent
):
    def answer(body):
        if images_in(body) > most:
            return refusal
        turn = len(body["messages"]) // 2
        return says(use("read", path=f"{turn}.png") if turn < 3 else "Done.")

    api = serve(answer)
    run = runtime.run(Agent(model=CLAUDE), "Go.", dir=pictures)
    assert (run.status, list(map(images_in, api.bodies))) == ("done", sent)
    assert "images left out" in str(api.bodies[-1])
    assert len(journal(run, kind="budget")) == 1

    run.send("And now?")  # the view is read again from the journal
    runtime.work(Agent(model=CLAUDE), until_idle=True)
    assert list(map(images_in, api.bodies[len(sent) :])) == sent[-1:]


def test_a_summary_that_its_images_make_too_large_leaves_the_budget_alone(runtime, serve, pictures):
    def answer(body):
        if "<summary_request>" in str(body):
            return refuses(413, "request_too_large") if images_in(body) else says("So far.")
        if "<summary>" in str(body):
            return says("Done.")
        return says(filler("a", 3_000), use("read", path=f"{len(api.bodies)}.png"), prompt=0)

    api = serve(answer)
    compression = Compression(context_budget=12_000, never_clear=["read"])
    agent = Agent(model=CLAUDE, builtin_tools=["read"], compression=compression)
    run = runtime.run(agent, "Go.", dir=pictures)
    asked = [images_in(body) > 0 for body in api.bodies if "<summary_request>" in str(body)]
    assert (run.status, asked, len(journal(run, kind="budget"))) == ("done", [True, False], 1)


def test_a_request_too_large_with_no_images_lowers_the_budget(runtime, serve):
    def answer(body):
        if len(str(body)) > 40_000:
            return refuses(413, "request_too_large")
        is_first = len(api.bodies) == 1
        return says(filler("a", 40_000), use("ls"), prompt=0) if is_first else says("Done.")

    api = serve(answer)
    run = runtime.run(Agent(model=CLAUDE), "Go.")
    assert run.status == "done" and journal(run, kind="budget")[-1]["window"] < 40_000
