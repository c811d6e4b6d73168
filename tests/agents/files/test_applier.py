"""Applying edits that the file tools cannot make: links, modes, folders and binary files."""

import os
import stat
import subprocess
from dataclasses import replace
from itertools import permutations

import pytest
from needs import program
from random_drafts import apply, files_of, snapshot
from support import SPEC, store_of

from jitney import Conflict, ToolError
from jitney.agents.files.diff import diff_of
from jitney.agents.files.disk import Disk
from jitney.agents.files.draft import Draft
from jitney.agents.files.plan import plan
from jitney.agents.files.workspace import Workspace
from jitney.memory_store.run.edits import FOLDER, NEW_FILE, Edit, Version
from jitney.orchestrator import undo


def file(data, mode=NEW_FILE):
    return Version(data, mode)


@pytest.fixture
def store(runtime, root):
    store = store_of(runtime)
    store.create("r", "agent", replace(SPEC, access=replace(SPEC.access, dir=str(root))), {})
    store.record("r").scope.update_run(status="done")
    return store


@pytest.fixture
def draft(store, root, place):
    def draft(files, changes):
        place.fill(files)
        made = Draft(Disk(root), store.record("r").drafts.of("d"), "d")
        made.record([Edit(path, made.version(path), new) for path, new in changes.items()])
        return made

    return draft


def test_git_takes_the_diff_and_gets_what_an_apply_gives(draft, store, root):
    files = {"gone": "x\n", "old": "same\n", "run": "go\n", "bin": b"\0\1", "empty": "", "z": "1"}
    changes = {
        **dict.fromkeys(["gone", "old", "empty"]),
        "dir/new": file(b"same\n"),
        "run": file(b"go\n", NEW_FILE | 0o111),
        "bin": file(bytes(range(256)) * 3),
        "link": Version.link(b"run"),
        "z": file(b"2"),
    }
    diff = diff_of(draft(files, changes).stored.read())
    assert "rename from old\nrename to dir/new" in diff and "new mode 100755" in diff
    before = snapshot(root)
    apply(store, root, "d")
    applied = snapshot(root)
    assert undo.diff(store.record("r")) == diff
    undo.rollback(store, "r")
    assert snapshot(root) == before
    subprocess.run([program("git"), "apply"], input=diff.encode(), cwd=root, check=True)
    assert snapshot(root) == applied


@pytest.mark.parametrize(
    "name", ["a b", "end ", "tab\t", "line\nbreak", 'q"\\', "é", "caf\udce9", "-- a/x"]
)
def test_git_takes_the_diff_of_any_name(root, name):
    check_with_git(
        root,
        Edit(f"changed/{name}", file(b"1\n"), file(b"2\n")),
        Edit(f"gone/{name}", file(b"3\n"), None),
        Edit(f"mode/{name}", file(b"4\n"), file(b"4\n", NEW_FILE | 0o111)),
        Edit(f"moved/{name}", file(b"5\n"), None),
        Edit(f"new/{name}", None, file(b"")),
        Edit(f"to/{name}", None, file(b"5\n")),
    )


def test_git_takes_the_diff_of_any_text_and_a_person_can_read_it(root):
    menu = "Le café est très bon, et le thé aussi.\n"
    texts = [
        b"",
        b"a",
        b"a\n",
        b"a\r\nb\r\n",
        b"a\rb",
        b"-- a/x\n\x0c\n",
        b"\0",
        b"\xef\xbb\xbfa\n",
    ]
    texts += [menu.encode(codec) for codec in ("utf-8", "latin-1", "utf-16")]
    pairs = enumerate(permutations([None, *map(file, texts)], 2))
    check_with_git(root, *(Edit(str(number), old, new) for number, (old, new) in pairs))
    sides = (file(text.encode("latin-1")) for text in (menu, menu.replace("bon", "fort")))
    assert "+Le café est très fort" in diff_of([Edit("menu", *sides)])


def check_with_git(root, *edits):
    for path, old, _ in edits:
        if old:
            assert Disk(root).swap(Edit(path, None, old))
    subprocess.run([program("git"), "apply"], input=diff_of(edits).encode(), cwd=root, check=True)
    assert files_of(snapshot(root)) == {path: new for path, _, new in edits if new}


