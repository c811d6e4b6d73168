"""Workers that die, lack something, or meet another owner; and a Temporal that is not there."""

import asyncio
import multiprocessing
import os
import shutil
import socket
import threading
import time
from collections import Counter
from dataclasses import replace
from datetime import timedelta

import postgres_server
import pytest
import temporalio.activity
from temporalio.testing import ActivityEnvironment

from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.errors import JitneyError, LeaseLost, RunBusy, StoreError, UsageError
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.leases import Leases
from jitney.memory_store.run.ledger import Ledger, Reservation
from jitney.orchestrator.temporal import activity, ownership, run_workflow, server, worker
from jitney.orchestrator.temporal.messages import Job, Settlement

call = ScriptedModel.call
DELEGATE = call("delegate", tasks=[{"name": name, "brief": "Go."} for name in "ab"])
SERVED = """
import asyncio, os, pathlib
from jitney import Agent, ScriptedModel
from jitney.memory_store.run import leases
from jitney.orchestrator.hosting import watch
from jitney.orchestrator.temporal import run_workflow

run_workflow.HEARTBEAT_SECONDS = leases.LEASE_SECONDS = watch.LEASE_SECONDS = 3

async def held(request):
    pathlib.Path(f"{os.getpid()}.holds").write_text(request.agent)
    while not os.path.exists("go"):
        await asyncio.sleep(0.02)
    return ScriptedModel.call("ls", path="/notes")

tasks = [{"name": name, "brief": "Go."} for name in "ab"]
script = {"lead": [ScriptedModel.call("delegate", tasks=tasks)], "*": held}
boss = Agent("boss", model=ScriptedModel(script))
"""


@pytest.fixture
def quick_heartbeat(monkeypatch):
    monkeypatch.setattr(run_workflow, "HEARTBEAT_SECONDS", 1.5)


def test_a_killed_workers_call_is_repeated_and_a_drained_ones_is_not(fleet, spawn, tmp_path):
    (tmp_path / "served.py").write_text(SERVED)
    killed, drained = (spawn("worker", "served", "--concurrency", 1, *fleet.flags) for _ in "ab")
    model = ScriptedModel({"lead": [DELEGATE, "Done."], "*": [call("ls"), "Ended."]})
    agent = Agent("boss", model=model)
    run = fleet.client.submit(agent, "Go.")
    holds = [tmp_path / f"{process.pid}.holds" for process in (killed, drained)]
    fleet.until(lambda: all(file.exists() and file.read_text() for file in holds), 90)
    killed.kill()
    drained.terminate()
    time.sleep(1)
    (tmp_path / "go").touch()
    assert drained.wait(30) == 0
    fleet.serve(agent)
    assert run.wait(60).answer == "Done."
    lost, kept = (file.read_text() for file in holds)
    made = sorted((request.agent, request.turn) for request in model.requests)
    assert made == sorted([(lost, 1), (lost, 2), (kept, 2), ("lead", 2)])


def test_a_silent_agent_fails_after_a_few_tries_and_a_blocking_tool_is_not_silence(
    fleet, monkeypatch, quick_heartbeat
):
    monkeypatch.setattr(ownership, "MAX_CRASHES", 2)
    beat = temporalio.activity.heartbeat
    advance = activity.Activities.advance
    silenced = set()

    def noting(self, job, *rest):
        if job.agent == "a":
            silenced.add(temporalio.activity.info().activity_id)
        return advance(self, job, *rest)

    def is_in_use(self, run, name):
        return name != "a" and in_use(self, run, name)  # as if its lease had run out too

    in_use = Leases.is_in_use
    monkeypatch.setattr(Leases, "is_in_use", is_in_use)
    monkeypatch.setattr(activity.Activities, "advance", noting)
    monkeypatch.setattr(
        temporalio.activity,
        "heartbeat",
        lambda: temporalio.activity.info().activity_id in silenced or beat(),
    )

    def blocking(request):
        time.sleep(2.5)
        return "Done."

    script = {"lead": [DELEGATE, blocking], "a": lambda _: asyncio.sleep(60), "b": ["Fine."]}
    model = ScriptedModel(script)
    agent = Agent("boss", model=model)
    fleet.serve(agent)
    run = fleet.client.run(agent, "Go.", max_parallel=1)  # so its lost call must be closed
    assert run.answer == "Done."
    assert [(f.status, f.cause) for f in run.findings] == [
        ("failed", "2 workers in a row died on it"),
        ("done", ""),
    ]
    assert [r.turn for r in model.requests if r.agent == "lead"] == [1, 2]


