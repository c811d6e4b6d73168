"""`run.fork` copies a run as it was, and the copy buys only what is new."""

import asyncio
from dataclasses import replace

import pytest
from redo_support import ANSWER, Numbering, all_rows, last_results
from support import Strict, call, delegate, filler, store_of

from jitney import Agent, Compression, ScriptedModel, UsageError, tool, workflow
from jitney.memory_store import upgrades
from jitney.memory_store.run.copying import COPIED, NOT_COPIED


def note(text, path="/notes/plan.md"):
    return call("write", path=path, text=text)


def test_every_table_of_a_run_is_copied_or_has_a_reason_not_to_be():
    """A new table needs a step in `COPIED` or a line in `NOT_COPIED`, and a thought for retries."""
    assert sorted([*COPIED, *NOT_COPIED]) == sorted(upgrades.run_tables())


def test_a_fork_at_a_turn_has_the_notes_of_then_and_outlives_its_source(anywhere):
    sent = []

    def mail(to: str) -> str:
        """Sends a mail."""
        sent.append(to)
        return "Sent."

    script = [
        [note("First."), note("Kept.", "/notes/gone.md"), note("1", "/outputs/a.txt")],
        [call("mail", to="ann"), delegate(early="Go.")],
        [note("Second."), note("Late.", "/notes/late.md"), note("2", "/outputs/a.txt")],
        [call("python", code="import os; os.remove('/notes/gone.md')"), delegate(late="Go.")],
        "The end.",
    ]
    model = Numbering({"lead": script})
    run = anywhere.run(model.agent(tools=[mail]), "Go.", tenant="acme", files={"in.txt": "Given."})
    model.bought()
    spent = anywhere.spent("acme")
    copy = run.fork(turn=3, id="b")
    assert (copy.id, copy.status, copy.tenant, copy.cost) == ("b", "stopped", "acme", 0)
    assert (run.answer, anywhere.spent("acme")) == ("The end.", spent)
    run.delete()
    assert [(f.agent, f.text) for f in copy.findings] == [("early", "early #1\n")]
    assert dict(copy._record.notes("lead").scan()) == {"plan.md": "First.", "gone.md": "Kept."}
    script[2:] = [[call("read", path=p) for p in ("in.txt", "/outputs/a.txt")], last_results]
    answer = copy.send("Another way.").wait().answer
    assert "Given." in answer and answer.endswith("1")
    assert "Another way." in model.requests[0].text and "Second." not in model.requests[0].text
    assert (model.bought(), sent) == ([("lead", 3), ("lead", 4)], ["ann"])
    assert anywhere.spent("acme") == pytest.approx(spent + copy.cost)


def test_at_every_turn_the_copy_sends_the_request_that_its_source_sent(runtime):
    @tool(read_only=True)
    def fetch(n: int) -> str:
        """Gives a page."""
        return filler(f"page {n}", 5_000)

    turns = [[filler("thought", 1_500), note(f"Plan {n}."), call("fetch", n=n)] for n in range(12)]
    model = Strict([*turns, "Done."])
    agent = Agent(model=model, tools=[fetch], compression=Compression(context_budget=12_000))
    run = runtime.run(agent, "Go.")
    original = model.of("lead")
    assert model.summaries
    for turn in (1, 2, 6, 9, 13):
        model.requests.clear()
        assert run.fork(turn=turn).resume().wait().answer == "Done."
        assert model.of("lead") == original[turn - 1 :] and not model.rejected


