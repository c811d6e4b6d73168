"""Messages to single agents, cancels of them, and a lead that is woken from its wait."""

import asyncio
import json
import threading

import postgres_server
import pytest
from support import Strict, approved, call, delegate, eventually

from jitney import Agent, Hook, Limits, Runtime, ToolError, UsageError, tool, workflow
from jitney.memory_store.run.steering import Steering

STEER = "steer_agents"


@pytest.fixture(params=["folder", "postgres"])
def any_runtime(request, tmp_path):
    is_folder = request.param == "folder"
    with Runtime(tmp_path / "s" if is_folder else postgres_server.shared().new_database()) as made:
        yield made


class Gate:
    """A tool that holds its callers until it is opened."""

    def __init__(self):
        self.is_open = threading.Event()
        self.entered = []

        @tool(read_only=True)
        async def hold(name: str) -> str:
            """Holds."""
            self.entered.append(name)
            while not self.is_open.is_set():
                await asyncio.sleep(0.01)
            return "Opened."

        self.tool = hold

    def worker(self, request):
        """Holds once, and then says what it was sent."""
        if request.turn == 1:
            return [f"SECRET of {request.agent}", call("hold", name=request.agent)]
        return f"SECRET end: {'<message>' in request.text and request.text.split('<message>')[-1]}"


def in_background(runtime, target, *arguments, **options):
    """Starts a run on a thread, and gives a handle and the way to wait for that thread."""
    done = []
    thread = threading.Thread(
        target=lambda: done.append(runtime.run(target, *arguments, id="r", **options)), daemon=True
    )
    thread.start()
    eventually(runtime.runs)

    def finish():
        thread.join(60)
        return done[0]

    return runtime.get("r"), finish


def statuses(run):
    return {member.id: member.status for member in run.agents}


def test_a_message_reaches_a_sub_agent_at_its_very_next_turn(runtime):
    def first(request):
        runtime.get("r").send("Use v2.", agent="a")
        return call("ls", path="/notes")

    model = Strict({"lead": [delegate(a="A.", b="B."), "End."], "a": [first, "A."], "b": ["B."]})
    run = runtime.run(Agent(model=model), "Go.", id="r")
    assert [(r.agent, r.turn) for r in model.requests if "Use v2." in r.text] == [("a", 2)]
    assert [m.role for m in run.transcript("a")] == [
        "user",
        "assistant",
        "tool",
        "user",
        "assistant",
    ]


def test_a_message_that_comes_as_an_agent_ends_is_not_lost(runtime):
    class Late(Hook):
        def on_output(self, text, context):
            if text == "First.":
                runtime.get("r").send("Again.", agent="a")
            return text

    model = Strict({"lead": [delegate(a="A."), "End."], "a": ["First.", "Second."]})
    run = runtime.run(Agent(model=model, hooks=[Late()]), "Go.", id="r")
    assert run.findings[0].text == "Second.\n"


def test_an_agent_that_begins_again_is_shown_its_messages_again(runtime):
    def play(request):
        if len(model.requests) == 1:
            runtime.get("r").send("Use v2.", agent="fix")
        return "Done with v2." if request.turn == 1 and "Use v2." in request.text else ""

    @workflow
    async def job(ctx):
        return (await ctx.run("fix", Agent(model=model), "Go.", retries=1)).text

    model = Strict(play)
    assert runtime.run(job, id="r").answer == "Done with v2.\n"


def test_bad_names_and_ended_agents_are_refused(runtime):
    model = Strict({"lead": [delegate(review="A."), "End."], "*": ["Done."]})
    run = runtime.run(Agent(model=model), "Go.")
    before = list(run.events())
    for verb in (lambda a: run.send("Hi.", agent=a), lambda a: run.cancel(agent=a), run.transcript):
        with pytest.raises(UsageError, match=r"no agent 'reveiw'\. Did you mean 'review'\?"):
            verb("reveiw")
        for odd in ("", 7, "a\0"):
            with pytest.raises(UsageError, match="no agent"):
                verb(odd)
    with pytest.raises(UsageError, match=r"ended as done.*retry"):
        run.send("Hi.", agent="review", files={"a": "b"})
    run.cancel(agent="review")
    assert list(run.events()) == before
    assert run._record.uploads.is_empty()


