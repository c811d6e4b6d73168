"""`Agent(check=)`: an agent is done only once its command has passed."""

import pytest
from commands import need_bubblewrap, put, results, tree_of, without_bubblewrap
from support import call, delegate, everything_in, journal

from jitney import Agent, Hook, Limits, ScriptedModel, UsageError, workflow
from jitney.graphs.agent.nodes import finish
from jitney.graphs.agent.nodes.check import FAILED, NOT_RUN, REPAIRS, UNCHECKED

CHECK = "cat a.txt; touch made; mkdir -p __pycache__/x; grep -q good a.txt"
MEND = call("edit", path="a.txt", old="bad", new="good")


@pytest.fixture
def root(tmp_path):
    need_bubblewrap()
    return put(tmp_path / "w", {"a.txt": "bad\n", ".env": "SECRET"})


@pytest.fixture
def play(runtime, root):
    """Runs an agent in a workflow, and gives its status, its cause and its finding."""

    def play(script, check=CHECK, **settings):
        agent = Agent("fix", model=ScriptedModel(script), check=check, draft=True, **settings)

        @workflow
        async def job(ctx):
            found = await ctx.run("fix", agent, "Go.", on_failure="keep")
            return found.status, found.text

        return runtime.run(job, dir=root), agent.model

    return play


def passes(run, agent="fix"):
    return [check["passed"] for check in journal(run, agent, "check")]


@pytest.mark.parametrize("draft", [True, False])
def test_an_agent_is_sent_back_with_the_output_until_it_passes(runtime, root, draft):
    model = ScriptedModel(["Done.", MEND, "Mended."])
    agent = Agent(model=model, check=CHECK, draft=draft)
    run = runtime.run(agent, "Go.", dir=root, allow=[] if draft else ["write"])
    assert (run.status, run.answer, passes(run, "lead")) == ("done", "Mended.", [False, True])
    assert "bad\\n[exit status 1]" in str(model.requests[1].messages[-1])
    assert "+good" in run.diff() and "made" not in run.diff()
    assert sorted(tree_of(root)) == [".env", "a.txt"]


def test_a_leads_draft_is_applied_only_once_it_has_passed(runtime, root):
    write = call("write", path="b.txt", text="New.")
    model = ScriptedModel(lambda request: write if request.turn == 1 else "Done.")
    run = runtime.run(Agent(model=model, check=CHECK, draft=True), "Go.", dir=root)
    with pytest.raises(UsageError, match="is failed, so its draft has not passed its check"):
        run.apply()
    assert "+New." in run.diff() and not (root / "b.txt").exists()

    (root / "a.txt").write_text("good\n")
    assert run.retry().wait().apply() == ["b.txt"]


def test_after_its_repairs_it_ends_as_partial(play):
    run, model = play(lambda request: "Done.")
    status, text = run.answer
    assert status == "partial" and FAILED in text and "exit status 1" in text
    assert len(model.requests) == len(passes(run)) == 1 + REPAIRS


def test_with_no_turn_left_it_is_still_checked(play):
    run, _ = play(["Done."], limits=Limits(turns=1))
    assert run.answer[0] == "partial" and passes(run) == [False]


def test_a_check_that_is_not_installed_costs_no_repair(play):
    run, model = play(["Done."], check="no-such-program tests/")
    status, text = run.answer
    assert status == "partial" and NOT_RUN in text and "no-such-program: command not found" in text
    assert "virtual environment on the PATH" in text and len(model.requests) == 1


def test_a_check_that_hangs_is_stopped(play):
    check = "grep -q good a.txt || sleep 60"
    run, model = play(["Done.", MEND, "Done."], check=check, limits=Limits(tool_timeout=1))
    assert run.answer[0] == "done" and "stopped after 1 s" in str(model.requests[1].messages[-1])


def test_its_output_is_bounded_passes_the_hooks_and_holds_no_secret(play, tmp_path):
    class Mask(Hook):
        def after_tool(self, name, arguments, result, context):
            return result.replace("zanzibar", "***")

    run, _ = play(
        ["Done."],
        check="cat .env; seq 100000; echo zanz''ibar; false",
        hooks=[Mask()],
        limits=Limits(turns=1),
    )
    [check] = journal(run, "fix", "check")
    assert len(check["text"]) < 25_000 and check["text"].endswith("***\n[exit status 1]")
    stored = everything_in(tmp_path / "store")
    assert b"zanzibar" not in stored and b"SECRET" not in stored


def test_the_model_cannot_call_it_and_sub_agents_do_not_inherit_it(runtime, root):
    lead = [call("check", command="true"), delegate(look="Look."), MEND, "Done."]
    model = ScriptedModel(lambda r: lead[r.turn - 1] if r.agent == "lead" else "Seen.")
    run = runtime.run(Agent(model=model, check=CHECK, draft=True), "Go.", dir=root)
    assert run.status == "done" and "There is no tool" in results(run)[0]
    assert [passes(run, agent.id) for agent in run.agents] == [[True], []]


def test_an_edit_made_while_citations_are_mended_is_checked(play):
    spoil = call("edit", path="a.txt", old="good", new="bad")
    run, _ = play([MEND, "See a.txt:9.", spoil], limits=Limits(turns=3))
    assert run.answer[0] == "partial" and passes(run) == [False]


def test_an_agent_that_is_stopped_while_it_mends_citations_is_not_done(play):
    def script(request):
        if request.turn > 1:
            raise RuntimeError("The model is gone.")
        return "See a.txt:9."

    status, text = play(script)[0].answer
    assert status == "partial" and UNCHECKED in text


def test_a_resume_does_not_run_a_finished_check_again(runtime, root, monkeypatch):
    def fail(*_):
        raise OSError("The machine is gone.")

    agent = Agent(model=ScriptedModel([MEND, "Done."]), check=CHECK, draft=True)
    with monkeypatch.context() as patch:
        patch.setattr(finish, "end_agent", fail)
        run = runtime.run(agent, "Go.", dir=root)
    assert run.status == "stopped"
    assert run.resume().wait().status == "done" and passes(run, "lead") == [True]


def test_a_follow_up_is_checked_again(runtime, root):
    agent = Agent(model=ScriptedModel([MEND, "Done.", "Still."]), check=CHECK, draft=True)
    run = runtime.run(agent, "Go.", dir=root).send("Sure?").wait()
    assert run.answer == "Still." and passes(run, "lead") == [True, True]


@pytest.mark.parametrize("approves", [True, False])
def test_with_no_sandbox_it_waits_for_approval(play, monkeypatch, root, approves):
    without_bubblewrap(monkeypatch)
    run, _ = play([MEND, "Done."])
    [approval] = run.approvals
    assert (approval.tool, approval.arguments) == ("check", {"command": CHECK})
    (run.approve if approves else run.reject)(approval.id).wait()
    assert run.answer[0] == ("done" if approves else "partial")
    assert sorted(tree_of(root)) == [".env", "a.txt"]
