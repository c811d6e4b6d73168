"""Whole runs on a store in PostgreSQL."""

import os
import signal
import socket

import pytest
from postgres_server import shared
from support import own_cache, store_of

from jitney import Agent, Runtime
from jitney.agents.models.scripted import ScriptedModel
from jitney.memory_store import upgrades
from jitney.memory_store.run.ledger import Ledger

ODD = "a\0b \ud800 漢字"
call = ScriptedModel.call

FREEZING_OWNER = """
import os, signal, sys
from jitney.memory_store.run import leases

leases.LEASE_SECONDS = 1.0
from jitney import Agent, Runtime
from jitney.agents.models.scripted import ScriptedModel

def freeze(request):
    os.kill(os.getpid(), signal.SIGSTOP)
    return "from the former owner"

model = ScriptedModel([ScriptedModel.call("write", path="/notes/a.md", text="kept"), freeze])
print(Runtime(sys.argv[1]).run(Agent(model=model), "Go", id="r").answer)
"""


@pytest.fixture
def runtime(tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    with Runtime(shared().clean_database()) as runtime:
        yield runtime


def contents(runtime):
    tables = upgrades.tables()
    return {table: store_of(runtime).db.query(f"SELECT * FROM {table}") for table in tables}


def test_odd_text_goes_through_a_run_and_deleting_it_leaves_only_the_others(runtime):
    def tell() -> str:
        """Says something odd."""
        return ODD

    script = {
        "lead": [call("delegate", tasks=[{"name": ODD, "brief": ODD}]), ODD],
        "*": [[call("tell"), call("write", path=f"/notes/{ODD}", text=ODD)], ODD],
    }
    for id in ("r0", "r.", "r_"):
        runtime.run(Agent(model=ScriptedModel(["Done."])), "Go", id=id)
    others = contents(runtime)
    run = runtime.run(Agent(model=ScriptedModel(script), tools=[tell]), ODD, id="r")
    [finding] = run.findings
    assert (run.answer, finding.status, ODD in finding.text) == (ODD, "done", True)
    assert len(contents(runtime)["events"]) > len(others["events"]) > 0
    run.delete()
    assert contents(runtime) == others


def test_a_frozen_owner_is_waited_out_and_writes_nothing_when_it_wakes(runtime, spawn, tmp_path):
    (tmp_path / "owner.py").write_text(FREEZING_OWNER)
    owner = spawn("owner.py", store_of(runtime).location)
    assert os.WIFSTOPPED(os.waitpid(owner.pid, os.WUNTRACED)[1]), owner.stderr.read()
    model = ScriptedModel(["bought again", "from the new owner"])
    assert runtime.run(Agent(model=model), "Go", id="r").answer == "from the new owner"
    before = contents(runtime)
    owner.send_signal(signal.SIGCONT)
    assert owner.communicate() == ("from the new owner\n", "")
    assert contents(runtime) == before


def test_a_run_outlasts_a_restart_and_goes_on_after_one_that_cuts_a_write(runtime, monkeypatch):
    def restart(_):
        shared().restart()
        return call("write", path="/notes/a.md", text="kept")

    def pay_during_a_restart(*_):
        monkeypatch.setattr(Ledger, "pay", pay)
        shared().restart()
        store_of(runtime).db.query("SELECT 1")

    def fail_next_write(_):
        if len(model.requests) > 2:
            return "Done."
        monkeypatch.setattr(Ledger, "pay", pay_during_a_restart)
        return "lost"

    pay = Ledger.pay
    model = ScriptedModel([restart, fail_next_write])
    run = runtime.run(Agent(model=model), "Go")
    assert (run.answer, [request.turn for request in model.requests]) == ("Done.", [1, 2, 2])
    assert "stopped" not in [event.data.get("status") for event in run.events()]


def test_the_command_reports_an_unreachable_server_without_its_password(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:SECRET@127.0.0.1:{closed.getsockname()[1]}/db"
        result = cli("run", "Go", "--store", url, "--verbose")
    assert (result.returncode, result.stdout) == (3, "")
    assert "Connection refused" in result.stderr
    assert "SECRET" not in result.stderr
