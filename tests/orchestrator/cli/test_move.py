import hashlib
import json
import os
from contextlib import closing, suppress

import pytest
from postgres_server import shared
from support import SPEC, own_cache, store_of

from jitney import Agent, Runtime, workflow
from jitney.agents.models.scripted import ScriptedModel
from jitney.memory_store import pruning, upgrades
from jitney.memory_store.run.agents import NewAgent
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.store import Store

ODD = "a\0b \ud800 \ud83d\ude00 \u2028 漢字"
call = ScriptedModel.call


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    own_cache(monkeypatch, tmp_path / "cache")


@pytest.fixture
def location(tmp_path):
    return lambda kind: shared().clean_database() if kind == "postgres" else str(tmp_path / kind)


def contents(location):
    with closing(Store(location)) as store:
        return {
            name: store.db.query(f"SELECT * FROM {name} ORDER BY {', '.join(table.unique[0])}")
            for name, table in upgrades.tables().items()
        }


@pytest.fixture
def archive(runtime, cli, tmp_path):
    """Of a run that is queued, with an agent, its finding and more than a page of events."""
    options = {"dir": tmp_path, "allow": ["write"], "allow_hosts": ["127.0.0.1"], "memory": "team"}
    options |= {"tenant": "acme", "files": {"upload.txt": b"Some text."}}
    runtime.submit(Agent(model="offline"), "The task", id="r", **options)
    record = store_of(runtime).record("r")
    [agent] = record.agents.enrol([NewAgent("origin", "a", {})])
    record.findings.write(agent.finding, ODD)
    record.journals.append([NewEvent("result", ODD, "a", seq, 1) for seq in range(1, 203)])
    assert cli("export", "r", "--store", "store").stdout == f"{tmp_path / 'r'}\n"
    return tmp_path / "r"


@pytest.mark.parametrize("kinds", [("folder", "postgres"), ("postgres", "folder")])
def test_a_live_run_moves_and_resumes_with_no_recorded_call_repeated(
    kinds, location, cli, tmp_path
):
    source, target = map(location, kinds)
    exported = []

    def export_while_in_flight(_):
        if not exported:
            exported.append(cli("export", "r", "--store", source, "--out", "out", "--json"))
        return "second"

    def run(store):
        tasks = [{"name": "one", "brief": "First"}, {"name": "two", "brief": "Second"}]
        script = {
            "lead": [call("delegate", tasks=tasks[:1]), call("delegate", tasks=tasks[1:]), "end"],
            "one": [f"first {ODD}"],
            "two": [call("write", path="/notes/n.md", text=ODD), export_while_in_flight],
        }
        model = ScriptedModel(script)
        with Runtime(store) as runtime:
            run = runtime.run(Agent(model=model), "Go", id="r")
            return run.answer, [f.text for f in run.findings], model.requests

    answer, findings, requests = run(source)
    assert json.loads(exported[0].stdout)["status"] == "running"
    assert "first a\0b ?" in (tmp_path / "out/findings/one.md").read_text()

    imported = cli("import", "out", "--store", target, "--json")
    assert json.loads(imported.stdout)["status"] == "stopped"
    assert (tmp_path / "folder/runs/r/findings/one.md").exists()
    answer_there, findings_there, requests_there = run(target)
    assert (answer_there, findings_there) == (answer, findings)
    assert ODD in findings[0]
    assert [(r.agent, r.turn) for r in requests_there] == [("two", 2), ("lead", 3)]
    assert [r.text for r in requests_there] == [r.text for r in requests[-2:]]


def test_a_waiting_workflow_is_approved_in_its_new_store(runtime, location, cli):
    target = location("postgres")
    steps = []

    @workflow
    async def publish(ctx):
        await ctx.step("draft", lambda: steps.append("draft"))
        await ctx.approve("publish", "Publish?")
        return "published"

    [approval] = runtime.run(publish, id="w").approvals
    cli("export", "w", "--store", "store")
    assert f"jitney approve w {approval.id}" in cli("import", "w", "--store", target).stderr
    with Runtime(target) as there:
        there.get("w").approve(approval.id)
        assert (there.run(publish, id="w").answer, steps) == ("published", ["draft"])


def test_no_timer_wakes_an_imported_run_until_it_is_resumed(runtime, location, cli, skip):
    @workflow
    async def patient(ctx):
        with suppress(TimeoutError):
            async with ctx.timeout("patience", 3600):
                await ctx.receive("signed")

    runtime.run(patient, id="w")
    cli("export", "w", "--store", "store")
    cli("import", "w", "--store", location("folder"))
    skip(hours=2)
    with Runtime(location("folder")) as there:
        there.work(patient, until_idle=True)
        assert there.get("w").status == "stopped"
        assert there.run(patient, id="w").status == "done"


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_import_keeps_all_says_the_permissions_and_refuses_a_taken_id(
    kind, archive, location, cli, tmp_path
):
    target = location(kind)
    said = cli("import", archive, "--store", target).stderr
    for line in (f"dir: '{tmp_path}'", "allow: 'write'", "hosts: '127.0.0.1'", "jitney resume r"):
        assert line in said
    ours = contents(str(tmp_path / "store"))
    theirs = contents(target)
    assert (ours["events"], ours["files"]) == (theirs["events"][:-1], theirs["files"])
    assert theirs["runs"][0]["status"] == "stopped"

    again = cli("import", archive, "--store", target)
    assert (again.returncode, contents(target)) == (2, theirs)
    assert "has a run r already" in again.stderr


