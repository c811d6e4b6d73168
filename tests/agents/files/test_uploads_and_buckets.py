"""Runs on uploads and on a bucket: evidence, moving and deleting, limits, and faults."""

import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import postgres_server
import pytest
import workspaces
from needs import missing
from support import call, delegate, everything_in, journal, own_cache, store_of

from jitney import Agent, Runtime, ScriptedModel, UsageError
from jitney.agents.files import bucket, object_cache, uploads
from jitney.agents.tools.shell.sandbox import working_bubblewrap

EVERYWHERE = True
OFFLINE = Agent(model="offline")


def playing(*moves):
    return Agent(model=ScriptedModel([*moves, "Done."]))


def results(run):
    return [result["text"] for result in journal(run, "lead", "result")]


def holding(folder, text):
    return [file for file in folder.rglob("*") if file.is_file() and text in file.read_bytes()]


def test_rules_search_programs_citations_reuse_and_check(runtime, place, cli, tmp_path):
    files = {"AGENTS.md": "Be brief.", "a.txt": "Leave is 25 days.\n", "d/b.txt": "Pay is 9.\n"}
    files[".agents/skills/tea/SKILL.md"] = "---\nname: tea\ndescription: Brews it.\n---\n"
    looks = [call("search", query="leave"), call("python", code="print(open('d/b.txt').read())")]
    model = ScriptedModel(
        {
            "lead": [delegate(a="Leave?", b="Pay?"), looks, "Done."],
            "a": [call("read", path="a.txt"), "It is 25 days (a.txt:1)."],
            "b": [call("read", path="d/b.txt"), "It is 9 (d/b.txt:1)."],
        }
    )
    first = runtime.run(Agent(model=model), "Go.", **place.options(files))
    told = str(model.requests[0].system) + model.requests[0].text
    assert ("Be brief." in told) == ("Brews it." in told) == (place.workspace().root is not None)
    assert results(first)[1].startswith("a.txt:1-1") and "Pay is 9." in results(first)[2]
    assert [(c.path, c.status) for c in first.citations] == [("a.txt", "ok"), ("d/b.txt", "ok")]

    def check():
        rows = json.loads(cli("check", first.id, "--store", tmp_path / "store", "--json").stdout)
        return {row["agent"]: row["changed"] for row in rows if row["status"] != "fresh"}

    assert check() == {}
    place.fill(changed := {"d/b.txt": "Pay is 10.\n"})
    assert check() == {"b": ["d/b.txt"], "lead": ["d/b.txt"]}
    model.requests.clear()
    runtime.run(Agent(model=model), "Go.", reuse=first.id, **place.options(files | changed))
    assert {request.agent for request in model.requests} == {"lead", "b"}


def test_uploads_stand_beside_a_folder(runtime, root, tmp_path):
    (root / "a.txt").write_text("word in the folder")
    (tmp_path / "mine").write_text("word from a path")
    files = {"a.txt": b"word as bytes", "d\\b.txt": "word as text", "c": tmp_path / "mine"}
    moves = call("grep", pattern="word"), call("edit", path="c", old="word", new="WORD")
    run = runtime.run(playing(*moves), "Go.", dir=root, files=files, allow=["write"])
    assert results(run)[0].split("\n") == [
        *("a.txt:1:word in the folder", "/uploads/a.txt:1:word as bytes"),
        *("/uploads/c:1:word from a path", "/uploads/d/b.txt:1:word as text"),
    ]
    assert "+WORD from a path" in run.diff() and "word" in (tmp_path / "mine").read_text()
    assert run.rollback() == ["/uploads/c"]
    assert store_of(runtime).record(run.id).uploads.read("c") == b"word from a path"


def test_the_shell_reads_uploads_as_they_are_now_but_no_secret(runtime):
    if not working_bubblewrap():
        missing("bwrap may not make namespaces here")
    cat = call("shell", command="cat a .env")
    agent = playing(cat, call("edit", path="a", old="old", new="new"), cat)
    files = {"a": "old\n", ".env": "hunter2"}
    before, _, after = results(runtime.run(agent, "Go.", files=files, allow=["shell", "write"]))
    assert before.startswith("old\n") and after.startswith("new\n")
    assert "Permission denied" in after and "hunter2" not in after