def test_a_file_and_a_folder_can_change_places(draft, store, root):
    changes = {"a": FOLDER, "a/x": file(b"x"), "b/y": None, "b": file(b"b"), "c": FOLDER}
    made = draft({"a": "a", "b/y": "y"}, changes)
    assert [each.path for each in Workspace(made).walk()] == ["a/x", "b"]
    before = snapshot(root)
    assert apply(store, root, "d") == ["a", "a/x", "b", "b/y"]
    assert set(snapshot(root)) == {"a", "a/x", "b", "c"}
    undo.rollback(store, "r")
    assert snapshot(root) == before


def test_a_folder_that_has_others_files_in_it_stays(draft, store, root, place):
    draft({"old/a": "a"}, {"old/a": None, "old": None, "new/b": file(b"b")})
    place.fill({"old/theirs": "1"})
    apply(store, root, "d")
    place.fill({"new/theirs": "2"})
    assert undo.rollback(store, "r") == ["new/b", "old/a"]
    assert set(place.contents()) == {"old/a", "old/theirs", "new/theirs"}


@pytest.mark.parametrize("obstacle", [os.mknod, lambda path: os.symlink("..", path)])
def test_something_in_a_folders_place_is_a_conflict(draft, store, root, obstacle):
    draft({}, {"new/a": file(b"a")})
    obstacle(root / "new")
    with pytest.raises(Conflict, match="new/a"):
        apply(store, root, "d")
    assert not (root.parent / "a").exists()


def test_tools_follow_the_drafts_links_but_never_out(draft, root, tmp_path):
    (tmp_path / "secret").write_text("s")
    (root / "out").symlink_to(tmp_path)
    made = draft({"src/a": "a"}, {"lib": Version.link(b"src"), "out": FOLDER})
    workspace = Workspace(made)
    assert workspace.text("lib/a") == "a" and not workspace.has("out/secret")
    for target in (b"../secret", b"/", b"lib/../../secret"):
        with pytest.raises(ToolError, match="leads outside"):
            made.record([Edit("escape", None, Version.link(target))])


def test_a_file_that_cannot_be_written_undoes_the_others(draft, store, root, tmp_path):
    draft({"a": "1", "z": "1"}, {"a": file(b"2"), "new/b": file(b"b"), "z": file(b"2")})
    os.link(root / "z", tmp_path / "outside")
    before = snapshot(root)
    with pytest.raises(ToolError, match="z has a hard link outside"):
        apply(store, root, "d")
    assert snapshot(root) == before and undo.diff(store.record("r")) == ""
    (tmp_path / "outside").unlink()
    assert apply(store, root, "d") == ["a", "new/b", "z"]


def test_a_clash_in_the_middle_of_an_apply_undoes_it(draft, store, root, monkeypatch):
    draft({"a": "1", "z": "1"}, {"a": file(b"2"), "z": file(b"2")})
    swap = Disk.swap
    monkeypatch.setattr(Disk, "swap", lambda *given: (root / "z").write_text("3") and swap(*given))
    with pytest.raises(Conflict, match="z"):
        apply(store, root, "d")
    assert files_of(snapshot(root)) == {"a": file(b"1"), "z": file(b"3")}


def test_a_rollback_gives_a_removed_file_its_mode_back(draft, store, root):
    (root / "a").touch(0o700)
    draft({}, {"a": None})
    apply(store, root, "d")
    undo.rollback(store, "r")
    assert stat.S_IMODE((root / "a").stat().st_mode) == 0o700


def test_tools_read_the_ignored_files_that_commands_left_but_no_link_there(draft, tmp_path):
    made = draft({"src/a": "a"}, {"src/b": file(b"mine")})
    made.ignored = tmp_path / "ignored"
    workspace = Workspace(made)
    assert not workspace.has("src/log")
    (made.ignored / "src").mkdir(parents=True)
    for name in ("ignored/src/log", "ignored/src/b", "secret"):
        (tmp_path / name).write_text("left")
    (made.ignored / "out").symlink_to(tmp_path)
    texts = dict(workspace.texts(list(workspace.walk())))
    assert texts == {"src/a": "a", "src/b": "mine", "src/log": "left"}
    assert not workspace.has("out/secret") and list(made.layout()) == ["src/b"]


def test_a_rename_of_case_alone_loses_no_file_where_case_is_ignored(root, place):
    class IgnoringCase(Disk):
        def version(self, path):
            return super().version(path.lower())

    place.fill({"readme": "1"})
    rename = [Edit("readme", file(b"1"), None), Edit("README", None, file(b"1"))]
    assert plan(IgnoringCase(root), rename) == rename
