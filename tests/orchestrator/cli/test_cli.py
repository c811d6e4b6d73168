import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import match
import pytest
import script
import wire
from support import eventually, everything_in

SURVEY = "JOB survey modules=3"
OFFLINE = ["run", "Go", "--model", "offline"]


@pytest.fixture
def survey(tmp_path):
    """The referee's workspace, and the right answer."""
    total, _ = match.write_workspace(tmp_path, modules=3, files=3, seed=1)
    return f"ANSWER total={total}\n"


def saying(text):
    return lambda body: script.Move("lead", "", text)


def test_the_same_command_prints_the_stored_answer_and_the_key_is_never_kept(
    cli, start_referee, survey, tmp_path
):
    referee = start_referee()
    first = cli("run", SURVEY, "--id", "r", "--verbose")
    calls = len(referee.calls)
    again = cli("run", SURVEY, "--id", "r")
    other = cli("run", "Another task", "--id", "r")

    assert (first.returncode, first.stdout, again.returncode, again.stdout) == (
        0,
        survey,
        0,
        survey,
    )
    assert (other.returncode, len(referee.calls), referee.rejections) == (2, calls, [])
    assert "stored answer" in again.stderr and "stored answer" not in first.stderr
    assert referee.calls[0].context < 2_000
    assert 'event="agent ended" run=r agent=m0 status=done' in first.stderr
    stored = everything_in(tmp_path / ".jitney")
    assert SURVEY.encode() in stored
    assert b"dummy-key" not in stored and "dummy-key" not in first.stderr

    shown = json.loads(cli("show", "r", "--json").stdout)
    assert shown["cost"] == pytest.approx(sum(wire.dollars(call.usage) for call in referee.calls))
    assert [f["file"] for f in shown["findings"]] == [
        str(tmp_path / f".jitney/runs/r/findings/m{n}.md") for n in range(3)
    ]
    assert "m2 " in cli("show", "r").stdout and SURVEY in cli("runs").stdout
    assert cli("show", "r", "--agent", "m1").stdout.startswith("RESULT wave=0 tag=m1")
    assert (
        json.loads(cli("events", "r", "--json").stdout.splitlines()[-1])["data"]["status"] == "done"
    )
    assert cli("wait", "r").stdout == survey
    assert (cli("delete", "r").returncode, cli("runs", "--json").stdout) == (0, "[]\n")


def test_show_prints_each_request_as_it_was_sent(cli, start_referee, tmp_path):
    bodies = []
    start_referee(decide=lambda body: bodies.append(body) or script.decide(body))
    match.write_workspace(tmp_path, modules=1, files=14, seed=1)
    cli("run", "JOB trail tag=m0 wave=0 recall=0", "--id", "r", "--context-budget", 20_000)

    turns = [body for body in bodies if "<summary_request>" not in str(body)]
    assert "[cleared" in str(turns[-1])
    for turn, body in enumerate(turns, 1):
        shown = json.loads(cli("show", "r", "--agent", "lead", "--turn", turn).stdout)
        assert shown == {part: body[part] for part in ("max_tokens", "tools", "system", "messages")}
    assert "has no turn 99" in cli("show", "r", "--turn", 99).stderr


def test_a_capped_run_exits_3_and_the_command_that_it_prints_goes_on(cli, start_referee, survey):
    referee = start_referee()
    stopped = cli("run", SURVEY, "--max-cost", 0.05, "--store", "my store")

    assert (stopped.returncode, stopped.stdout) == (3, "")
    assert 0 < sum(wire.dollars(call.usage) for call in referee.calls) <= 0.05
    _, *words = shlex.split(stopped.stderr.rpartition("To go on: ")[2])
    assert cli(*words).stdout == survey


def test_send_approve_and_retry_go_on_in_this_process(cli, start_referee, tmp_path):
    write = [("write", {"path": "a.txt", "text": "new"})]
    moves = [
        script.Move("", "", "", stop_reason="refusal"),
        script.Move("", "", "First."),
        script.Move("", "", "", write),
        script.Move("", "", "Second."),
    ]
    start_referee(decide=lambda _: moves.pop(0))

    assert cli("run", "Go", "--id", "r", "--allow", "write", "--approve", "write").returncode == 1
    assert cli("retry", "r").stdout == "First.\n"
    waiting = cli("send", "r", "Write it down", "--json")
    [approval] = json.loads(waiting.stdout)["approvals"]
    assert waiting.returncode == 3 and f"jitney approve r {approval['id']}" in waiting.stderr
    assert cli("approve", "r", "typo").returncode == 2

    edit = '{"path": "b.txt", "text": "mine"}'
    assert cli("approve", "r", approval["id"], "--edit", edit).stdout == "Second.\n"
    assert (tmp_path / "b.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["run", "Go", "--dir", "missing"], "missing is not a folder"),
        (["run", " "], "task is empty"),
        (["run", "Go", "--model", "gpt"], "Unknown model 'gpt'"),
        (["run", "Go", "--model", "anthropic:"], "Unknown model"),
        (["run", "Go", "--model", "anthropic:claude-sonnet-5-6"], "Set ANTHROPIC_API_KEY"),
        ([*OFFLINE, "--sub-model", "nope:x"], "Unknown model"),
        (["run", "Go", "--id", "../up"], "cannot be a run's id"),
        (["run", "Go", "--id", ""], "cannot be a run's id"),
        (["run", "Go", "--max-cost", "nan"], "above zero"),
        (["run", "Go", "--max-parallel", "0"], "above zero"),
        ([*OFFLINE, "--context-budget", "500"], "too small"),
        (["run", "Go", "--price", "cheap"], "as in 2,10"),
        ([*OFFLINE, "--preload", "missing.md"], "Cannot preload"),
        ([*OFFLINE, "--mcp", "missing.json"], "missing.json"),
        (["run", "Go", "--store", "mysql://x"], "postgresql://"),
        ([*OFFLINE, "--store", "."], "cannot be the workspace"),
        (["run", "Go", "--approve", "wirte"], "No tool matches 'wirte'"),
        (["run", "Go", "--max-cots", "1"], "--max-cost"),
        (["show", "nothing"], "no store"),
        (["resume", "nothing"], "no store"),
        (["worker", "no_such_module:app"], "Cannot load"),
    ],
)
def test_a_wrong_call_gets_one_line_and_writes_nothing(cli, tmp_path, words, says):
    done = cli(*words)

    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) == 1 and says in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_without_a_key_it_is_a_wrong_call_that_names_the_offline_model(cli, tmp_path):
    (tmp_path / "a.txt").write_text("The lighthouse is red.\n")
    question = ("run", "What colour is the lighthouse?", "--id", "r")
    refused = cli(*question)

    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--model offline" in refused.stderr
    assert "The lighthouse is red." in cli(*question, "--model", "offline").stdout


