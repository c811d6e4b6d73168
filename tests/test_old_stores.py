"""What an earlier version stored opens whole, and its runs resume.

`PYTHONPATH=benchmarks/referee python tests/test_old_stores.py` adds the samples for a new format.
Old ones are never rewritten.
"""

import asyncio
import gzip
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import batch_server
import old_controls
import old_pauses
import old_waits
import old_workflows
import postgres_server
import psycopg
import pytest
import temporal_server
from pydantic import BaseModel
from support import own_cache, store_of
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from jitney import Agent, Compression, Model, Price, Runtime, ScriptedModel, tool, workflow
from jitney.agents.evidence.shown import shown_to
from jitney.memory_store.upgrades import MIGRATIONS
from jitney.orchestrator.temporal.run_workflow import RunWorkflow

SAMPLES = Path(__file__).with_name("stores")
FORMATS = sorted(int(folder.name) for folder in SAMPLES.iterdir() if folder.name.isdigit())
STORES = [(format, kind) for format in FORMATS for kind in ("folder", "postgres")]
since_format_2 = pytest.mark.parametrize("restore", STORES[2:], indirect=True)
since_format_3 = pytest.mark.parametrize("restore", STORES[4:], indirect=True)
call = ScriptedModel.call


@tool(read_only=True)
def fetch(n: int) -> str:
    return f"Page {n} \0\ud800 汉字. " + "Plain words and more. " * 150


@tool(approval=True)
def publish(title: str) -> str:
    return f"Published {title}."


class Review(BaseModel):
    ok: bool


def cast():
    """A lead that compresses and delegates, and a workflow; each comes to wait for approval."""
    tasks = [{"name": name, "brief": f"Do {name}"} for name in ("done", "会话", "waiting")]
    lead = [
        [call("write", path=path, text="Kept.") for path in ("/notes/plan.md", "/memories/a.md")],
        *(["Thinking aloud. " * 40, call("fetch", n=n)] for n in range(16)),
        call("delegate", tasks=tasks),
        "It is under way.",  # a message wakes it from its wait
        call("grep", pattern="Page 0 ", path="/history"),
        lambda request: request.text,
    ]
    waiting = [call("publish", title="it"), lambda request: request.results[0]]
    scripts = {"lead": lead, "waiting": waiting, "review/*": ['{"ok": true}'], "*": ["Found."]}
    model = ScriptedModel(scripts, summary="The summary.")
    settings = {"model": Model(model, price=Price(2, 10)), "tools": [fetch, publish]}

    @workflow
    async def audit(ctx, package: str):
        modules = await ctx.step("list", lambda package: [f"{package}.a"], package)
        briefs = dict.fromkeys(modules, "Review")
        reviews = await ctx.map("review", Agent(output=Review, **settings), briefs, inputs=[1.0])
        title = await ctx.approve("title", "Which title?")
        return [title, reviews["shop.a"].value.ok]

    return model, Agent(compression=Compression(context_budget=10_000), **settings), audit


def write_runs(runtime):
    _, agent, audit = cast()
    runtime.run(agent, "The task", id="agent", memory="team").send("A later message.")
    runtime.run(audit, "shop", id="workflow")
    runtime.run(Agent(model="offline"), "Anything?", id="done")
    runtime.submit(Agent(model="offline"), "Anything?", id="queued")


def write_interrupted_runs(location):
    subprocess.run([sys.executable, old_workflows.__file__, location])
    with Runtime(location) as runtime:
        old_workflows.start(runtime)
        old_waits.start(runtime)


def start_controlled(runtime):
    with pytest.MonkeyPatch.context() as monkeypatch, batch_server.serving(monkeypatch) as server:
        old_controls.start(runtime, server)