def test_a_heartbeat_is_sent_only_when_the_timeout_is_near(fleet, monkeypatch):
    beat = temporalio.activity.heartbeat
    beats = []
    monkeypatch.setattr(temporalio.activity, "heartbeat", lambda: beats.append(1) or beat())
    monkeypatch.setattr(run_workflow, "HEARTBEAT_SECONDS", 600)

    async def slow(request):
        await asyncio.sleep(3 * worker.POLL_SECONDS)
        return "Done."

    agent = Agent("slow", model=ScriptedModel([slow]))
    fleet.serve(agent)
    assert (fleet.client.run(agent, "Go.").answer, beats) == ("Done.", [])


@pytest.mark.parametrize(("timeout", "interval"), [(run_workflow.HEARTBEAT_SECONDS, 8), (5, 2)])
def test_heartbeats_follow_the_timeout_that_the_activity_was_given(timeout, interval):
    environment = ActivityEnvironment()
    environment.info = replace(environment.info, heartbeat_timeout=timedelta(seconds=timeout))
    assert environment.run(worker._heartbeat_interval) == interval


def test_a_lead_that_keeps_killing_workers_fails_its_run_unless_it_gets_further(fleet):
    with Runtime(fleet.url) as plain:
        run = plain.submit(Agent(), "Go.")
        first = ownership.reclaim(fleet.store, Job(run.id, "lead", deaths=1))
        fifth = Job(run.id, "lead", deaths=5, progress=first.progress)
        fleet.store.record(run.id).journals.append([NewEvent("reply", {}, "lead", 1)])
        again = ownership.reclaim(fleet.store, fifth)
        assert (again.state, again.deaths) == ("unfinished", 1)
        last = ownership.reclaim(fleet.store, replace(fifth, progress=again.progress))
        assert not ownership.settle(fleet.store, Settlement(run.id, last.state, last.claim + 1))
        assert ownership.settle(fleet.store, Settlement(run.id, last.state, last.claim))
        assert run.status == "failed" and run.reason.startswith("5 workers in a row died")


def test_a_settlement_that_news_overtook_is_refused_again_when_temporal_repeats_it(fleet):
    with Runtime(fleet.url) as plain:
        run = plain.submit(Agent(), "Go.")
        with ownership.holding(fleet.store, run.id, "lead") as record:
            record.approvals.ask("yes", "lead", "Go on?")
        settlement = Settlement(run.id, "waiting", record.state().claimed)
        run.approve("yes")

        assert [ownership.settle(fleet.store, settlement) for _ in "ab"] == [False, False]
        assert run.status == "running"


def test_a_failure_of_the_store_is_retried_and_frees_the_calls_slot(fleet, monkeypatch):
    pay = Ledger.pay
    failures = [StoreError("the server is restarting")]

    def failing(*arguments):
        if failures:
            raise failures.pop()
        pay(*arguments)

    monkeypatch.setattr(Ledger, "pay", failing)
    model = ScriptedModel(["Done."])
    agent = Agent("boss", model=model)
    fleet.serve(agent)
    assert fleet.client.run(agent, "Go.", max_parallel=1).answer == "Done."
    assert len(model.requests) == 2


def test_a_run_has_one_owner_whether_that_is_the_workers_or_one_process(fleet):
    store = fleet.store
    with Runtime(fleet.url) as plain:
        run = plain.submit(Agent(), "Go.")
        stale = store.take_agent(run.id, "lead")
        current = store.take_agent(run.id, "lead")
        with pytest.raises(LeaseLost):
            stale.notes("lead").write("plan.md", "Stale.")
        assert not store.is_abandoned(run.id) and store.unowned(["agent"], 1) == []
        with pytest.raises(RunBusy):
            run.delete()

    store.db.query("UPDATE leases SET expires = 0")
    whole = store.record(run.id, store.leases.acquire(run.id))
    assert store.take_agent(run.id, "lead") is None
    with pytest.raises(LeaseLost):
        current.notes("lead").write("plan.md", "Stale.")

    whole.ledger.reserve(Reservation("call", "lead", "turn", "model", 1.0, 1))
    store.db.query("UPDATE leases SET expires = 0")
    assert store.take_agent(run.id, "lead").state().unconfirmed == 1
    with pytest.raises(LeaseLost):
        whole.notes("lead").write("plan.md", "Stale.")


def test_two_stores_keep_their_runs_apart_and_a_run_never_dispatched_is_found(new_fleet):
    first = new_fleet()
    second = new_fleet()
    with Runtime(first.url) as plain:
        unannounced = plain.submit(Agent(), "Go.", id="same")
        announced = second.client.submit(Agent(), "Go.", id="same")
        with Runtime(first.url, temporal=first.address, model=ScriptedModel(["First."])) as one:
            one.work([], until_idle=True)
        assert (unannounced.answer, announced.status) == ("First.", "queued")
    second.serve(model=ScriptedModel(["Second."]))
    assert announced.wait(30).answer == "Second."


