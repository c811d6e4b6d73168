"""A tenant's budget holds across its runs, processes, crashes and deletions."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from postgres_server import shared
from support import own_cache, reply, store_of

from jitney import Agent, Model, Price, Runtime, ScriptedModel, UsageError
from jitney.memory_store.run.ledger import Reservation


@pytest.fixture(params=["folder", "postgres"])
def runtime(request, tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")
    store = tmp_path / "store" if request.param == "folder" else shared().clean_database()
    with Runtime(store) as runtime:
        yield runtime


def a_dollar_a_call():
    """Each call reserves two dollars, and costs one."""

    async def answer(_):
        await asyncio.sleep(0.02)
        return reply("Done.", output=500)

    model = ScriptedModel(answer)
    return Agent("a", model=Model(model, price=Price(0, 2000), max_output=1000)), model


def test_runs_in_several_processes_stop_at_the_budget_and_resume_when_it_is_raised(runtime):
    def run(number):
        with Runtime(store_of(runtime).location) as own:
            return own.run(agent, "Go", id=f"r{number}", tenant="acme").status

    agent, model = a_dollar_a_call()
    runtime.set_budget("acme", 6)
    with ThreadPoolExecutor(8) as threads:
        statuses = list(threads.map(run, range(8)))

    assert statuses.count("done") == len(model.requests) == runtime.spent("acme") == 5
    [reason] = {run.reason for run in runtime.runs(status="stopped")}
    assert "tenant 'acme' has used $5.00 of its budget of $6.00 a month" in reason
    assert (
        runtime.run(agent, "Go", tenant="other").status == runtime.run(agent, "Go").status == "done"
    )
    runtime.set_budget("acme", None)
    assert {run(number) for number in range(8)} == {"done"} and runtime.spent("acme") == 8


def test_a_dead_processs_open_call_counts_holds_up_nobody_and_outlives_its_run(runtime):
    agent, _ = a_dollar_a_call()
    runtime.set_budget("acme", 10, per="day")
    runtime.run(agent, "Go", tenant="acme").delete()
    dead = runtime.submit(agent, "Go", tenant="acme")
    record = store_of(runtime).record(dead.id)
    record.status.begin()
    assert record.ledger.reserve(Reservation("call", "lead", "turn", "m", cost=8, tokens=1)) is None

    assert "has used $9.00" in runtime.run(agent, "Go", tenant="acme").reason
    dead.delete()
    assert runtime.spent("acme") == 9


@pytest.mark.parametrize(("per", "spent"), [("day", [1, 1, 1]), ("month", [1, 2, 1])])
def test_a_period_ends_at_midnight_in_utc(runtime, monkeypatch, per, spent):
    agent = a_dollar_a_call()[0]
    found = []
    runtime.set_budget("acme", 100, per=per)
    for moment in ("2031-01-30 23:59", "2031-01-31 23:59", "2031-02-01 00:00"):
        now = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
        monkeypatch.setattr(time, "time", lambda now=now: now)
        runtime.run(agent, "Go", tenant="acme")
        found.append(runtime.spent("acme"))
    assert found == spent


def test_an_adopted_run_brings_its_spending_once(runtime):
    run = runtime.run(a_dollar_a_call()[0], "Go")
    for _ in range(2):
        store_of(runtime).budgets.adopt("eval", [run.id, "missing"])
    assert (run.tenant, runtime.spent("eval")) == ("eval", 1)


@pytest.mark.parametrize(
    ("tenant", "dollars", "per", "says"),
    [
        ("acme", -1, "month", "0 or more"),
        ("acme", float("nan"), "month", "0 or more"),
        pytest.param("acme", 10**400, "month", "0 or more", id="huge"),
        ("acme", "5", "month", "0 or more"),
        ("acme", 5, "week", "per 'day' or per 'month'"),
        ("", 5, "month", "A tenant is a name"),
    ],
)
def test_a_wrong_budget_is_refused(tmp_path, tenant, dollars, per, says):
    with Runtime(tmp_path) as runtime, pytest.raises(UsageError, match=says):
        runtime.set_budget(tenant, dollars, per=per)


def test_the_command_sets_shows_and_lifts_a_budget(cli):
    cli("run", "Go", "--model", "offline")
    assert "no budget" in cli("budget", "acme").stdout
    assert (
        cli("budget", "acme", 200, "--per", "day").stdout
        == "acme has spent $0.00 today, of $200.00.\n"
    )
    assert json.loads(cli("budget", "acme", "--json").stdout)["budget"] == 200
    assert "0 or more" in cli("budget", "acme", -5).stderr
    assert "no budget" in cli("budget", "acme", "none").stdout