def test_the_first_call_may_give_another_model_and_instructions_but_drops_no_approval(runtime):
    def agent(model, instructions, **settings):
        helper = Agent("helper", instructions=instructions)
        return Agent("boss", model=model, sub_agents=[helper], **settings)

    tasks = [{"name": "a", "brief": "A", "agent": "helper"}]
    old = ScriptedModel({"lead": [call("delegate", tasks=tasks), "Old."], "a": ["Found."]})
    run = runtime.run(agent(old, "Be brief.", approve=["ls"]), "Go.")
    run.fork(turn=2, id="b")
    run.fork(turn=2, id="c")
    copy = runtime.run(agent("offline", "Be full."), "Go.", id="b")
    assert [approval.tool for approval in copy.approvals] in ([], ["ls"]) and run.answer == "Old."
    assert copy._record.state().spec.terms.models["model"].name == "offline"
    assert copy._record.state().spec.terms.approve == ["ls"]
    waiting = runtime.run(agent(ScriptedModel([None, call("ls")]), "Be brief."), "Go.", id="c")
    assert waiting.status == "waiting"
    with pytest.raises(UsageError, match="another model"):
        runtime.run(agent("offline", "Be brief."), "Go.", id="c")


def test_a_decision_on_a_later_call_does_not_approve_the_copys(anywhere):
    published = []

    @tool(approval=True)
    def publish(title: str) -> str:
        """Publishes."""
        published.append(title)
        return "Done."

    script = [call("publish", title="one"), call("publish", title="two"), "Done."]
    run = anywhere.run(Agent(model=ScriptedModel(script), tools=[publish]), "Go.")
    while run.approvals:
        run.approve(run.approvals[0].id).wait()
    script[1] = call("publish", title="unseen")
    copy = run.fork(turn=2).resume().wait()
    assert [each.arguments for each in copy.approvals] == [{"title": "unseen"}]
    assert published == ["one", "two"]


def test_later_messages_and_their_files_are_left_out(runtime):
    model = ScriptedModel(lambda request: f"Turn {request.turn}.")
    run = runtime.run(Agent(model=model), "Go.", files={"a.txt": "A"})
    run.send("Second?").wait().send("Third?", files={"b.txt": "B"}).wait()
    copy = run.fork(turn=2).resume().wait()
    assert copy.answer == "Turn 2." and "Third?" not in model.requests[-1].text
    assert [row["path"] for row in copy._record.uploads.listing()] == ["a.txt"]
    assert run.fork().send("Fourth?").wait().answer == "Turn 4."


def test_a_fork_at_a_sub_agents_turn_keeps_its_siblings_whole(anywhere):
    async def late(request):
        await asyncio.sleep(0.1)
        return call("ls", path="/notes")

    script = {
        "lead": [delegate(a="A", b="B"), delegate(c="C"), last_results],
        "a": [note("Half.", "/findings/a.md"), ANSWER],
        "b": [late, ANSWER],
    }
    model = Numbering(script)
    run = anywhere.run(model.agent(), "Go.")
    model.bought()
    copy = run.fork(agent="a", turn=2).resume().wait()
    assert model.bought() == [("a", 2), ("lead", 2), ("c", 1), ("lead", 3)]
    assert [f.text for f in copy.findings] == ["Half.\n\na #2\n", "b #1\n", "c #2\n"]


def test_a_fork_before_a_retry_has_the_findings_of_then(runtime):
    model = Numbering({"lead": [delegate(a="A"), "One.", "Two."]})
    run = runtime.run(model.agent(), "Go.").retry("a").wait()
    model.bought()
    copy = run.fork(turn=2)
    assert [f.text for f in copy.findings + run.findings] == ["a #1\n", "a #2\n"]
    assert copy.findings[0].file.read_text() == "a #1\n"
    assert copy.fork().resume().wait().answer == "One." and model.bought() == [("lead", 2)]


def pipeline(model, done, wording="Report."):
    agent = model.agent()

    async def step(name, seconds=0):
        await asyncio.sleep(seconds)
        done.append(name)
        return name

    @workflow
    async def pipeline(ctx):
        await ctx.step("list", step, "list")
        found = await ctx.map("fix", agent, dict.fromkeys("ab", "Look."), inputs={"rule": "Hm."})
        report, _ = await asyncio.gather(
            ctx.run("report", agent, wording, inputs=found), ctx.step("mail", step, "mail", 0.1)
        )
        await ctx.approve("publish", "Publish?")
        await ctx.step("send", step, "send")
        return report.text

    return pipeline