def test_a_worker_without_the_code_says_so_and_leaves_the_run_to_one_with_it(fleet):
    agent = Agent("boss", model=ScriptedModel(["Done."]))
    fleet.serve()
    run = fleet.client.submit(agent, "Go.")
    assert "does not serve 'boss'" in fleet.until(lambda: run.reason)
    assert run.status == "queued"
    fleet.serve(agent)
    assert (run.wait(30).answer, run.reason) == ("Done.", None)


def test_a_run_that_no_worker_serves_stops_at_its_deadline(fleet, monkeypatch):
    monkeypatch.setattr(activity, "OFFERS", 2)
    fleet.serve()
    run = fleet.client.submit(Agent("boss", model=ScriptedModel(["Done."])), "Go.", deadline=0.5)
    assert run.wait(20).status == "stopped" and "does not serve 'boss'" in run.reason


@pytest.mark.parametrize("fault", ["is not a folder there", "shows no files there"])
def test_a_worker_without_the_workspace_stops_the_run(fleet, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(activity, "OFFERS", 2)
    workspace = tmp_path / "workspace"
    model = ScriptedModel(["Done."])
    (workspace / "src").mkdir(parents=True)
    run = fleet.client.submit(Agent(), "Go.", dir=workspace)
    shutil.rmtree(workspace / "src" if "no files" in fault else workspace)
    fleet.serve(model=model)
    assert run.wait(30).status == "stopped" and model.requests == []
    assert f"The workspace {workspace} {fault}" in run.reason
    (workspace / "src").mkdir(parents=True)
    assert run.resume().wait(30).answer == "Done."


def test_a_worker_whose_workflow_differs_says_so_and_runs_no_step(fleet):
    steps = []
    passes = Counter()
    agent = Agent(model=ScriptedModel(lambda _: asyncio.sleep(1, ".")))

    @workflow
    async def unsteady(ctx):
        passes[threading.get_ident()] += 1
        if len(passes) > 1:
            await ctx.step("other", steps.append, 1)
        await ctx.map("each", agent, dict.fromkeys("abcdef", "Go."))

    fleet.serve(unsteady, workers=2, concurrency=1)
    run = fleet.client.run(unsteady)
    assert run.status == "stopped" and "unsteady does not come to its agent" in run.reason
    assert steps == []


def test_the_command_needs_no_key_and_leaves_the_model_to_the_workers(fleet, cli):
    fleet.serve(model=ScriptedModel(["From afar.", "Again."]))
    ran = cli("run", "Go.", "--id", "far", *fleet.flags)
    assert (ran.returncode, ran.stdout) == (0, "From afar.\n")
    assert cli("send", "far", "More.", *fleet.flags).stdout == "Again.\n"


def test_what_workers_could_not_use_is_refused(fleet, tmp_path):
    with pytest.raises(UsageError, match="needs a store in PostgreSQL"):
        Runtime(tmp_path, temporal=fleet.address)
    with pytest.raises(UsageError, match="HOST:PORT") as refusal:
        Runtime(fleet.url, temporal=f"me:hunter3@{fleet.address}")
    assert "hunter3" not in str(refusal.value)
    with pytest.raises(UsageError, match="find this agent by name"):
        fleet.client.run(Agent(tools=[os.getcwd]), "Go.")
    with pytest.raises(UsageError, match="no run 'typo' to reuse"):
        fleet.client.run(Agent(), "Go.", reuse="typo")


@pytest.mark.parametrize("command", [["run", "Go."], ["worker"]])
@pytest.mark.parametrize("is_listening", [False, True])
def test_a_server_that_is_down_or_mute_is_named(fleet, cli, monkeypatch, command, is_listening):
    monkeypatch.setattr(server, "ANSWER_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        ran = cli(*command, "--store", fleet.url, "--temporal", address)
    assert ran.returncode == 3 and f"Temporal at {address} failed" in ran.stderr
    assert postgres_server.PASSWORD not in ran.stderr and fleet.client.runs() == []


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("TEMPORAL_NAMESPACE", "elsewhere", "Namespace elsewhere is not found"),
        ("TEMPORAL_TLS", "true", "it does not speak TLS"),
        ("TEMPORAL_API_KEY", "dummy-key", "it does not speak TLS"),
    ],
)
def test_temporals_own_settings_are_followed(fleet, monkeypatch, setting, value, cause):
    monkeypatch.setenv(setting, value)
    with pytest.raises(JitneyError, match=cause) as failure:
        fleet.client.submit(Agent(), "Go.")
    assert "dummy-key" not in str(failure.value) and fleet.client.runs() == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_can_submit(fleet):
    fleet.client.submit(Agent(), "Go.", id="before")
    child = multiprocessing.get_context("fork").Process(
        target=lambda: fleet.client.submit(Agent(), "Go.", id="after"), daemon=True
    )
    child.start()
    child.join(20)
    assert child.exitcode == 0 and len(fleet.histories("after")) == 1
