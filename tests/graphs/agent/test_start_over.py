"""A retry starts from what the failed attempt started from."""

import os

import pytest
from support import call, delegate, journal, store_of

from jitney import Agent, ScriptedModel, workflow

BOOK = call("edit", path="ledger", old="END", new="refund\nEND")


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ws").mkdir()
    (tmp_path / "ws/ledger").write_text("END\n")
    return tmp_path / "ws/ledger"


def failing(times, moves, meanwhile=lambda: None):
    """A script whose first attempts make these moves and then fail."""
    attempts = []
    pending = [meanwhile]

    def play(request):
        if request.turn == 1:
            attempts.append(request)
        if request.turn <= len(moves):
            return moves[request.turn - 1]
        while pending:
            pending.pop()()
        return "Booked." if len(attempts) > times else ""

    return play


def book(runtime, ledger, scripts, **settings):
    @workflow
    async def refund(ctx):
        agent = Agent(model=ScriptedModel(scripts), **settings)
        finding = await ctx.run("book", agent, "Go.", retries=2, on_failure="keep")
        if agent.draft:
            await ctx.apply("apply", finding)
        return finding.cause

    return runtime.run(refund, dir=ledger.parent, allow=["write"])


@pytest.mark.parametrize("draft", [False, True])
def test_each_attempt_starts_without_the_edits_of_the_last(runtime, ledger, draft):
    moves = [call("ls"), BOOK, delegate(helper="Go.")]
    helper = [call("write", path="new/receipt", text="1"), "Ok."]
    run = book(runtime, ledger, {"book": failing(2, moves), "*": helper}, draft=draft)
    assert ledger.read_text() == "refund\nEND\n" and (ledger.parent / "new/receipt").exists()
    assert not any("new/" in each["text"] for each in journal(run, "book", "result"))
    assert run.rollback() == ["ledger", "new/receipt"]
    assert os.listdir(ledger.parent) == ["ledger"]


def test_what_others_wrote_beside_its_edit_is_kept(runtime, ledger):
    def add_a_sale():
        ledger.write_text(ledger.read_text().replace("END", "sale\nEND"))

    book(runtime, ledger, failing(1, [BOOK], add_a_sale))
    assert ledger.read_text() == "sale\nrefund\nEND\n"


def test_it_does_not_try_again_on_top_of_an_edit_that_cannot_be_undone(runtime, ledger):
    run = book(runtime, ledger, failing(1, [BOOK], lambda: ledger.write_text("refunded\nEND\n")))
    assert "cannot be undone" in run.answer and "same lines of ledger" in run.answer
    assert ledger.read_text() == "refunded\nEND\n"


def test_a_sub_agent_is_undone_in_the_draft_that_it_shares(runtime, ledger):
    lead = [call("write", path="own", text="1"), delegate(book="Go."), "Done.", "Done."]
    model = ScriptedModel({"lead": lead, "book": failing(1, [BOOK])})
    run = runtime.run(Agent(model=model, draft=True), "Go.", dir=ledger.parent)
    assert run.retry().wait().apply() == ["ledger", "own"]
    assert ledger.read_text() == "refund\nEND\n"


def test_many_edits_of_one_file_keep_few_versions_and_are_all_undone(runtime, ledger):
    run = book(runtime, ledger, failing(1, [[BOOK] * 20]))
    assert ledger.read_text() == "refund\n" * 20 + "END\n"
    assert len(store_of(runtime).record(run.id).scope.select("contents")) <= 4


@pytest.mark.parametrize("draft", [False, True])
def test_a_retry_of_an_agent_that_is_done_takes_back_even_an_applied_draft(runtime, ledger, draft):
    run = book(runtime, ledger, failing(0, [BOOK]), draft=draft)
    assert run.retry("book").wait().status == "done"
    assert len(journal(run, "book", "result")) == 2
    assert ledger.read_text() == "refund\nEND\n"


def test_a_fork_has_the_draft_as_it_was_at_its_turn_even_before_a_retry(runtime, ledger):
    agent = Agent(model=ScriptedModel([BOOK, BOOK, "Ok."]), draft=True)
    run = runtime.run(agent, "Go.", dir=ledger.parent)
    assert run.retry("lead").wait().status == "done"
    fork = run.fork(turn=2)
    assert (run.diff().count("+refund"), fork.diff().count("+refund")) == (2, 1)
    run.delete()
    fork.apply()
    assert ledger.read_text() == "refund\nEND\n"