@pytest.mark.parametrize(
    ("point", "agents", "steps"),
    [
        ({"key": "list"}, ["fix/a", "fix/b", "report"], ["list", "mail", "send"]),
        ({"key": "fix"}, ["fix/a", "fix/b", "report"], ["mail", "send"]),
        ({"key": "fix/b"}, ["fix/b", "report"], ["mail", "send"]),
        ({"agent": "fix/b", "turn": 1}, ["fix/b", "report"], ["mail", "send"]),
        ({"key": "report"}, ["report"], ["send"]),
        ({"key": "publish"}, [], ["send"]),
    ],
)
def test_a_workflows_copy_does_only_the_key_and_what_came_after_it(
    anywhere, caplog, point, agents, steps
):
    model = Numbering()
    done = []
    run = anywhere.run(pipeline(model, done)).approve("publish").wait()
    model.bought()
    done.clear()
    copy = run.fork(**point)
    run.delete()
    assert not copy.approvals and copy.resume().wait().status == "waiting"
    assert copy.approve("publish").wait().status == "done"
    assert (sorted(id for id, _ in model.bought()), done) == (agents, steps)
    assert "no longer comes" not in caplog.text


def test_new_code_goes_on_with_a_copy(runtime):
    model = Numbering()
    run = runtime.run(pipeline(model, []))
    run.fork(key="report", id="b")
    model.bought()
    copy = runtime.run(pipeline(model, [], "Report in French."), id="b")
    assert "in French" in model.requests[0].text and model.bought() == [("report", 1)]
    assert (copy.status, run.status) == ("waiting", "waiting")


def test_a_copy_takes_another_value_for_a_signal_and_keeps_the_earlier_ones(runtime):
    @workflow
    async def order(ctx):
        return [await ctx.receive(key) for key in "abc"]

    run = runtime.run(order)
    for key in "abc":
        run.signal(key, 1).wait()
    copy = run.fork(key="b").signal("b", 2).signal("c", 3).resume().wait()
    assert (run.answer, copy.answer) == ([1, 1, 1], [1, 2, 3])


def test_a_fork_at_the_step_that_failed(runtime):
    divisors = [0, 1]

    @workflow
    async def job(ctx):
        await ctx.step("first", int)
        return await ctx.step("divide", lambda: 6 / divisors.pop(0))

    assert runtime.run(job).fork(key="divide").resume().wait().answer == 6


def test_a_graph_that_waits_goes_on_from_its_checkpoint(anywhere):
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    effects = []
    graph = StateGraph(dict).add_node("pay", lambda _: {"paid": effects.append("paid")})
    graph.add_node("ask", lambda _: {"said": interrupt("Well?")})
    compiled = graph.add_edge(START, "pay").add_edge("pay", "ask").compile()

    @workflow
    async def job(ctx):
        return await ctx.step("graph", compiled, {"n": 0})

    copy = anywhere.run(job).fork().resume().wait()
    assert len(copy.approvals) == 1
    assert (copy.reply("graph", "Yes").wait().answer, effects) == ({"said": "Yes"}, ["paid"])


def test_a_copy_has_the_draft_as_it_was(runtime, workspace):
    script = [note("One.", "new.txt"), note("Two.", "new.txt"), "Done."]
    agent = replace(Agent(model=ScriptedModel(script)), draft=True)
    run = runtime.run(agent, "Go.", dir=workspace, allow=["write"])
    assert "+One." in run.fork(turn=2).diff() and "+Two." in run.diff()


def test_deleting_a_copy_leaves_the_store_as_it_was(anywhere):
    run = anywhere.run(pipeline(Numbering(), []), files={"a.txt": "A"})
    before = all_rows(anywhere)
    run.fork(key="report").delete()
    assert all_rows(anywhere) == before