def write_samples(folder):
    """Only those that the folder lacks."""
    from jitney.orchestrator.cli import jitney

    if not (folder / "store").exists():
        with Runtime(folder / "store") as runtime:
            write_runs(runtime)
        words = ["export", "agent", "--store", f"{folder}/store", "--out", f"{folder}/export"]
        jitney(words, standalone_mode=False)
    if not (folder / "interrupted").exists():
        write_interrupted_runs(folder / "interrupted")
    for name, start in {"paused": old_pauses.start, "controlled": start_controlled}.items():
        if not (folder / name).exists():
            with Runtime(folder / name) as runtime:
                start(runtime)
        if not (folder / f"{name}.sql.gz").exists():
            url = postgres_server.shared().new_database()
            with Runtime(url) as runtime:
                start(runtime)
            write_dump(url, folder / f"{name}.sql.gz")
    for extra in [*folder.rglob("*lock"), *folder.glob("*/cache"), *folder.glob("*/.gitignore")]:
        shutil.rmtree(extra) if extra.is_dir() else extra.unlink()
    if not (folder / "postgres.sql.gz").exists():
        url = postgres_server.shared().new_database()
        with Runtime(url) as runtime:
            write_runs(runtime)
        write_interrupted_runs(url)
        write_dump(url, folder / "postgres.sql.gz")
    if not (history := folder / "temporal-history.json.gz").exists():
        write_temporal_history(history)


def write_temporal_history(path):
    """That of a run which fans out, waits for an approval and ends."""
    url = postgres_server.shared().new_database()
    address = temporal_server.shared().address
    _, agent = old_controls.steered()

    async def play():
        async with Runtime(url, temporal=address) as runtime:
            worker = asyncio.create_task(runtime.awork(agent))
            run = await runtime.asubmit(agent, "Send both.", id="run")
            while (await run.wait()).status == "waiting":
                await run.approve(run.approvals[0].id)
            client = await Client.connect(address)
            handle = client.get_workflow_handle(f"jitney-{store_of(runtime).identity()}/run")
            await handle.result()
            worker.cancel()
            await asyncio.wait([worker])
            return await handle.fetch_history()

    text = asyncio.run(play()).to_json().replace(socket.gethostname(), "host")
    path.write_bytes(gzip.compress(text.encode()))


def write_dump(url, path):
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url])
    path.write_bytes(gzip.compress(re.sub(rb"(?m)^\\.*", b"", dump)))  # those lines are for psql


@pytest.fixture(params=STORES)
def restore(request, tmp_path, monkeypatch):
    """Gives the location of a copy of a sample. The first dump holds the runs of two folders."""
    format, kind = request.param
    own_cache(monkeypatch, tmp_path / "cache")

    def restore(name):
        if kind == "folder":
            return str(shutil.copytree(SAMPLES / f"{format}/{name}", tmp_path / name))
        url = postgres_server.shared().new_database()
        stem = "postgres" if name in ("store", "interrupted") else name
        dump = SAMPLES / f"{format}/{stem}.sql.gz"
        with psycopg.connect(url) as connection:
            connection.execute(gzip.decompress(dump.read_bytes()))
        return url

    return restore


def check_agent_resumes(runtime):
    model, agent, _ = cast()
    run = runtime.get("agent")
    assert [(f.agent, f.file.read_text() if f.file else f.text) for f in run.findings] == [
        ("done", "Found.\n"),
        ("会话", "Found.\n"),
    ]
    kinds = {event.kind for event in runtime.events(follow=False) if event.run_id == run.id}
    assert run.cost > 0.2 and {"clear", "summary"} <= kinds

    run.approve(run.approvals[0].id)
    answer = runtime.run(agent, "The task", id="agent", memory="team").answer

    for words in ("The task", "A later message.", "<plan>\nKept.", "The summary.", "Page 0 \0"):
        assert words in answer
    assert run.findings[2].text == "Published it.\n"
    assert [(r.agent, r.turn) for r in model.requests if r.turn] == [
        ("lead", 19),
        ("waiting", 2),
        ("lead", 20),
        ("lead", 21),
    ]


def test_a_store_opens_whole_and_its_runs_resume(restore, cli):
    (model, _, audit) = cast()
    location = restore("store")
    with Runtime(location) as runtime:
        check_agent_resumes(runtime)
        assert store_of(runtime).record("agent").memories("team").read("a.md") == "Kept."

        waiting = runtime.get("workflow")
        waiting.approve(waiting.approvals[0].id, edit="Ours")
        runtime.work(audit, until_idle=True)
        assert (waiting.answer, model.requests) == (["Ours", True], [])
        assert "extractive" in runtime.get("done").answer and runtime.get("queued").status == "done"
    assert "The task" in cli("show", "agent", "--turn", 17, "--store", location).stdout
    assert cli("report", "agent", "--store", location).returncode == 0


