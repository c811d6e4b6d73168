"""A write changes a file's content and nothing else, and a diff loses no change."""

import errno
import os
import subprocess
import sys

import pytest
from needs import program
from s3_server import BUCKET
from support import call

from jitney import Agent, ScriptedModel, ToolError, UsageError
from jitney.agents.files import diff
from jitney.agents.files.disk import Disk

DIES_BEFORE_THE_RENAME = """
import os, sys
from jitney import Agent, Runtime, ScriptedModel

os.replace = lambda *_, **__: os._exit(9)
model = ScriptedModel([ScriptedModel.call("write", path="d/new.txt", text="x"), "End."])
Runtime(sys.argv[1]).run(Agent(model=model), "Go.", id="r", dir=sys.argv[2], allow=["write"])
"""


def editing(new="60"):
    return Agent(model=ScriptedModel([call("edit", path="a", old="30", new=new), "Done."]))


@pytest.fixture
def linked(root):
    (root / "d").mkdir()
    (root / "a").write_text("30 s")
    os.link(root / "a", root / "d/b")
    return root / "d/b"


@pytest.mark.parametrize("new", ["6", "60", "6000"])
def test_an_edit_and_its_rollback_keep_a_hard_link(runtime, root, linked, new):
    run = runtime.run(editing(new), "Go.", dir=root, allow=["write"])
    assert linked.read_text() == f"{new} s"
    run.rollback()
    assert linked.read_text() == "30 s" and linked.samefile(root / "a")


def test_a_file_with_a_hard_link_outside_is_not_changed(make, root, linked):
    os.link(linked, root.parent / "outside")
    assert "hard link outside" in make(writable=True).error("edit", path="a", old="3", new="6")
    assert linked.read_text() == "30 s"


def test_a_full_disk_leaves_a_linked_file_as_it_was(root, linked, monkeypatch):
    def fills_up(file, data, at, write=os.pwrite):
        if at > 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(file, data[:1], at)

    monkeypatch.setattr(os, "pwrite", fills_up)
    with pytest.raises(ToolError, match="No space"):
        Disk(root).update("a", lambda _: b"much longer")
    assert linked.read_text() == "30 s"


def test_a_rollback_after_a_crash_in_a_write_leaves_no_file(runtime, root, tmp_path):
    line = [sys.executable, "-c", DIES_BEFORE_THE_RENAME, tmp_path / "store", root]
    assert subprocess.run(line).returncode == 9 and list(root.glob("d/*"))
    runtime.get("r").cancel().rollback()
    assert not list(root.glob("d/*"))


def test_what_an_editor_saves_during_a_write_is_kept(root):
    def change(_):
        (root / "a").write_text("the user's")
        return b"the agent's"

    with pytest.raises(ToolError, match="somebody else"):
        Disk(root).update("a", change)
    assert {file.name: file.read_text() for file in root.iterdir()} == {"a": "the user's"}


def test_a_folder_that_became_a_link_after_the_check_is_not_entered(root, tmp_path):
    (tmp_path / "a").write_text("outside")
    (root / "d").symlink_to(tmp_path)
    for attempt in (Disk(root).read, lambda path: Disk(root).update(path, lambda _: b"new")):
        with pytest.raises(ToolError):
            attempt("d/a")
    assert (tmp_path / "a").read_text() == "outside"


def test_extended_attributes_are_kept(root):
    (root / "a").write_text("old")
    try:
        os.setxattr(root / "a", "user.origin", b"scan")
    except (AttributeError, OSError):
        pytest.skip("this file system has no extended attributes")
    Disk(root).update("a", lambda _: b"new")
    assert os.getxattr(root / "a", "user.origin") == b"scan"


def test_an_object_keeps_its_attributes_through_an_edit_and_a_rollback(runtime, s3):
    url = s3.fill({})
    where = {"Bucket": BUCKET, "Key": f"{url.split('/', 3)[3]}/a"}
    kept = {"ContentType": "text/csv", "CacheControl": "max-age=9", "Metadata": {"by": "ann"}}
    s3.client.put_object(**where, **kept, Body=b"30")

    def state():
        found = s3.client.get_object(**where)
        return found["Body"].read(), {name: found[name] for name in kept}

    run = runtime.run(editing(), "Go.", dir=url, allow=["write"])
    assert state() == (b"60", kept)
    run.rollback()
    assert state() == (b"30", kept)


def test_a_plain_http_endpoint_names_the_setting_that_allows_it(runtime, s3, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    with pytest.raises(UsageError, match="AWS_ALLOW_HTTP=true"):
        runtime.run(editing(), "Go.", dir=f"s3://{BUCKET}/any")


def test_git_applies_an_empty_file_and_a_large_one_or_refuses(root, monkeypatch):
    def apply(*changes):
        patch = "".join(diff.unified_diff(*change) for change in changes).encode()
        return subprocess.run([program("git"), "apply"], input=patch, cwd=root).returncode

    monkeypatch.setattr(diff, "MAX_BYTES", 100)
    old = b"".join(b"%d\n" % number for number in range(100))
    new = old.replace(b"\n50\n", b"\nfifty\nand more\n")
    (root / "large").write_bytes(old)
    assert apply(("large", old, old.replace(b"1", b"one"))) != 0
    assert apply(("empty", None, b""), ("large", old, new), ("small", None, b"x")) == 0
    found = {file.name: file.read_bytes() for file in root.iterdir()}
    assert found == {"empty": b"", "large": new, "small": b"x"}