@pytest.mark.parametrize(
    ("of", "point", "message"),
    [
        ("flow", {"key": "reprot"}, "no key 'reprot'. Did you mean 'report'"),
        ("flow", {"agent": "fix/aa", "turn": 1}, "no agent 'fix/aa'. Did you mean 'fix/a'"),
        ("flow", {"turn": 1}, "no lead"),
        ("flow", {"key": "fix", "turn": 1}, "only one"),
        ("flow", {"key": 3}, "is a string"),
        ("flow", {"key": "fix", "id": "chat"}, "id chat is taken"),
        ("flow", {"key": "fix", "id": "flow"}, "id flow is taken"),
        ("flow", {"key": "fix", "id": "../up"}, "cannot be a run's id"),
        ("chat", {"key": "fix"}, "has no keys"),
        ("chat", {"turn": 2}, "no turn 2. It has taken 1"),
        ("chat", {"turn": 0}, "counted from 1"),
        ("chat", {"turn": "1"}, "whole number"),
    ],
)
def test_a_bad_fork_changes_nothing(runtime, of, point, message):
    runtime.run(pipeline(Numbering(), []), id="flow")
    runtime.run(Numbering().agent(), "Go.", id="chat")
    before = all_rows(runtime)
    with pytest.raises(UsageError, match=message):
        runtime.get(of).fork(**point)
    assert all_rows(runtime) == before
    assert len([*(store_of(runtime).folder / "runs").iterdir()]) == 2


def test_a_turn_on_a_task_that_a_retry_has_replaced_is_refused(runtime):
    run = runtime.run(pipeline(Numbering(), [])).retry("fix/a").wait()
    with pytest.raises(UsageError, match="a retry has replaced"):
        run.fork(agent="report", turn=1)
    assert run.fork(agent="report").resume().wait().findings[-1].text == "report #3\n"


def test_child_runs_are_not_done_again_in_a_copy_unless_they_are_left_out(anywhere):
    done = []

    @workflow
    async def part(ctx, name):
        await ctx.step("effect", done.append, name)
        return await ctx.approve("go", "Go on?") if name == "second" else name

    @workflow
    async def whole(ctx):
        return [await ctx.child(name, part, name) for name in ("first", "second")]

    run = anywhere.run(whole)
    copy = run.fork()
    afresh = run.fork(key="second")
    run.cancel().delete()
    [asked] = copy.resume().wait().approvals
    assert copy.approve(asked.id, edit="ours").wait().answer == ["first", "ours"]
    assert done == ["first", "second"]
    assert afresh.resume().wait().status == "waiting" and done[2:] == ["second"]
    assert copy.retry("first").wait().status == "done" and done[3:] == ["first"]


def test_a_copied_key_is_not_done_again_for_having_the_id_of_its_source(runtime):
    model = Numbering()
    done = []

    @workflow
    async def job(ctx):
        first = await ctx.run("first", model.agent(), "Go.")
        await ctx.step("mail", done.append, ctx.run_id)
        await ctx.map("fix", model.agent(), {"a": f"Work for {ctx.run_id}."})
        await ctx.step("save", done.append, first.text)
        await ctx.step("last", done.append, ctx.run_id)

    run = runtime.run(job, id="a").retry("first").wait()
    model.bought()
    done.clear()
    copy = run.fork(key="last", id="b").resume().wait()
    assert (copy.status, done, model.bought()) == ("done", ["b"], [])
    copy.replay(job)
    assert copy.retry("first").wait().status == "done" and "first #3\n" in done


def test_a_copy_can_be_shown_reported_and_moved(runtime, cli):
    run = runtime.run(pipeline(Numbering(), [])).retry("fix/a").wait()
    run.fork(agent="report", id="b")
    for words in (
        ["show", "b"],
        ["report", "b"],
        ["report", run.id],
        ["export", "b", "--out", "x"],
    ):
        assert cli(*words, "--store", "store").returncode in (0, 3), words
    assert cli("import", "x", "--store", "other").returncode == 0