def test_a_woken_lead_answers_passes_word_stops_starts_and_waits_again(any_runtime):
    gate = Gate()
    steering = [
        call(STEER, agents=["a"], message="Only 2024."),
        call(STEER, agents=["b"], stop=True),
    ]
    lead = [
        [delegate(a="A.", b="B.", c="C."), call("write", path="/notes/late", text="x")],
        steering,
        "I have told them.",
        delegate(d="D."),
        "All done.",
    ]
    model = Strict({"lead": lead, "d": ["SECRET d"], "*": gate.worker})
    run, finish = in_background(any_runtime, Agent(model=model, tools=[gate.tool]), "Go.")
    eventually(lambda: len(gate.entered) == 3)
    assert [m.activity for m in run.agents] == ["waiting for 3 sub-agents", *["calling hold"] * 3]

    run.send("Only 2024, and drop b.")
    eventually(lambda: run.transcript()[-1].text == "I have told them.")
    eventually(lambda: statuses(run)["b"] == "partial")
    run.send("Add d.")
    eventually(lambda: statuses(run).get("d") == "done")
    assert statuses(run)["a"] == statuses(run)["c"] == "running"
    gate.is_open.set()

    assert finish().answer == "All done."
    texts = {finding.agent: finding.text for finding in run.findings}
    assert "Only 2024." in texts["a"]
    assert texts["b"] == "SECRET of b\n\n[partial: it was cancelled]\n"
    assert texts["c"] == "SECRET end: False\n"
    assert sorted(gate.entered) == ["a", "b", "c"]
    assert not model.rejected
    requests = model.of("lead")
    assert len(requests) == 5
    assert not any("SECRET" in request.text for request in requests)
    assert "did not run" in requests[1].text
    assert "/findings/b.md partial" in requests[-1].text
    assert "/findings/a.md done" in requests[-1].text
    assert [STEER in json.dumps([r.tools, r.system]) for r in requests] == [False, *[True] * 4]
    assert not any(STEER in json.dumps(r.tools) for r in model.requests if r.agent != "lead")


def test_a_woken_lead_can_steer_only_its_own_sub_agents(runtime):
    gate = Gate()

    def release(request):
        gate.is_open.set()
        return "Waiting."

    wrong = [call(STEER, agents=["a", "lead"], stop=True), call(STEER, agents=["a"])]
    model = Strict({"lead": [delegate(a="A."), wrong, release, "End."], "*": gate.worker})
    run, finish = in_background(runtime, Agent(model=model, tools=[gate.tool]), "Go.")
    eventually(lambda: gate.entered)
    run.send("Hello?")
    assert finish().findings[0].status == "done"
    first, second = model.of("lead")[2].results[-2:]
    assert "no sub-agent 'lead'" in first
    assert "either a message, or stop" in second


def test_a_lead_is_woken_from_a_program_that_delegated(runtime):
    gate = Gate()

    def release(request):
        gate.is_open.set()
        return "They are at it."

    program = call("python", code="print(delegate([{'name': 'a', 'brief': 'A.'}]))")
    model = Strict({"lead": [program, release, "End."], "*": gate.worker})
    run, finish = in_background(runtime, Agent(model=model, tools=[gate.tool]), "Go.")
    eventually(lambda: gate.entered)
    run.send("How is it going?")
    assert finish().answer == "End."
    assert "program was stopped" in model.of("lead")[1].text
    assert "/findings/a.md done" in model.of("lead")[2].text


@tool(approval=True)
def pay() -> str:
    """Pays."""
    return "Paid."


def test_a_paused_run_is_woken_for_its_lead_and_for_a_cancel(runtime):
    model = Strict(
        {"lead": [delegate(a="A."), "It waits for you.", "End."], "a": [["So far.", call("pay")]]}
    )
    run = runtime.run(Agent(model=model, tools=[pay]), "Go.")
    assert [m.activity for m in run.agents] == ["waiting for 1 sub-agent", "waiting for approval"]
    assert run.send("Why so slow?").wait().status == "waiting"
    assert run.transcript()[-1].text == "It waits for you."
    assert run.cancel(agent="a").approvals == []
    assert run.wait().answer == "End."
    assert run.findings[0].text == "So far.\n\n[partial: it was cancelled]\n"


def test_a_cancel_ends_an_agent_and_those_below_and_the_workflow_goes_on(any_runtime):
    gate = Gate()
    model = Strict(
        {
            "fix/a": [["Splitting.", delegate(deep="D.")]],
            "fix/c": ["Fine."],
            "*": gate.worker,
        }
    )
    fixer = Agent(model=model, tools=[gate.tool], limits=Limits(depth=1))

    @workflow
    async def job(ctx):
        found = await ctx.map("fix", fixer, dict.fromkeys("abc", "Go."), concurrency=1)
        return {name: finding.status for name, finding in found.items()}

    run, finish = in_background(any_runtime, job)
    eventually(lambda: gate.entered)
    assert statuses(run.cancel(agent="fix/b"))["fix/b"] == "partial"
    run.cancel(agent="fix/a")
    assert finish().answer == {"a": "partial", "b": "partial", "c": "done"}
    texts = {finding.agent: finding.text for finding in run.findings}
    assert texts["fix/a"].startswith("Splitting.")
    assert texts["fix/a/deep"].startswith("SECRET of fix/a/deep")
    assert not model.of("fix/b")
    assert run.unconfirmed_cost == 0


