"""Hooks see what enters and leaves an agent, once, and what they take out is kept nowhere."""

import json

import pytest
from support import Strict, body_of, call, delegate, journal

from jitney import Agent, Hook, Runtime, ToolError, UsageError, tool, workflow

WORD = "Zanzibar"


class Redact(Hook):
    def __init__(self):
        self.seen = []

    def on_input(self, text, context):
        self.seen.append(text)
        return text.replace(WORD, "[name]")

    async def after_tool(self, name, arguments, text, context):
        return self.on_input(text, context)


@pytest.fixture
def marked(workspace):
    for name in ("AGENTS.md", "src/AGENTS.md", "src/client.txt", f"{WORD}.txt"):
        (workspace / name).write_text(f"The client is {WORD}.\n")
    return workspace


def stored_text(cli, folder, id):
    cli("export", id, "--store", "store", "--out", f"{id}-export")
    cli("report", id, "--store", "store", "--full")
    files = [*(folder / f"{id}-export").rglob("*.*"), folder / f"{id}.html"]
    return "".join(file.read_text() for file in files)


@pytest.mark.parametrize("place", ["agent", "runtime"])
def test_a_marked_word_reaches_no_request_journal_export_or_report(place, marked, tmp_path, cli):
    def broken():
        raise ValueError(f"no account for {WORD}")

    looks = [call("read", path="src/client.txt"), call("grep", pattern="client"), call("broken")]
    scripts = {"lead": [delegate(a="Go"), "First.", "Second."], "a": [looks, "src/client.txt:1"]}
    model = Strict(scripts)
    hooks = {"agent": [], "runtime": [], place: [Redact()]}
    agent = Agent(model=model, tools=[broken], hooks=hooks["agent"])

    with Runtime(tmp_path / "store", hooks=hooks["runtime"]) as runtime:
        runtime.run(agent, f"Ask {WORD}", id="r", dir=marked).send(f"And {WORD}?")
        runtime.run(agent, f"Ask {WORD}", id="r", dir=marked)
        run = runtime.get("r")

        assert (run.answer, run.citations[0].lines) == ("Second.", "The client is [name].")
    sent = json.dumps([body_of(request) for request in model.requests])
    stored = stored_text(cli, tmp_path, "r")
    for text in (sent, stored):
        assert WORD not in text
        assert all(each in text for each in ("Ask [name]", "And [name]?", "account for [name]"))


def test_the_brief_and_inputs_of_a_workflows_agent_are_kept_only_as_hooks_leave_them(
    runtime, tmp_path, cli
):
    model = Strict([call("grep", pattern="For", path="/notes"), lambda request: request.text])

    @workflow
    async def job(ctx):
        agent = Agent(model=model, hooks=[Redact()])
        return (await ctx.run("a", agent, f"Ask {WORD}", inputs={"letter": f"For {WORD}"})).text

    answer = runtime.run(job, id="r").answer
    assert "Ask [name]" in answer and "For [name]" in answer
    assert WORD not in stored_text(cli, tmp_path, "r")


def test_a_marked_word_in_an_upload_reaches_no_diff_event_or_program(runtime, tmp_path, cli):
    looks = [call("search", query="client"), call("python", code="ls('*'), read('a.txt')")]
    model = Strict([looks, call("edit", path="a.txt", old="one", new="two"), "Done."])
    agent = Agent(model=model, hooks=[Redact()], approve=["edit"])
    files = {"a.txt": f"one\nThe client is {WORD}.\n".encode(), f"{WORD}.txt": b"x"}
    run = runtime.run(agent, "Go", id="r", files=files, allow=["write"])
    [approval] = run.approvals
    run.approve(approval.id).wait()
    cli("report", "r", "--store", "store", "--full")

    assert "[name]" in approval.diff and "[name].txt" in model.requests[-1].text
    kept = [model.requests, journal(run), list(run.events()), (tmp_path / "r.html").read_text()]
    assert WORD not in str(kept)