def test_a_damaged_or_newer_archive_is_refused_with_nothing_written(archive, cli, tmp_path):
    manifest = archive / "manifest.json"

    def refused(name, old, new, cause, *, with_checksum=True):
        path = archive / name
        kept = {file: file.read_bytes() for file in (path, manifest)}
        changed = kept[path].replace(old.encode(), new.encode(), 1)
        assert changed != kept[path]
        path.write_bytes(changed)
        if with_checksum:
            sums = (hashlib.sha256(data).hexdigest() for data in (kept[path], changed))
            manifest.write_text(manifest.read_text().replace(*sums))
        result = cli("import", archive, "--store", "new")
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
        assert not (tmp_path / "new").exists()
        for file, data in kept.items():
            file.write_bytes(data)

    refused("manifest.json", '"format": 3', '"format": 99', "Upgrade jitney")
    refused("manifest.json", "{", "", "is damaged")
    refused("events.jsonl", "result", "reply", "events.jsonl has changed", with_checksum=False)
    refused("events.jsonl", '"kind"', '"kind) --"', "wrong columns")
    refused("events.jsonl", '"seq": 2', '"seq": 1', "a row twice")
    refused("events.jsonl", '"seq": 2', '"seq": "2"', "seq cannot be")
    refused("events.jsonl", '"seq": 2', f'"seq": {2**63}', "seq cannot be")
    refused("events.jsonl", '"result"', '"\\u0000"', "kind cannot be")
    refused("files.jsonl", '{"folder"', '{"run": "", "folder"', "wrong columns")
    refused("files.jsonl", '"a.md"', '"../a.md"', "no finding's path")
    refused("files.jsonl", '"a.md"', json.dumps(f"{tmp_path}/a.md"), "no finding's path")
    refused("agents.jsonl", '"id": "a"', '"id": "../a"', "no agent's id")
    refused("runs.jsonl", '"id": "r"', '"id": "../r"', "cannot be a run's id")
    refused("runs.jsonl", '"acme"', '""', "A tenant is a name")
    refused("uploads.jsonl", '"upload.txt"', '"../upload.txt"', "no upload's path")
    refused("uploads.jsonl", '"upload.txt"', json.dumps(f"{tmp_path}/a"), "no upload's path")
    refused("runs.jsonl", '"queued"', '"odd"', "no known status")
    refused("runs.jsonl", '"arguments"', '"other"', "'other'")
    (archive / "history.jsonl").unlink()
    assert "history.jsonl is missing" in cli("import", archive).stderr
    assert "has no manifest.json" in cli("import", tmp_path).stderr


def test_export_overwrites_nothing(archive, cli, tmp_path):
    before = sorted(tmp_path.rglob("*"))
    for id, out, cause in (
        ("r", "r", "is not empty"),
        ("r", "r/manifest.json", "cannot be written"),
        ("typo", "new", "no run 'typo'"),
    ):
        result = cli("export", id, "--out", out, "--store", "store")
        assert (result.returncode, cause in result.stderr) == (2, True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("kind", ["folder", "postgres"])
def test_prune_frees_the_space_of_old_idle_runs_alone(kind, location, cli):
    def size():
        if store.is_local:
            return sum(path.stat().st_size for path in store.folder.rglob("*") if path.is_file())
        return store.db.query("SELECT pg_total_relation_size('files') AS size")[0]["size"]

    def prune(*flags):
        result = cli("prune", "--older-than", "30d", "--store", store.location, "--json", *flags)
        return sorted(json.loads(result.stdout)["runs"])

    idle = ["cancelled", "done", "failed"]
    with closing(Store(location(kind))) as store:
        for id in [*idle, "stopped", "queued", "running", "waiting", "held", "recent"]:
            store.create(id, "agent", SPEC, {})
            record = store.record(id)
            record.findings.write("a.md", os.urandom(500_000 if id in idle else 5000).hex())
            record.status.settle("done" if id in ("held", "recent") else id)
            record.scope.update_run(updated=record.state().updated - 86_400 * 29)
            if id != "recent":
                record.scope.update_run(updated=record.state().updated - 86_400 * 2)
        before = size()
        assert prune("--dry-run") == sorted([*idle, "held"])
        lease = store.leases.acquire("held")
        assert prune() == idle
        store.leases.release(lease)
        assert prune() == ["held"]
        assert {run.id for run in store.runs()} == {
            "stopped",
            "queued",
            "running",
            "waiting",
            "recent",
        }
        assert size() < before / 10


def test_prune_spares_a_run_that_is_resumed_meanwhile(runtime, monkeypatch):
    store = store_of(runtime)
    store.create("r", "agent", SPEC, {})
    monkeypatch.setattr(pruning, "ended_before", lambda *_: ["r"])
    assert (pruning.prune(store, 4e9), store.get("r").status) == ([], "queued")


def test_prune_wants_a_unit_and_makes_no_store(cli, tmp_path):
    for age in ("30", "-1d", "d", "1 month", ""):
        result = cli("prune", f"--older-than={age}")
        assert (result.returncode, "as in 30d" in result.stderr) == (2, True)
    assert cli("prune", "--older-than", "1h").returncode == 2
    assert os.listdir(tmp_path) == ["cache"]


KILLED_EXPORT = """
import os, signal, sys
from jitney.memory_store import archive
from jitney.orchestrator.cli import main

archive.copy_to_disk = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main()
"""


def test_an_export_that_was_killed_can_be_made_again(archive, cli, spawn, tmp_path):
    (tmp_path / "killed.py").write_text(KILLED_EXPORT)
    words = ("export", "r", "--store", "store", "--out", "again")
    assert spawn("killed.py", *words).wait() == -9

    assert cli(*words).returncode == 0
    assert sorted(os.listdir(tmp_path / "again")) == sorted(os.listdir(archive))
