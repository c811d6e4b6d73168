"""Where ignored files, such as what a build makes, meet the files that count."""

import os
import subprocess
import time

import pytest
from commands import approve_all, need_bubblewrap, put, results, running, without_bubblewrap
from needs import program
from support import call

from jitney.agents.tools.shell import read_back


@pytest.fixture
def root(tmp_path):
    need_bubblewrap()
    return put(tmp_path / "repository/w", {".gitignore": "*.log\n"})


def drafted(runtime, root, *moves):
    return approve_all(runtime.run(running(*moves, draft=True), "Go.", dir=root, allow=["shell"]))


@pytest.mark.parametrize("sandboxed", [True, False])
def test_a_file_that_git_tracks_is_not_ignored(runtime, root, monkeypatch, sandboxed):
    if not sandboxed:
        without_bubblewrap(monkeypatch)
    put(root, dict.fromkeys(["tracked.log", "gone.log", "other.log"], "1\n"))
    for words in (["init", "-q", "." if sandboxed else ".."], ["add", "-f", "t*.log", "g*.log"]):
        subprocess.run([program("git"), *words], cwd=root, check=True)
    run = drafted(runtime, root, "rm gone.log; echo 2 | tee *.log")
    assert run.apply() == ["gone.log", "tracked.log"]


def test_a_file_that_is_no_longer_ignored_becomes_a_change(runtime, root):
    moves = ["echo 1 | tee a.log b.log c.log", "rm .gitignore", "echo 2 >> a.log; rm c.log"]
    run = drafted(runtime, root, *moves, "rm b.log", "ls")
    assert results(run)[-1] == "a.log\n"
    assert run.apply() == [".gitignore", "a.log"] and (root / "a.log").read_text() == "1\n2\n"


def test_file_tools_edit_and_remove_what_a_command_left(runtime, root):
    edit = call("edit", path="a.log", old="one", new="two")
    remove = call("python", code="import os\nos.remove('b.log')")
    run = drafted(runtime, root, "echo one | tee a.log b.log", edit, remove, "cat *.log")
    assert results(run)[-1] == "two\n"


def test_a_file_that_is_changed_back_is_newer_than_what_was_built_from_it(runtime, root):
    os.utime(put(root, {"a": "0\n"}) / "a", (1, 1))
    back = call("edit", path="a", old="1", new="0")
    run = drafted(runtime, root, "echo 1 | tee a a.log", back, "[ a -nt a.log ] && echo rebuild")
    assert results(run)[-1] == "rebuild\n"


def test_bytecode_is_kept_only_once_a_new_edit_would_get_another_date(runtime, root, monkeypatch):
    monkeypatch.setattr(read_back, "_CLOCK_TICK", 600)
    put(root, {"old.py": "", "new.py": ""})
    os.utime(root / "old.py", (1, time.time() - 3600))
    run = drafted(runtime, root, "python3 -c 'import old, new'", "ls __pycache__")
    assert results(run)[-1].startswith("old.") and "new" not in results(run)[-1]


def test_an_output_and_a_folder_of_them_can_change_places(runtime, root):
    first = "cd $OUTPUTS; mkdir a; echo 1 | tee a/x b"
    run = drafted(runtime, root, first, "cd $OUTPUTS; rm -r a b; mkdir b; echo 2 | tee a b/y")
    assert dict(run.files) == {"a": b"2\n", "b/y": b"2\n"}
