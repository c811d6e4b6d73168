"""What the console's server takes and refuses. No browser is needed."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import console_jobs as jobs
import httpx2
import pytest
from pages import scripted
from support import store_of

from jitney import Agent, ScriptedModel, workflow
from jitney.memory_store import workers
from jitney.memory_store.db.sqlite import Sqlite
from jitney.orchestrator.serving.console import views

call = ScriptedModel.call


@workflow
async def publish(ctx):
    return await ctx.approve("go", "Publish?")


@pytest.fixture
def api(console):
    with httpx2.Client(base_url=f"{console}api/", trust_env=False, timeout=60) as client:
        yield client


def test_the_command_prints_an_address_that_works(runtime, spawn, tmp_path):
    runtime.submit(Agent("queued"), "Wait.", id="q1")
    address = spawn("console", "--store", tmp_path / "store").stdout.readline().strip()
    assert address.startswith("http://127.0.0.1:") and len(address.split("/")[3]) >= 32
    [run] = httpx2.get(f"{address}api/runs", trust_env=False, timeout=60).json()["runs"]
    assert (run["id"], run["lacksWorker"]) == ("q1", True)


def test_a_store_that_does_not_exist_or_a_port_in_use_is_refused(cli, runtime, console):
    assert "There is no store" in cli("console", "--store", "mistyped").stderr
    runtime.submit(Agent("queued"), "Wait.")
    done = cli("console", "--store", "store", "--port", httpx2.URL(console).port)
    assert (done.returncode, "another --port" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/", {}),
        ("/secre/api/runs/p", {}),
        ("/api/runs/p", {}),
        ("/%ff/api/runs/p", {}),
        ("/secret/api/runs/p", {"host": "example.com"}),
        ("/secret/api/runs/p", {"host": "localhost.example.com:80"}),
        ("/secret/api/runs/p", {"origin": "http://127.0.0.1:9"}),
        ("/secret/api/runs/p", {"origin": "null"}),
    ],
)
def test_it_needs_the_token_its_own_host_and_its_own_origin(runtime, api, path, headers):
    run = runtime.run(publish, id="p")
    url = api.base_url.join(path)
    assert api.get(url, headers=headers).status_code == 403
    assert api.post(url, headers=headers, json={"verb": "approve", "id": "go"}).status_code == 403
    assert run.status == "waiting"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[" * 100_000, 400),
        (b'{"verb": "delete"}', 400),
        (b'{"verb": "approve", "id": "go", "tenant": "other"}', 400),
        (b'{"verb": "approve", "id": "go", "edit": "{"}', 400),
        (b'{"verb": "approve", "id": "stop"}', 400),
        (b'{"verb": "resume", "max_cost": -1}', 400),
        (json.dumps({"verb": "approve", "id": "go", "edit": "1" * 3_000_000}).encode(), 413),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_form_changes_nothing(runtime, api, body, status):
    run = runtime.run(publish, id="p")
    assert api.post("runs/p", content=body).status_code == status
    assert (run.status, len(run.approvals)) == ("waiting", 1)


def test_an_edit_keeps_every_digit_and_a_stale_decision_says_so(runtime, api):
    run = runtime.run(publish, id="p")
    form = {"verb": "approve", "id": "go", "edit": "12345678901234567891"}
    assert api.post("runs/p", json=form).json() == {"id": "p"}
    api.post("runs/p", json=form)
    stale = api.post("runs/p", json={"verb": "reject", "id": "go"})
    assert (stale.status_code, "decided already" in stale.json()["error"]) == (400, True)
    assert run.wait().answer == 12345678901234567891


def test_an_output_is_saved_and_never_shown(runtime, api):
    page = "<script>alert(1)</script>"
    runtime.run(
        scripted([call("write", path="/outputs/é.html", text=page), "Done."]), "Go.", id="w"
    )
    got = api.get("runs/w/file", params={"path": "é.html"})
    assert (got.text, got.headers["content-type"]) == (page, "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment; filename*=utf-8''%C3%A9.html"
    assert api.get("runs/w/file", params={"path": "../store.db"}).status_code == 400


def test_children_count_once_and_their_requests_are_told_apart(runtime, api):
    @workflow
    async def both(ctx):
        await asyncio.gather(*(ctx.child(key, jobs.clerk, "Refund.") for key in "ab"))

    run = runtime.run(both, id="p")
    listed = api.get("runs").json()
    assert len(listed["runs"]) == 3 and listed["cost"] == run.cost > 0
    titles = {request["title"] for request in api.get("runs/p").json()["requests"]}
    assert titles == {"p~a: lead: Run refund?", "p~b: lead: Run refund?"}


def test_many_pages_read_the_store_as_one_does(runtime, api, monkeypatch):
    runtime.run(publish, id="p")
    monkeypatch.setattr(views, "FRESH_SECONDS", 600)
    queries = []
    query = Sqlite.query
    monkeypatch.setattr(Sqlite, "query", lambda *given: queries.append(1) or query(*given))
    api.get("runs/p")
    for_one = len(queries)
    with ThreadPoolExecutor(8) as pool:
        assert {r.status_code for r in pool.map(api.get, ["runs/p"] * 40)} == {200}
    assert len(queries) == for_one > 0


def test_a_long_run_opens_at_once_and_then_catches_up(runtime, api, monkeypatch):
    monkeypatch.setattr(views, "READING_SECONDS", 0)
    journals = store_of(runtime).record(runtime.run(publish, id="p").id).journals
    with journals.scope.write():
        for number in range(1_200):
            journals.emit("kept", {"key": f"key {number}"})
    looks = [api.get("runs/p").json()]
    assert looks[0]["isBehind"] and looks[0]["requests"]
    while looks[-1]["isBehind"]:
        looks.append(api.get("runs/p").json())
    assert len(looks[-1]["happenings"]) == 1_201


def test_a_worker_that_has_died_no_longer_counts(runtime, monkeypatch):
    runtime.submit(publish)
    table = store_of(runtime).workers
    table.announce("alive", ["publish"])
    monkeypatch.setattr(workers, "PRESENT_SECONDS", -1)
    table.announce("dead", ["publish", "other"])
    assert table.served() == {"publish"}
    table.leave("alive")
    assert table.served() == set()
