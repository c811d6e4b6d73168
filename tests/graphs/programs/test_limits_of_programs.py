"""A program's limits, and how it is stopped."""

import os
import sys
import threading
import time

import pytest
from support import call, eventually

from jitney import Agent, Limits, Model, Price, ScriptedModel, UsageError, tool
from jitney.agents.programs import sandbox


@pytest.mark.parametrize(
    "body, told",
    [
        ("pass", "used up its 0.3 s"),
        ("print('x' * 10**5)", "printed over 1,000,000 bytes"),
        ("ls('/notes')", "made over 50 calls"),
        ("write('/notes/a', 'x' * 10**4)", "came to over 50,000 characters"),
        ("import time; time.sleep(1)", "slept for over 0.3 s"),
    ],
)
def test_a_program_cannot_catch_a_limit(python, monkeypatch, body, told):
    monkeypatch.setattr(sandbox, "MAX_CALLS", 50)
    monkeypatch.setattr("jitney.graphs.programs.caller.MAX_RECORDED", 50_000)
    code = f"kept = []\nwhile True:\n    try: {body}\n    except BaseException: pass"

    assert told in python(code, limits=Limits(python_seconds=0.3, python_megabytes=32))


def test_a_program_that_catches_a_memory_error_gets_no_more_memory(python):
    code = (
        "kept = []\nfor _ in range(500):\n"
        "    try: kept.append(bytearray(2**20))\n    except MemoryError: pass\nlen(kept)"
    )
    assert 32 <= int(python(code, limits=Limits(python_megabytes=32))) < 64


def test_a_program_cannot_fill_the_disk(python):
    code = "with open('/tmp/a', 'wb') as file: file.truncate(2**31)\nwhile True: pass"

    assert "temporary files came to over 1,024 MB" in python(code)


def test_what_was_printed_outlasts_a_limit(python):
    told = python("print('so far')\nwhile True: pass", limits=Limits(python_seconds=0.3))

    assert told.startswith("so far\nThe program used up")


def test_the_copies_that_a_replay_needs_count_against_the_limit(python, monkeypatch):
    monkeypatch.setattr("jitney.graphs.programs.caller.MAX_RECORDED", 50_000)
    code = (
        "write('/notes/a', 'x' * 10**4 + '0')\n"
        "for n in range(9): read('/notes/a'); edit('/notes/a', str(n), str(n + 1))"
    )
    assert "came to over 50,000 characters" in python(code)


@pytest.mark.parametrize("name", ["python_seconds", "python_megabytes"])
def test_a_limit_is_from_above_zero_to_a_million(python, name):
    assert python("1", limits=Limits(**{name: 10**6})) == "1"
    for value in (0, sys.maxsize):
        with pytest.raises(UsageError, match=name):
            Limits(**{name: value})
    for unusable in (
        {"python_seconds": None},
        {"python_megabytes": None},
        {"python_megabytes": 1.5},
    ):
        with pytest.raises(UsageError, match="always has limits"):
            Limits(**unusable)


def test_time_spent_in_a_tool_is_not_the_programs(python):
    def slow() -> str:
        time.sleep(0.5)
        return "in time"

    assert python("slow()", tools=[slow], limits=Limits(python_seconds=0.3)) == "in time"


@pytest.fixture
def sandboxes(monkeypatch):
    made = []
    start = sandbox.Sandbox.start
    monkeypatch.setattr(sandbox.Sandbox, "start", lambda self: made.append(self) or start(self))
    return made


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


def test_a_program_whose_process_dies_is_an_error_result(python, sandboxes):
    def kill() -> None:
        os.kill(sandboxes[0]._runner.process.pid, 9)

    assert "process died" in python("kill(); print(1)", tools=[kill])


@pytest.mark.parametrize("body", ["pass", "ls('/notes')", "time.sleep(9)"])
def test_a_cancel_stops_a_program_that_catches_everything(runtime, sandboxes, body):
    @tool(read_only=True)
    def cancel_soon() -> None:
        threading.Timer(0.1, runtime.get("run").cancel).start()

    code = f"import time; cancel_soon()\nwhile True:\n    try: {body}\n    except: pass"
    model = ScriptedModel([call("python", code=code)])
    agent = Agent(model=model, tools=[cancel_soon], limits=Limits(python_seconds=600))

    assert runtime.run(agent, "Go.", id="run").status == "cancelled"
    eventually(lambda: is_gone(sandboxes[0]._runner.process.pid), 5)


def test_the_cost_cap_stops_a_program_that_catches_everything(runtime):
    code = (
        "for _ in range(1000):\n"
        "    try: delegate([{'name': 'a', 'brief': 'Go.'}] * 5)\n"
        "    except BaseException: pass"
    )
    model = ScriptedModel({"lead": [call("python", code=code)], "*": ["Found."]})
    priced = Model(model, price=Price(0, 1_000), max_output=100)
    run = runtime.run(Agent(model=priced), "Go.", max_cost=0.3)

    assert run.status == "stopped" and 0 < run.cost <= 0.3 and len(run.findings) > 5