@pytest.mark.parametrize("to", ["folder", "postgres"])
def test_uploads_and_changes_are_exported_and_deleted_with_the_run(
    runtime, cli, tmp_path, monkeypatch, to
):
    own_cache(monkeypatch, tmp_path / "cache")
    files = {"a.txt": "old", "年.bin": bytes(range(256)), "empty": b"", "b": "zanzibar " * 9}
    moves = call("search", query="old"), call("edit", path="a.txt", old="old", new="")
    run = runtime.run(playing(*moves), "Go.", id="r", files=files, allow=["write"])
    other = postgres_server.shared().new_database() if to == "postgres" else tmp_path / "other"
    assert cli("export", "r", "--store", tmp_path / "store", "--out", "out").returncode == 0
    assert cli("import", "out", "--store", other).returncode == 0
    with Runtime(other) as second:
        moved = second.get("r")
        stored = store_of(second).record("r").uploads
        assert moved.diff() == run.diff() and moved.rollback() == ["a.txt"]
        assert {name: stored.read(name) for name in files} == workspaces.as_bytes(files)
        moved.delete()
        assert store_of(second).db.query("SELECT * FROM uploads") == []
    assert holding(tmp_path / "store", b"zanzibar")
    run.delete()
    runtime.close()
    assert holding(tmp_path / "store", b"zanzibar") == []