def test_no_call_of_a_cancelled_agent_runs(runtime):
    made = []

    def act() -> str:
        """Acts."""
        made.append(runtime.get("r").cancel(agent="a"))
        return "Acted."

    class Refuse(Hook):
        def on_output(self, text, context):
            if context.agent_id == "a":
                raise ToolError("No.")
            return text

    model = Strict({"lead": [delegate(a="A."), "End."], "a": [["RAW", call("act"), call("act")]]})
    run = runtime.run(Agent(model=model, tools=[act], hooks=[Refuse()]), "Go.", id="r")
    assert len(made) == 1
    assert run.findings[0].text == "[partial: it was cancelled]\n"
    assert "RAW" not in repr(run.transcript("a"))


def test_a_step_that_hangs_is_shown(any_runtime):
    release = threading.Event()

    @workflow
    async def job(ctx):
        await ctx.step("quick", int)
        await ctx.step("fetch", release.wait)

    run, finish = in_background(any_runtime, job)
    [step] = eventually(lambda: [member for member in run.agents if member.id == "fetch"])
    assert (step.status, step.is_step) == ("running", True)
    assert step.since >= run.created
    release.set()
    assert finish().agents == []


def test_the_transcript_has_the_answer_that_the_user_gets(runtime):
    class Mask(Hook):
        def on_output(self, text, context):
            return text.replace("Acme", "[client]")

    model = Strict([["Acme, I think.", call("ls", path="/notes")], "It is Acme.", "Still Acme."])
    run = runtime.run(Agent(model=model, hooks=[Mask()]), "Who?").send("Sure?").wait()
    said = [(m.role, m.text) for m in run.transcript() if m.role != "tool"]
    assert said == [
        ("user", "Who?"),
        ("assistant", ""),
        ("assistant", "It is [client]."),
        ("user", "Sure?"),
        ("assistant", "Still [client]."),
    ]


def test_the_command_line_has_the_same_verbs(runtime, cli, tmp_path):
    model = Strict({"lead": [delegate(a="A.", b="B."), "End."], "*": [call("pay"), "Paid."]})
    run = runtime.run(Agent(model=model, tools=[pay]), "Go.", id="r")
    store = ("--store", tmp_path / "store")
    (tmp_path / "spec.md").write_text("Two")
    assert "waiting for approval, for 0:00:0" in cli("show", "r", *store).stdout
    assert json.loads(cli("show", "r", "--json", *store).stdout)["agents"][1]["parent"] == "lead"
    cli("send", "r", "Use v2.", "--agent", "a", "--file", "spec.md", *store)
    assert cli("cancel", "r", "--agent", "b", *store).returncode == 0
    assert cli("cancel", "r", "--agent", "bb", *store).returncode == 2
    run.approve(run.approvals[0].id).wait()
    assert statuses(run) == {"lead": "done", "a": "done", "b": "partial"}
    assert cli("transcript", "r", "--agent", "a", *store).stdout.splitlines() == [
        "user: A.",
        "call: pay {}",
        "tool: Paid.",
        "user: Use v2.",
        "file: spec.md",
        "assistant: Paid.",
    ]


def test_a_graph_takes_a_message_only_before_it_begins(runtime):
    from langgraph.graph import START, MessagesState, StateGraph

    def echo(state):
        run = runtime.get("r")
        with pytest.raises(UsageError, match="graph that has begun"):
            run.send("Late.", agent="a")
        assert run.agents[1].activity == "running its graph"
        return {"messages": [("ai", " ".join(message.text for message in state["messages"]))]}

    class Early(Hook):
        def on_input(self, text, context):
            if text == "Brief.":  # it has been enrolled, and has yet to begin
                runtime.get("r").send("Early.", agent="a")
            return text

    graph = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile(name="echo")
    task = {"name": "a", "brief": "Brief.", "agent": "echo"}
    model = Strict([call("delegate", tasks=[task]), "End."])
    run = runtime.run(Agent(model=model, sub_agents=[graph], hooks=[Early()]), "Go.", id="r")
    assert run.findings[0].text == "Brief. Early.\n"


def test_a_run_that_is_never_steered_does_not_look_for_messages(runtime, monkeypatch):
    monkeypatch.setattr(Steering, "messages", None)
    monkeypatch.setattr(Steering, "is_cancelled", None)
    model = Strict({"lead": [delegate(a="A."), "End."], "a": [call("pay"), "Paid."]})
    assert approved(runtime.run(Agent(model=model, tools=[pay]), "Go.")).answer == "End."