def test_the_stores_feed_and_inbox_have_what_old_runs_left(restore):
    with Runtime(restore("store")) as runtime:
        runs = runtime.runs()
        waiting = sorted((run.id, each.id) for run in runs for each in run.approvals)
        assert sorted((each.run_id, each.id) for each in runtime.approvals()) == waiting != []

        for run in runtime.runs(status="queued") + runtime.runs(status="running"):
            run.cancel()  # or its own events would never end
        feed = list(runtime.events(follow=False))
        for run in runs:
            seen = [(event.kind, event.data) for event in feed if event.run_id == run.id]
            assert seen == [(event.kind, event.data) for event in run.events()] != []


def test_the_lines_that_old_results_showed_are_known(restore):
    with Runtime(restore("store")) as runtime:
        journals = store_of(runtime).record("done").journals
        finding = runtime.get("done").findings[0]
        lines = shown_to(journals, "lead").files[f"/findings/{finding.agent}.md"]

        assert [lines[number][0] for number in sorted(lines)] == finding.text.splitlines()


def test_waiting_workflows_take_the_path_that_they_took(restore):
    old_workflows.began.clear()
    answers = {}
    with Runtime(restore("interrupted")) as runtime:
        for name in ("caught", "rejected", "timed_out", "raced"):
            run = runtime.get(name)
            run.approve(run.approvals[0].id, edit="Yes")
            answers[name] = runtime.run(getattr(old_workflows, name), id=name).answer

    assert answers == {
        "caught": [
            ["declined with 402", 402],
            ["wrong call", None],
            ["no such order", None],
            ["by a nested run", None],
        ],
        "rejected": ["'first' was rejected: Too dear", "Yes"],
        "timed_out": ["quick", "timed out"],
        "raced": ["fast", "slow"],
    }
    assert old_workflows.began == []


def test_a_run_that_was_killed_in_a_fan_out_buys_only_what_is_missing(restore):
    model, agent = old_workflows.fanning_out(kills=False)
    with Runtime(restore("interrupted")) as runtime:
        paid = set(runtime.get("killed").cost_by_agent) - {"lead"}
        run = runtime.run(agent, "Survey", id="killed")

        assert run.answer.count(" done ") == 6 and run.unconfirmed_cost > 0
    asked = [request.agent for request in model.requests if request.agent != "lead"]
    assert paid and sorted([*paid, *asked]) == [f"part-{n}" for n in range(1, 7)]


@since_format_2
def test_programs_graphs_and_timers_go_on_where_they_waited(restore):
    old_waits.began.clear()
    with Runtime(restore("interrupted")) as runtime:
        contract, clerk = runtime.runs(tenant="acme")
        clerk.approve(clerk.approvals[0].id)
        runtime.work([old_waits.clerk()], until_idle=True)
        for run in (contract, clerk):
            run.reply(run.approvals[0].id, "Spain")
        runtime.work([old_waits.clerk(), old_waits.contract], until_idle=True)

        assert contract.answer == [{"text": "Slow.", "team": "Spain"}, {"by": "legal"}]
        assert "Counted 6. Shipped 6." in clerk.answer and "Spain" in clerk.answer
    assert old_waits.began == ["ship"]


@since_format_2
def test_races_timeouts_and_deploys_keep_their_paths(restore):
    old_pauses.began.clear()
    targets = [old_pauses.first_wins, old_pauses.bare_timeouts, old_pauses.with_gaps]
    targets.append(old_pauses.deployed(3))
    with Runtime(restore("paused")) as runtime:
        runs = [runtime.get(target.name).approve("go", edit="Yes") for target in targets]
        runtime.work(*targets, until_idle=True)

        assert [run.answer for run in runs] == [
            [["quick"], "Yes"],
            [["late timed out", "prompt", "later timed out", 0, "lingering"], "Yes"],
            [["done", "failed"], 0, "Yes"],
            [["build", "test", "deploy"], "Yes"],
        ]
    assert old_pauses.began == []