def test_a_run_that_is_resumed_without_its_key_does_not_turn_offline(
    cli, start_referee, monkeypatch
):
    start_referee(decide=saying("Answer."))
    assert cli("run", "Go", "--id", "r", "--max-cost", 0.01).returncode == 3

    monkeypatch.delenv("ANTHROPIC_API_KEY")
    resumed = cli("run", "Go", "--id", "r", "--max-cost", 1)

    assert resumed.returncode == 2 and "Set ANTHROPIC_API_KEY" in resumed.stderr


def test_a_resumed_run_keeps_the_flags_that_are_not_given_again(
    cli, start_referee, monkeypatch, tmp_path
):
    write = script.Move("", "", "", [("write", {"path": "a.txt", "text": "new"})])
    referee = start_referee(
        decide=lambda body: saying("Done.")(body) if body["messages"][1:] else write
    )
    monkeypatch.setenv("ANTHROPIC_BASE_URL", (elsewhere := start_referee()).url)
    model = ["--id", "r", "--model", "anthropic:local"]
    flags = ["--base-url", referee.url, "--price", "2,10", "--allow", "write"]
    assert cli("run", "Go", *model, *flags, "--max-cost", 0.01).returncode == 3

    assert cli("run", "Go", *model, "--max-cost", 1).stdout == "Done.\n"
    assert ((tmp_path / "a.txt").read_text(), elsewhere.calls) == ("new", [])


def test_text_from_a_model_cannot_steer_the_terminal(cli, start_referee):
    start_referee(decide=saying("[bold]a[/bold]\x1b]0;title\x07\x9b2J"))
    outputs = [
        cli("run", "Go\x1b[2J", "--id", "r"),
        cli("show", "r"),
        cli("runs"),
        cli("events", "r"),
    ]

    assert "[bold]a[/bold]" in outputs[0].stdout
    assert not set("".join(done.stdout + done.stderr for done in outputs)) & set("\x1b\x07\x9b")


def test_a_worker_serves_a_modules_runtime(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "served_jobs.py").write_text(
        "from jitney import Runtime, workflow\n"
        "runtime = Runtime('.jitney', deps=lambda name: name.upper())\n"
        "@workflow\nasync def greet(ctx): return ctx.deps\n"
        "runtime.submit(greet, id='r', deps='acme')\n"
    )

    served = cli("worker", "served_jobs:runtime", "--until-idle")
    assert served.returncode == 0 and "does not use" not in served.stderr
    assert cli("wait", "r").stdout == "ACME\n"
    without = cli("worker", "served_jobs", "--until-idle")
    assert "To use it: jitney worker served_jobs:runtime" in without.stderr


def test_show_marks_the_findings_that_were_reused(cli, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/settings.py").write_text("SESSION_TIMEOUT = 30\n")
    for id in ("monday", "tuesday"):
        flags = ["--dir", "app", "--model", "offline", "--id", id, "--reuse"]
        cli("run", "What is the session timeout?", *flags)

    assert [cli("show", id).stdout.count("  reused\n") for id in ("monday", "tuesday")] == [0, 1]


def test_on_a_terminal_a_tree_is_drawn_and_ctrl_c_prints_how_to_resume(
    cli, spawn, start_referee, survey
):
    referee = start_referee(latency=0.3)
    ours, theirs = pty.openpty()
    child = spawn("run", SURVEY, "--id", "r", stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    eventually(lambda: len(referee.calls) >= 3)
    child.send_signal(signal.SIGINT)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            screen += chunk

    assert child.wait(30) == 3
    assert all(words in screen.decode() for words in ("└──", "m2", "tokens", "jitney resume r"))
    assert b"Traceback" not in screen
    referee.latency = 0
    assert cli("resume", "r").stdout == survey
    assert match.score(referee, 0)["repeated_calls"] == 0


def test_help_and_import_load_neither_anthropic_nor_langgraph():
    code = (
        "import sys, jitney, jitney.orchestrator.cli as cli\n"
        "cli.jitney(['--help'], standalone_mode=False)\n"
        "print({name.partition('.')[0] for name in sys.modules}"
        " & {'anthropic', 'langchain_core', 'langgraph'})"
    )

    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("\nset()\n")