def test_the_path_of_a_folders_rules_passes_the_hooks(runtime, workspace):
    class Restore(Redact):
        def before_tool(self, name, arguments, context):
            return {"path": arguments["path"].replace("[name]", WORD)}

    (workspace / WORD).mkdir()
    for name in ("AGENTS.md", "a.txt"):
        (workspace / WORD / name).write_text("Be kind.\n")
    model = Strict([call("read", path="[name]/a.txt"), "Done."])
    runtime.run(Agent(model=model, hooks=[Restore()]), "Go", dir=workspace)

    assert "[name]/AGENTS.md" in model.requests[1].text and WORD not in model.requests[1].text


def test_an_agent_may_replace_a_file_unless_a_hook_kept_part_of_it_back(runtime, marked):
    class Stamp(Redact):
        def after_tool(self, name, arguments, text, context):
            return f"{self.on_input(text, context)}\n[checked]"

    paths = ["Makefile", "src/client.txt"]
    writes = [call("write", path=path, text="new") for path in paths]
    model = Strict([[call("read", path=path) for path in paths], writes, "Done."])
    runtime.run(Agent(model=model, hooks=[Stamp()]), "Go", dir=marked, allow=["write"])

    assert [(marked / path).read_text() == "new" for path in paths] == [True, False]


def test_a_resume_asks_no_hook_again_and_sends_the_same_bytes(runtime, marked):
    class Numbering(Redact):
        def on_input(self, text, context):
            return f"{super().on_input(text, context)} #{len(self.seen)}"

        def before_tool(self, name, arguments, context):
            return arguments | {"to": self.on_input(arguments["to"], context)}

    @tool(approval=True)
    def send(to: str) -> str:
        return f"Sent to {to}"

    hook = Numbering()
    model = Strict([call("send", to="them"), "Done."])
    run = runtime.run(Agent(model=model, tools=[send], hooks=[hook]), "Go", dir=marked)
    [approval] = run.approvals
    asked = len(hook.seen)

    assert run.approve(approval.id).wait().answer == "Done."
    assert hook.seen[asked:] == [f"Sent to {approval.arguments['to']}"]
    first, second = model.requests
    assert (second.system, second.text[: len(first.text)]) == (first.system, first.text)


def test_hooks_run_from_the_runtimes_to_the_sub_agents_own(tmp_path):
    class Sign(Hook):
        def __init__(self, name):
            self.name = name

        def on_output(self, text, context):
            return f"{text} {self.name}:{context.agent_id}"

    tasks = [{"name": "a", "brief": "Go", "agent": "reader"}]
    model = Strict({"lead": [call("delegate", tasks=tasks), "Done."], "a": ["Found."]})
    reader = Agent("reader", hooks=[Sign("own")])
    with Runtime(tmp_path, hooks=[Sign("runtime")]) as runtime:
        run = runtime.run(Agent(model=model, sub_agents=[reader], hooks=[Sign("parent")]), "Go")

        assert run.findings[0].text == "Found. runtime:a parent:a own:a\n"
        assert run.answer == "Done. runtime:lead parent:lead"


def test_before_tool_refuses_a_call_and_a_persons_edit_too(runtime):
    class Guard(Hook):
        def before_tool(self, name, arguments, context):
            if arguments["amount"] > 100:
                raise ToolError("Too much.")
            return arguments

    @tool(approval=True)
    def refund(amount: int) -> None:
        refunds.append(amount)

    refunds = []
    model = Strict([[call("refund", amount=n) for n in (500, 5)], "Done."])
    run = runtime.run(Agent(model=model, tools=[refund], hooks=[Guard()]), "Go")
    [approval] = run.approvals
    run.approve(approval.id, edit={"amount": 900}).wait()

    assert (refunds, model.requests[-1].results) == ([], ["Too much."] * 2)


class NoMaybe(Hook):
    def on_output(self, text, context):
        if "maybe" in text:
            raise ToolError("Be definite.")
        return text.replace("2", "3")


def test_on_output_sends_an_agent_back_twice_at_most_and_nothing_refused_is_shown(runtime):
    written = call("write", path="/findings/b.md", text="maybe")
    scripts = {"a": ["maybe", "Yes."], "b": [written, "One.", "Two.", "Three."]}
    model = Strict({"lead": [delegate(a="Go", b="Go"), "Done."], **scripts})

    run = runtime.run(Agent(model=model, hooks=[NoMaybe()]), "Go")

    assert "not accepted: Be definite." in model.of("a")[-1].text
    assert [finding.text for finding in run.findings] == [
        "Yes.\n",
        "[failed: a hook refused its result. Be definite.]\n",
    ]
    assert "text" not in {event.kind for event in run.events()}