@since_format_2
def test_a_program_that_delegated_and_a_graph_as_a_sub_agent_go_on(restore):
    old_pauses.began.clear()
    model, payer = old_pauses.payer()
    with Runtime(restore("paused")) as runtime:
        paying = runtime.get("payer")
        paying.approve(paying.approvals[0].id)
        advising = runtime.get("adviser")
        advising.reply(advising.approvals[0].id, "21%")
        runtime.work(payer, old_pauses.adviser(), until_idle=True)

        assert paying.answer == "Paid 42."
        assert "The rate is 21%." in advising.answer
    assert old_pauses.began == ["pay"]
    assert [(request.agent, request.turn) for request in model.requests] == [("lead", 2)]


@since_format_3
def test_drafts_steered_agents_and_child_runs_go_on(restore):
    models, targets = zip(
        old_controls.migration(), old_controls.steered(), old_controls.family(), strict=True
    )
    with Runtime(restore("controlled")) as runtime:
        runtime.unschedule("nightly")
        migrate, steered, parent = map(runtime.get, ("migrate", "steered", "parent"))
        for run in (migrate, steered, parent):
            run.approve(run.approvals[0].id)
        runtime.work(*targets, until_idle=True)

        assert migrate.status == "done"
        assert "-one\n+ONE\n two\n three\n four\n-five\n+FIVE\n" in migrate.diff()
        assert dict(migrate.files) == {"top.txt": b"ONE", "end.txt": b"FIVE"}
        assert [finding.status for finding in steered.findings] == ["done", "partial"]
        assert "Keep last week's." in steered.findings[0].text
        assert parent.answer == "Sent to them." and parent.cost == parent.children[0].cost > 0
    asked = [[(request.agent, request.turn) for request in model.requests] for model in models]
    assert asked == [[], [("logs", 2), ("lead", 2)], [("lead", 2)]]


@since_format_3
def test_a_schedule_goes_on(restore, skip):
    with Runtime(restore("controlled")) as runtime:
        skip(seconds=max(runtime.schedules()[0].next.timestamp() - time.time(), 0) + 1)
        runtime.work(old_controls.digest(), until_idle=True)

        assert [run.answer for run in runtime.runs(tenant="acme")] == ["Nothing new."]


@since_format_3
def test_a_batch_that_was_sent_is_collected_and_not_sent_again(restore, monkeypatch):
    with Runtime(restore("controlled")) as runtime, batch_server.serving(monkeypatch) as server:
        record = store_of(runtime).record("sort")
        [batch] = record.batches.open()
        calls = record.batched_calls.in_batch(batch.id)
        sent = {batch.call_id(each): f"TASK {each.agent[-1]}" for each in calls}
        server.batches[batch.remote] = batch_server.Batch(batch.remote, sent)
        run = runtime.run(old_controls.batched(), id="sort")

        assert run.answer == {name: f"Answer {name}\n" for name in "abc"}
        assert (run.cost, run.unconfirmed_cost) == (pytest.approx(0.03), 0)
    assert server.sizes == [3]


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_is_imported_and_resumes(format, tmp_path, cli):
    assert cli("import", SAMPLES / f"{format}/export").returncode == 0
    with Runtime(tmp_path / ".jitney") as runtime:
        check_agent_resumes(runtime)


@pytest.mark.parametrize("format", FORMATS)
def test_a_temporal_workflow_that_a_release_began_goes_on(format):
    """A worker replays a workflow's history before it takes its next step."""
    text = gzip.decompress((SAMPLES / f"{format}/temporal-history.json.gz").read_bytes()).decode()
    history = WorkflowHistory.from_json("run", text)
    replayer = Replayer(workflows=[RunWorkflow], workflow_runner=UnsandboxedWorkflowRunner())

    assert asyncio.run(replayer.replay_workflow(history)).replay_failure is None
    assert len(history.events) > 20


if __name__ == "__main__":
    write_samples(SAMPLES / str(len(MIGRATIONS)))
