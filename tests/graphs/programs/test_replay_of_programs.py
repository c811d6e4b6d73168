"""A program that has waited runs again against its records. Reuse and the report read them too."""

import json

import pytest
from support import call, journal

from jitney import Agent, Hook, ScriptedModel, ToolContext, tool


@pytest.fixture
def sent():
    return []


@pytest.fixture
def start(runtime, workspace, sent):
    """Gives a function that works on the run of these programs as far as it goes."""

    @tool(approval=True)
    def send(text: str) -> dict:
        sent.append(text)
        return {"sent": text}

    def start(*programs, tools=(), **settings):
        calls = [call("python", code=code) for code in programs]
        model = ScriptedModel([calls, lambda request: "\n".join(request.results)])
        agent = Agent(model=model, tools=[send, *tools], **settings)
        return lambda: runtime.run(agent, "Go.", id="run", dir=workspace, allow=["write"])

    return start


def approve_all(go):
    while (run := go()).approvals:
        run.approve(run.approvals[0].id)
    return run


def test_a_replay_sees_the_same_time_chances_and_answers(start, sent):
    numbers = iter(range(9))

    @tool(read_only=True)
    def draw() -> int:
        return next(numbers)

    code = "import random, time\nsend(str([random.random(), time.time(), draw(), draw()]))['sent']"

    assert [approve_all(start(code, tools=[draw])).answer] == sent
    assert sent[0].endswith("0, 1]")


def test_a_replay_is_not_misled_by_the_programs_own_writes(start, workspace):
    code = """
import os
was_there, before = os.path.exists("src/new.py"), ls("src")
write("src/new.py", "")
text = open("Makefile").read()
write("./Makefile", text + "more\\n")
for path, _, line in grep("^[A-Z]+ = "):
    edit(path, line, line.lower())
send(str([was_there, before, text]))["sent"]
"""
    run = approve_all(start(code, approve=["edit"]))

    assert run.answer == str([False, ["src/app.py", "src/db.py"], "all:\n"])
    assert (workspace / "Makefile").read_text() == "all:\nmore\n"
    assert (workspace / "src/db.py").read_text() == "pool = 5\n"


@pytest.mark.parametrize("call", ["send(text)", "if '5' in text: send('five')"])
@pytest.mark.parametrize("is_approved", [True, False])
def test_a_replay_that_goes_another_way_is_stopped(start, workspace, sent, call, is_approved):
    go = start(f"write('/notes/a', 'x')\ntext = read('src/db.py')\n{call}")
    run = go()
    if is_approved:
        run.approve(run.approvals[0].id)
    (workspace / "src/db.py").write_text("POOL = 6\n")
    run = go()

    assert "had changed" in run.answer and '1. write {"path": "/notes/a"' in run.answer
    assert sent == [] and not run.approvals


def test_a_change_that_alters_no_call_does_no_harm(start, workspace):
    go = start("text = read('src/db.py'); send('hello'); text")
    go()
    (workspace / "src/db.py").write_text("POOL = 6")

    assert approve_all(go).answer == "POOL = 6"


def test_a_person_may_reject_or_edit_a_call(start, sent):
    go = start("try: send('a')\nexcept RuntimeError as error: print(error)\nsend('b')['sent']")
    (run := go()).reject(run.approvals[0].id, reason="Too soon.")
    (run := go()).approve(run.approvals[0].id, edit={"text": "c"})
    rejected, result, edited = go().answer.split("\n")

    assert "Too soon." in rejected and result == "c" and "changed the arguments" in edited
    assert sent == ["c"]


def test_a_program_may_ask_the_user(runtime):
    script = [call("python", code="ask('Where?').upper()"), lambda request: request.results[0]]
    run = runtime.run(Agent(model=ScriptedModel(script)), "Go.", allow=["ask"])

    assert run.reply(run.approvals[0].id, "Spain").wait().answer == "SPAIN"