def test_an_agent_that_is_sent_back_is_told_that_its_file_is_part_of_its_result(runtime, workspace):
    mend = call("read", path="src/db.py")
    rewrite = call("write", path="/findings/a.md", text="")
    moves = ["maybe src/db.py:1", mend, rewrite, "Surely src/db.py:1"]
    model = Strict({"lead": [delegate(a="Go"), "Done."], "a": moves})

    run = runtime.run(Agent(model=model, hooks=[NoMaybe()]), "Go", dir=workspace)

    assert "It includes what is in /findings/a.md" in model.of("a")[2].text
    assert run.findings[0].text == "Surely src/db.py:1\n"


def test_on_output_changes_a_typed_result(runtime):
    agent = Agent(model=Strict(["[1, 2]"]), output=list[int], hooks=[NoMaybe()])

    assert runtime.run(agent, "Go").answer == [1, 3]


@pytest.mark.parametrize("fault", ["raises", "returns nothing"])
@pytest.mark.parametrize("method", ["on_input", "before_tool", "after_tool", "on_output"])
def test_a_broken_hook_stops_the_run_with_nothing_let_through(runtime, marked, method, fault):
    def broken(self, *given):
        if fault == "raises":
            raise RuntimeError(f"could not hide {WORD}")

    model = Strict([call("read", path="src/client.txt"), "Done."])
    hook = type("Broken", (Redact,), {method: broken})()

    run = runtime.run(Agent(model=model, hooks=[hook]), f"Ask {WORD}", id="r", dir=marked)

    assert (run.status, f"Broken.{method}" in run.reason) == ("stopped", True)
    assert WORD not in json.dumps([run.reason, journal(run)])
    mended = Agent(model=model, hooks=[Redact()])
    assert runtime.run(mended, f"Ask {WORD}", id="r", dir=marked).answer == "Done."


def test_arguments_that_are_not_json_are_the_hooks_fault(runtime, workspace):
    class Resolve(Hook):
        def before_tool(self, name, arguments, context):
            return {"path": workspace / arguments["path"]}

    model = Strict([call("read", path="Makefile"), "Done."])
    run = runtime.run(Agent(model=model, hooks=[Resolve()]), "Go", dir=workspace)

    assert run.status == "stopped" and "Resolve.before_tool returned arguments" in run.reason


def test_a_process_without_the_runtimes_hooks_does_not_go_on_with_its_run(runtime, tmp_path, cli):
    with Runtime(tmp_path / "store", hooks=[Redact()]) as hooked:
        run = hooked.submit(Agent(model="offline"), f"Ask {WORD}")
        cli("resume", run.id, "--store", "store")
        assert run.status == "queued"
        runtime.work([], until_idle=True)
        assert (run.status, "the hook Redact" in run.reason) == ("queued", True)
        with pytest.raises(UsageError, match="the hook Redact"):
            runtime.run(Agent(model="offline"), f"Ask {WORD}", id=run.id)
        run.resume()
        hooked.work([], until_idle=True)
        assert run.status == "done"


def test_findings_are_reused_only_under_the_same_hooks(runtime, marked, cli):
    scripts = {"lead": [delegate(a="Go"), "Done."], "a": [call("grep", pattern="client"), "Ok."]}

    def run(id, hooks, reuse=None):
        agent = Agent(model=Strict(scripts), hooks=hooks)
        return runtime.run(agent, "Go", id=id, dir=marked, reuse=reuse).findings[0].reused

    reused = [run("1", []), run("2", [Redact()], "1"), run("3", [Redact()], "2")]
    assert reused == [False, False, True]
    rows = json.loads(cli("check", "2", "--store", "store", "--json").stdout)
    assert {row["status"] for row in rows} == {"unknown"}


@pytest.mark.parametrize("hooks", [Redact(), [Redact], [print]])
def test_what_is_no_list_of_hooks_is_refused(hooks):
    for make in (Agent, Runtime):
        with pytest.raises(UsageError, match="list of instances of Hook"):
            make(hooks=hooks)
