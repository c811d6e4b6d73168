"""The lead asks, and a person replies."""

import os
import pty

import pytest
from support import call, delegate

from jitney import Agent, ScriptedModel, UsageError, workflow

ASKING = [call("ask", question="Which country?"), lambda request: request.results[0]]


def test_a_question_waits_for_a_reply_in_text(runtime):
    model = ScriptedModel(ASKING)
    run = runtime.run(Agent(model=model), "Go", allow=["ask"])
    [question] = run.approvals
    assert (run.status, run.reason) == ("waiting", "It waits for a reply.")
    assert (question.question, question.is_question) == ("Which country?", True)
    with pytest.raises(UsageError, match="is a question"):
        run.approve(question.id)
    for wrong in (" ", {"country": "Spain"}):
        with pytest.raises(UsageError, match="reply with some text"):
            run.reply(question.id, wrong)
    assert run.approvals == [question]
    assert run.reply(question.id, "Spain").wait().answer == "Spain"
    assert len(model.requests) == 2
    with pytest.raises(UsageError, match="not waiting"):
        run.reply(question.id, "France")


def test_questions_of_one_turn_are_put_together_and_may_be_declined(runtime):
    asks = [call("ask", question=question) for question in ("Where?", "", "When?")]
    model = ScriptedModel([asks, lambda request: "|".join(request.results)])
    run = runtime.run(Agent(model=model), "Go", allow=["ask"])
    where, when = run.approvals
    assert run.reject(when.id, reason="Unknown").wait().approvals == [where]
    reply, empty, declined = run.reply(where.id, "Here").wait().answer.split("|")
    assert (reply, empty) == ("Here", "The question is empty.")
    assert "declined" in declined and "Unknown" in declined


def test_a_program_asks_too(runtime):
    model = ScriptedModel([call("python", code="print(ask('Where?').upper())"), ASKING[1]])
    run = runtime.run(Agent(model=model), "Go", allow=["ask"])
    assert run.reply(run.approvals[0].id, "Spain").wait().answer.strip() == "SPAIN"


@pytest.mark.parametrize("allow", [[], ["ask"]])
def test_only_a_lead_that_is_allowed_can_ask(runtime, allow):
    model = ScriptedModel({"lead": [delegate(a="Look"), "Done."], "a": ["Seen."]})
    runtime.run(Agent(model=model), "Go", allow=allow)
    can_ask = {r.agent for r in model.requests if "ask" in [tool["name"] for tool in r.tools]}
    assert can_ask == ({"lead"} if allow else set())


def test_an_approval_takes_no_reply(runtime):
    @workflow
    async def publish(ctx):
        await ctx.approve("publish", "Publish?")

    run = runtime.run(publish)
    with pytest.raises(UsageError, match="not a question"):
        run.reply("publish", "yes")
    with pytest.raises(UsageError, match=r"is not waiting for an approval \[Approval"):
        run.approve(run.approvals)
    assert (run.status, len(run.approvals)) == ("waiting", 1)


def test_the_command_replies(runtime, cli):
    run = runtime.run(Agent(model=ScriptedModel(ASKING)), "Go", allow=["ask"], id="r")
    words = ("reply", "r", run.approvals[0].id)
    assert f"jitney {' '.join(words)} TEXT" in cli("wait", "r", "--store", "store").stderr
    assert cli(*words, "--store", "store").returncode == 2
    assert cli(*words, "Spain", "--store", "store").returncode == 0
    assert run.wait().answer == "Spain"


@pytest.mark.parametrize("typed", ["n\nNot now\nSpain\n", "\x04"])
def test_on_a_terminal_the_command_asks_there_and_then(cli, monkeypatch, typed):
    moves = [[ASKING[0], call("ls")], lambda request: "|".join(request.results)]
    monkeypatch.setattr(
        "jitney.orchestrator.cli.model_flags.chosen_model", lambda *_: ScriptedModel(moves)
    )
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", 0) as keys, open(terminal) as stdin:
        keys.write(typed.encode())
        with open(os.dup(terminal), "w") as stderr, monkeypatch.context() as patch:
            patch.setattr("sys.stdin", stdin)
            patch.setattr("sys.stderr", stderr)
            done = cli("run", "Go", "--allow", "ask", "--approve", "ls")
    if typed == "\x04":
        assert done.returncode == 3
    else:
        assert done.returncode == 0
        assert "Spain|The user rejected" in done.stdout and "Not now" in done.stdout