def test_the_question_of_a_program_that_was_stopped_is_withdrawn(runtime, workspace):
    model = ScriptedModel([call("python", code="ask(read('Makefile'))"), call("ask", question="?")])
    run = runtime.run(Agent(model=model), "Go.", dir=workspace, allow=["ask"])
    (workspace / "Makefile").write_text("changed")

    assert [approval.question for approval in run.resume().wait().approvals] == ["?"]


def test_a_program_does_not_overtake_one_that_waits(start):
    go = start("send('a'); write('/notes/a', 'x'); 1", "read('/notes/a')")

    assert approve_all(go).answer == "1\nx"


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_call_that_was_cut_off_is_made_again_only_if_that_is_safe(start, idempotent):
    keys = []

    @tool(idempotent=idempotent)
    def charge(context: ToolContext) -> str:
        keys.append(context.idempotency_key)
        return "charged"

    class CutOff(Hook):
        def after_tool(self, name, arguments, text, context):
            if name == "charge" and len(keys) == 1:
                raise OSError("The run stops before the result is recorded.")
            return text

    code = "for _ in range(3):\n    try: print(charge()); break\n    except Exception: pass"
    go = start(code, tools=[charge], hooks=[CutOff()])
    assert go().status == "stopped"

    if idempotent:
        assert go().answer == "charged" and keys == keys[:1] * 2
    else:
        assert "may or may not have taken effect" in go().answer and len(keys) == 1


def test_files_are_recorded_by_digest_and_calls_are_in_history_and_report(
    runtime, workspace, cli, tmp_path
):
    code = "write('/notes/n', str(len(read('src/app.py'))))"
    looks = [call("grep", pattern="src/app|Wrote", path="/history", glob=g) for g in GLOBS]
    model = ScriptedModel([call("python", code=code), looks, "Done."])
    run = runtime.run(Agent(model=model), "Go.", dir=workspace)
    page = tmp_path / "report.html"
    cli("report", run.id, "--store", tmp_path / "store", "--out", page)

    reads, calls = model.requests[-1].results
    assert 'read {"path": "src/app.py"}' in reads and "Wrote /notes/n" in calls
    assert "TIMEOUT" not in str(journal(run))
    assert '"tool":"write","gist":"/notes/n' in page.read_text()


GLOBS = ("*-reads.txt", "*-call.txt")
PROGRAMS = {
    "reader": "write('/notes/a', 'x'); len(open('src/app.py').read() + read('/notes/a'))",
    "lister": "len(ls('*.md'))",
    "grepper": "len(grep('POOL', 'src'))",
    "idle": "1 + 1",
    "clock": "from time import time; time()",
}


def test_reuse_and_check_know_what_a_program_read(runtime, workspace, cli, tmp_path):
    def ran(id, reuse=None):
        tasks = [{"name": name, "brief": name} for name in PROGRAMS]
        scripts = {"lead": f"len(delegate({tasks}))"} | PROGRAMS
        model = ScriptedModel({id: [call("python", code=c), "Done."] for id, c in scripts.items()})
        runtime.run(Agent(model=model), "Go.", dir=workspace, id=id, reuse=reuse)
        return {request.agent for request in model.requests} - {"lead"}

    def doubts():
        rows = json.loads(cli("check", "first", "--store", tmp_path / "store", "--json").stdout)
        return {r["agent"]: r["changed"] + r["unchecked"] for r in rows if r["status"] != "fresh"}

    ran("first")
    assert ran("second", "first") == {"clock"}
    assert doubts() == {"clock": ["python"], "lead": ["python"]}

    (workspace / "src/app.py").write_text("# No match here.\n")
    (workspace / "new.md").touch()
    assert ran("third", "first") == {"clock", "reader", "lister"}
    assert doubts().keys() == {"lead", "clock", "reader", "lister"}
    assert doubts()["reader"] == ["src/app.py"]
