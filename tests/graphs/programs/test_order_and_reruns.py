"""A replay in another order, a run of the last release, and a program that is run again."""

import runpy
import shutil
from pathlib import Path

import pytest
from support import call

from jitney import Agent, Runtime, ScriptedModel, tool
from jitney.agents.programs import sandbox

HERE = Path(__file__).parent


def test_a_run_of_the_last_release_that_waits_inside_a_program_resumes(tmp_path):
    shutil.unpack_archive(HERE / "release_store.zip", tmp_path / "store")
    app = runpy.run_path(str(HERE / "release_app.py"))

    with Runtime(tmp_path / "store") as runtime:
        runtime.work(app["agent"], until_idle=True)
        run = runtime.get("old")
        while run.approvals:
            run.approve(run.approvals[0].id)
            runtime.work(app["agent"], until_idle=True)

        assert run.answer == "Checked. sent 9"
    assert sorted(app["effects"]) == ["Bath", "Deal", "Ely", "Hull", "Rye"]
    assert [request.agent for request in app["model"].requests] == ["lead"]


@pytest.fixture
def shuffled(runtime, workspace, monkeypatch):
    """Plays a program to its end. Each replay has `NAMES` in the next order, as a set might."""

    def play(code, *orders, between=lambda: None):
        sent = []
        start = sandbox.Sandbox.start
        turn = [0]

        def start_in_order(self):
            order = orders[min(turn[0], len(orders) - 1)]
            object.__setattr__(self._program, "code", f"NAMES = {order!r}\n{code}")
            return start(self)

        @tool(approval=True)
        def send(text: str) -> dict:
            sent.append(text)
            return {"length": len(text)}

        monkeypatch.setattr(sandbox.Sandbox, "start", start_in_order)
        model = ScriptedModel([call("python", code=code), lambda request: request.results[0]])
        run = runtime.run(Agent(model=model, tools=[send]), "Go.", dir=workspace, allow=["write"])
        while run.approvals:
            turn[0] += 1
            between()
            run.approve(run.approvals[0].id).wait()
        return run.answer, sorted(sent)

    return play


def test_a_replay_may_meet_the_same_calls_in_another_order(shuffled):
    code = "sum(send(name)['length'] for name in NAMES)"

    assert shuffled(code, "abc", "cba", "bac") == ("3", ["a", "b", "c"])


def test_in_another_order_each_file_is_still_read_as_it_was(shuffled, workspace):
    for name in "abc":
        (workspace / name).write_text(name)
    code = "for n in NAMES:\n    text = open(n).read()\n    write(n, text + '!')\n    send(text)"

    assert shuffled(code, "abc", "bca", "cab")[1] == ["a", "b", "c"]
    assert [(workspace / name).read_text() for name in "abc"] == ["a!", "b!", "c!"]


def test_a_call_whose_arguments_depend_on_the_order_is_not_made_twice(shuffled):
    answer, sent = shuffled("send(NAMES); send('end')", "ab", "ab", "ba")

    assert "no longer made the same calls" in answer and sent == ["ab"]


def test_a_changed_file_may_not_put_a_new_call_before_the_recorded_ones(shuffled, workspace):
    (workspace / "list").write_text("b")
    code = "for name in read('list'): send(name)"
    answer, sent = shuffled(code, "", between=lambda: (workspace / "list").write_text("ab"))

    assert "had changed" in answer and sent == []


def test_a_replay_has_the_same_ids_dates_and_archives(shuffled, workspace):
    code = """
import datetime, openpyxl, os, secrets, sqlite3, tempfile, time, uuid
openpyxl.Workbook().save("new.xlsx")
row = sqlite3.connect(":memory:").execute("select random(), datetime('now')").fetchone()
ids = uuid.uuid4(), uuid.uuid1(), os.urandom(4), secrets.token_hex(), tempfile.mkdtemp()
send(str([row, ids, datetime.datetime.now(), time.perf_counter(), os.stat("/tmp").st_mtime]))
"""
    answer, sent = shuffled(code, "")

    assert answer == str({"length": len(sent[0])}) and (workspace / "new.xlsx").exists()


def fan_out(*briefs, then=""):
    tasks = [{"name": brief[0], "brief": brief} for brief in briefs]
    return call("python", code=f"print([f['text'] for f in delegate({tasks})]); {then}")


@pytest.fixture
def bought(runtime, workspace):
    """Plays the lead's turns. Gives its last result. Each sub-agent answers with its number."""

    def play(*turns):
        numbers = iter(range(1, 99))
        lead = [*turns, lambda request: request.results[0]]
        model = ScriptedModel({"lead": lead, "*": [lambda _: str(next(numbers))]})
        run = runtime.run(Agent(model=model), "Go.", dir=workspace, allow=["write"], max_parallel=1)
        return run.answer

    return play


def test_a_task_that_a_failed_program_finished_is_not_bought_again(bought):
    failing = fan_out("a1", "b1", then="1 / 0")

    assert (
        bought(failing, fan_out("b1", then="oops"), fan_out("b1", "a2", "a1")) == "['2', '3', '1']"
    )


def test_equal_tasks_of_one_program_each_have_a_sub_agent(bought):
    assert bought(fan_out("a1", then="1 / 0"), fan_out("a1", "a1")) == "['1', '2']"


def test_a_loop_of_equal_calls_gets_each_earlier_finding_once(bought):
    loop = "print([delegate([{'name': 'a', 'brief': 'a1'}])[0]['text'] for _ in range(3)])"

    assert bought(fan_out("a1", "a1", then="1 / 0"), call("python", code=loop)) == "['1', '2', '3']"


def test_a_task_is_bought_again_after_a_success_or_a_change_of_the_files(bought):
    assert bought(fan_out("a1", then="1 / 0"), fan_out("a1"), fan_out("a1", then="pass")) == "['2']"
    change = call("write", path="new.txt", text="New.")
    assert bought(fan_out("a1", then="1 / 0"), change, fan_out("a1")) == "['2']"
