"""Real processes, ended by real signals. Each is a fork, which spares it the imports."""

import importlib.util
import multiprocessing
import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from support import eventually

import jitney.graphs.entry  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = importlib.util.spec_from_file_location(
        "app", Path(__file__).with_name("crashing_app.py")
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with module.runtime:
        yield module


@pytest.fixture
def fork():
    children = []

    def start(function, *args, die_at="", **kwargs):
        def work():
            os.environ["DIE_AT"] = die_at
            function(*args, **kwargs)

        children.append(multiprocessing.get_context("fork").Process(target=work))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.join()


def exit_code(process):
    process.join(60)
    return process.exitcode


def log():
    return Counter(Path("log").read_text().splitlines() if Path("log").exists() else [])


POINTS = ["count", "review/task-a:1", "review/task-b:1", "act:1", "look", "charge", "act:2", "last"]


def test_a_workflow_killed_in_each_step_in_turn_repeats_only_what_was_in_flight(app, fork):
    for point in POINTS:
        assert exit_code(fork(app.runtime.run, app.audit, "task", id="r", die_at=point)) == -9

    run = app.runtime.run(app.audit, "task", id="r")

    assert run.answer == [["Finding of review/task-a\n", "Finding of review/task-b\n"], "null\n"]
    counts = {line.split()[0]: times for line, times in log().items()}
    assert counts == dict.fromkeys(POINTS, 2) | {"mail": 1}
    assert len(log()) == len(counts), "the idempotency key changed"


def test_a_tool_with_side_effects_does_not_run_again_and_the_model_is_told(app, fork):
    assert exit_code(fork(app.runtime.run, app.audit, "task", id="r", die_at="mail")) == -9

    assert (
        "may or may not have taken effect" in app.runtime.run(app.audit, "task", id="r").answer[1]
    )
    assert set(log().values()) == {1}


def test_a_note_written_after_the_warning_outlives_the_clearing_and_a_kill(app, fork):
    assert exit_code(fork(app.runtime.run, app.note_taker, "task", id="r", die_at="cleared")) == -9

    assert app.runtime.run(app.note_taker, "task", id="r").answer.strip() == "1\t407"
    assert "[cleared: fetch 0" in app.note_taker.model.requests[0].text


def test_a_run_has_one_owner_while_the_first_is_inside_a_slow_tool(app, fork):
    first = fork(app.runtime.run, app.patient, "task", id="r")
    eventually(lambda: log()["slow"])
    others = [fork(app.runtime.run, app.patient, "task", id="r") for _ in range(2)]
    app.runtime.work(app.patient, until_idle=True)
    Path("go-on").touch()

    assert [exit_code(process) for process in (first, *others)] == [0, 0, 0]
    assert app.runtime.get("r").answer == "slow result"
    assert log() == {"turn:1": 1, "slow": 1, "turn:2": 1}


def test_sigterm_lets_a_worker_record_what_is_in_flight_and_hand_the_run_back(app, fork):
    run = app.runtime.submit(app.patient, "task")
    worker = fork(app.runtime.work, app.patient)
    eventually(lambda: log()["slow"])
    os.kill(worker.pid, signal.SIGTERM)
    Path("go-on").touch()

    assert (exit_code(worker), run.status, log()["turn:2"]) == (0, "queued", 0)
    app.runtime.work(app.patient, until_idle=True)
    assert (run.answer, log()["slow"]) == ("slow result", 1)


def test_a_run_that_keeps_killing_workers_is_failed_and_takes_no_other_along(app, fork):
    poison = app.runtime.submit(app.poison)
    innocent = app.runtime.submit(app.audit, "task")

    codes = [
        exit_code(fork(app.runtime.work, app, until_idle=True, die_at="poison")) for _ in range(6)
    ]

    assert codes == [-9] * 5 + [0]
    assert (poison.status, innocent.status) == ("failed", "done")
    assert "5 workers in a row died" in poison.reason
    app.runtime.work(app, until_idle=True)
    assert log()["poison"] == 5


def test_the_run_of_a_dead_owner_can_be_cancelled(app, fork):
    assert exit_code(fork(app.runtime.run, app.poison, id="r", die_at="poison")) == -9

    assert app.runtime.get("r").cancel().status == "cancelled"


def test_a_worker_leaves_alone_the_runs_whose_code_it_was_not_given(app):
    run = app.runtime.submit(app.audit, "task")

    app.runtime.work(app.patient, until_idle=True)

    assert run.status == "queued"