def test_an_id_stands_for_one_set_of_uploads(runtime):
    runtime.run(playing(), "Go.", id="r", files={"a": "1"})
    assert runtime.run(playing(), "Go.", id="r", files={"a": b"1"}).answer == "Done."
    with pytest.raises(UsageError, match="another set of uploads"):
        runtime.run(playing(), "Go.", id="r", files={"a": "2"})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        *(({name: "x"}, "no '..'") for name in ("../a", "a/../b", "..\\a", "/a", "", "a/", 7)),
        *(({name: "x"}, "printable") for name in ("a\nb", "a\0", "\udce9", "a" * 201)),
        ({"a": "x", "./a": "y"}, "Two uploads are named a"),
        ({"\xe9": "x", "e\u0301": "y"}, "Two uploads"),
        ({"a": "x", "a/b": "y"}, "also the folder of a/b"),
        ({"a": io.BytesIO()}, "is a BytesIO. Give its bytes"),
        ({"a": Path("no/such/file")}, "cannot be read: No such file"),
        ({"a": Path(__file__).parent}, "Give a folder as dir="),
        (["a.pdf"], "maps names to contents"),
        (dict.fromkeys(map(str, range(uploads.MAX_FILES + 1)), ""), "up to 10,000 uploads"),
    ],
)
def test_a_bad_upload_is_refused_before_a_run_is_made(runtime, files, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        runtime.submit(OFFLINE, "Go.", files=files)
    assert runtime.runs() == []


def test_uploads_past_a_limit_are_refused_unread(runtime, tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "read_bytes", lambda _: pytest.fail("it was read"))
    (file := tmp_path / "sparse").touch()
    os.truncate(file, uploads.MAX_FILE_BYTES)
    with pytest.raises(UsageError, match=r"have 1\.2GB; the limit is 1\.0GB"):
        runtime.submit(OFFLINE, "Go.", files=dict.fromkeys("abcde", file))
    os.truncate(file, 2**40)
    with pytest.raises(UsageError, match="the limit is 256MB"):
        runtime.submit(OFFLINE, "Go.", files={"a": file})


@pytest.mark.parametrize(
    ("dir", "allow", "message"),
    [
        ("s3://absent/x", [], "no such bucket"),
        ("s3://writer:du/mmy@files/x", [], "may hold no password"),
        ("s3://files/x?secret=dummy", [], "may hold no password"),
        ("s3://files/x#1", [], "%23"),
        ("file:///srv", [], "with no file://"),
        ("ftp://127.0.0.1/x", [], "Unable to recognise URL"),
        ("http://127.0.0.1:1/x", ["write"], "cannot refuse a stale write"),
    ],
)
def test_a_bad_s3_workspace_is_refused_before_a_run_is_made(runtime, s3, dir, allow, message):
    with pytest.raises(UsageError, match=message) as caught:
        runtime.run(OFFLINE, "Go.", dir=dir, allow=allow)
    assert "mmy" not in str(caught.value) and runtime.runs() == []


def test_a_submitted_run_on_a_missing_s3_bucket_says_so_and_resumes(runtime, s3):
    run = runtime.submit(OFFLINE, "Go.", dir="s3://later/x")
    runtime.work(until_idle=True)
    assert run.status == "stopped" and "no such bucket" in run.reason
    s3.client.create_bucket(Bucket="later")
    run.resume()
    runtime.work(until_idle=True)
    assert run.status == "done"


def test_s3_denies_access(runtime, s3, monkeypatch):
    url = s3.fill({"a": "1"})
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stranger")
    with pytest.raises(UsageError, match="cannot be listed: access is denied"):
        runtime.run(OFFLINE, "Go.", dir=url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "reader")
    agent = playing(call("edit", path="a", old="1", new="2"), call("read", path="a"))
    run = runtime.run(agent, "Go.", dir=url, allow=["write"])
    assert "a cannot be written: access is denied" in results(run)[0]
    assert (results(run)[1], run.diff(), run.rollback()) == ("1\t1", "", [])


def test_nothing_of_s3_stays_once_its_runs_are_deleted(runtime, s3, cli, tmp_path):
    url = s3.fill({"a": "zanzibar"}, f"{s3.fill({})}/me@example.test")
    run = runtime.run(playing(call("search", query="zanzibar")), "Go.", dir=url)
    stored = everything_in(tmp_path / "store")
    assert b"me@example.test" in stored and b"dummy" not in stored
    assert holding(tmp_path / "store/cache/objects", b"zanzibar")
    run.delete()
    cli("prune", "--older-than", "1d", "--store", tmp_path / "store")
    assert holding(tmp_path / "store/cache", b"zanzibar") == []


def test_odd_s3_keys(runtime, s3, monkeypatch):
    url = s3.fill({"d/a": "1", "b": "2"})
    s3.put(url, "d/")  # as a console makes a folder
    listed = results(runtime.run(playing(call("ls")), "Go.", dir=url))[0]
    assert re.fullmatch(r"d/ 1 file\nb 1B 1 line \S+", listed)
    with monkeypatch.context() as few, pytest.raises(UsageError, match="Give a longer prefix"):
        few.setattr(bucket, "MAX_OBJECTS", 1)
        runtime.run(OFFLINE, "Go.", dir=url)
    s3.put(url, "a\tb", b"3")
    with pytest.raises(UsageError, match=r"is no path.*Rename that object"):
        runtime.run(OFFLINE, "Go.", dir=url)


@pytest.mark.parametrize("draft", [False, True])
def test_an_empty_folder_of_a_bucket_is_no_file(runtime, s3, draft):
    url = s3.fill({"empty": ""})
    s3.put(url, "made/")
    writes = [call("write", path=f"{folder}/a", text="New.") for folder in ("made", "empty")]
    model = ScriptedModel([call("grep", pattern="x"), *writes, "Done."])
    run = runtime.run(Agent(model=model, draft=draft), "Go.", dir=url, allow=["write"])
    assert [result["error"] for result in journal(run, "lead", "result")] == [False, False, True]
    assert "skipped" not in results(run)[0]
    assert not draft or run.apply() == ["made/a"]
    assert s3.store(url).get("made/a").bytes() == b"New."


@pytest.fixture
def downloads(monkeypatch):
    from obstore.store import S3Store

    paths = []
    get = S3Store.get
    monkeypatch.setattr(S3Store, "get", lambda self, path: paths.append(path) or get(self, path))
    return paths


@pytest.mark.parametrize("storage", ["s3"])
def test_an_object_is_downloaded_once_for_each_etag(make, storage, downloads):
    make({"a": "x", "b": "x"})("grep", pattern="x")
    assert make({"b": "x2"})("grep", pattern="x") == "a:1:x\nb:1:x2"
    assert sorted(downloads) == ["a", "b", "b"]


@pytest.mark.parametrize("storage", ["s3"])
def test_the_cache_is_bounded(make, storage, root, monkeypatch):
    monkeypatch.setattr(object_cache, "MAX_BYTES", 1000)
    tools = make({str(n): f"x{n:49}" for n in range(60)})
    assert [len(tools.output("grep", pattern="x").shown) for _ in "ab"] == [60, 60]
    assert 0 < sum(file.stat().st_size for file in root.rglob("*.copy")) <= 1000


@pytest.mark.parametrize("storage", ["s3"])
def test_objects_that_change_during_a_run(make, place, storage, s3):
    tools = make({"read": "old", "unread": "old", "gone": "old"})
    tools("read", path="read")
    place.fill(dict.fromkeys(("read", "unread", "added"), "new"))
    s3.store(place.url).delete("gone")
    assert "has been deleted" in tools.error("read", path="gone")
    assert tools("grep", pattern="old|new") == "read:1:old\nunread:1:new"
    tools.workspace.source._expires = 0
    assert tools("grep", pattern="old|new") == "added:1:new\nread:1:new\nunread:1:new"


def test_writers_that_share_no_lock_lose_no_edit(make, place):
    writers = [make({"a": "END"}, writable=True) for _ in range(4)]

    def add(n):
        writers[n % 4]("edit", path="a", old="END", new=f"{n} END")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(16)))
    assert sorted(map(int, place.contents()["a"].split()[:-1])) == list(range(16))
