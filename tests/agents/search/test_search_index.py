import asyncio
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from jitney.agents.files.tree import Tree
from jitney.agents.search.searcher import Searcher
from jitney.agents.tools.search import search_tool
from jitney.errors import StoreError, ToolError


def indexes(cache):
    return sorted(cache.rglob("*.db"))


def spy(tree, before=lambda path: None):
    """The paths that are read from now on."""
    read = []
    real = tree.workspace.source.read
    tree.workspace.source.read = lambda path: before(path) or read.append(path) or real(path)
    return read


def test_nothing_is_opened_before_the_first_query(cache, searcher):
    searcher.forget("run")
    searcher.close()
    assert not cache.exists()


def test_the_index_follows_the_files(folder, root, paths):
    tree = folder({"a.txt": "apple", "b.txt": "apple", "c.txt": "apple"})
    assert paths(tree, "apple") == ["a.txt", "b.txt", "c.txt"]
    (root / "a.txt").unlink()
    (root / "b.txt").write_text("pears")
    (root / "c.txt").rename(root / "d.txt")
    assert paths(tree, "apple") == ["d.txt"]
    assert paths(tree, "pear") == ["b.txt"]


def test_only_changes_and_hits_are_read_again(folder, cache, paths):
    tree = folder({"a.txt": "apple", "b.txt": "pear", "c.txt": "plum"})
    paths(tree, "apple")
    folder({"c.txt": "peach"})
    read = spy(tree)
    Searcher(cache).search(tree, "apple")
    assert read == ["c.txt", "a.txt"]


def test_an_edit_within_one_tick_that_keeps_the_size(folder, root, paths):
    tree = folder({})
    file = root / "a.txt"
    file.write_text("apple")
    date = file.stat().st_mtime_ns
    assert paths(tree, "mango") == []
    file.write_text("mango")
    os.utime(file, ns=(date, date))
    assert paths(tree, "mango") == ["a.txt"]


def test_an_edit_that_restores_an_old_date_shows_no_old_text(folder, paths):
    assert paths(folder({"a.txt": "apple"}), "apple") == ["a.txt"]
    tree = folder({"a.txt": "mango"})
    assert paths(tree, "apple") == []
    assert paths(tree, "mango") == ["a.txt"]


def test_a_file_that_could_not_be_read_is_tried_by_the_next_searcher(folder, cache, paths):
    def refuse(path):
        raise ToolError("no permission")

    tree = folder({"a.txt": "apple"})
    spy(tree, refuse)
    assert paths(tree, "apple") == []
    assert Searcher(cache).search(folder({}), "apple")


def test_what_is_withheld_stays_out_though_the_cache_has_seen_it(folder, root, paths):
    key = f"hunter\n-----BEGIN RSA PRIVATE KEY-----\n{'A' * 64}\n-----END RSA PRIVATE KEY-----\n"
    files = {".env": "PASSWORD=hunter", "notes.txt": key, "store/a.txt": "hunter"}
    assert len(paths(folder(files, secrets=True), "hunter")) == 3
    assert paths(folder({}), "hunter") == ["store/a.txt"]
    assert paths(folder({}, hidden=[root / "store"]), "hunter") == []


def test_a_path_narrows_the_search_and_reaches_ignored_files(folder, paths):
    files = {"a/x.txt": "fox", "ab/x.txt": "fox", "out/x.txt": "fox", ".gitignore": "out/"}
    tree = folder(files)
    assert paths(tree, "fox", "./a/") == ["a/x.txt"]
    assert paths(tree, "fox", "ab/x.txt") == ["ab/x.txt"]
    assert paths(tree, "fox", "out") == ["out/x.txt"]
    assert paths(tree, "fox") == ["a/x.txt", "ab/x.txt"]


def test_odd_files(folder, paths):
    name = os.fsdecode(b"caf\xe9.txt") if sys.platform == "linux" else "café.txt"
    tree = folder({name: "fox", "empty": "", "a.bin": b"fox\0\1\2\0\0" * 9, "a.pdf": "fox"})
    assert paths(tree, "fox") == [name]


def test_mounts_are_searched_when_named_and_never_mix(folder, mount, paths):
    workspace = folder({"a.txt": "fox"}).workspace
    mine = mount("1/notes", {"a.md": "fox"})
    theirs = mount("2/notes", {"a.md": "owl"})
    assert paths(Tree(workspace, {"/notes": mine}), "fox") == ["a.txt"]
    assert paths(Tree(workspace, {"/notes": mine}), "fox", "/notes") == ["/notes/a.md"]
    assert paths(Tree(workspace, {"/notes": theirs}), "fox", "/notes") == []
    both = Tree(None, {"/notes": mine, "/memories": theirs})
    assert sorted(paths(both, "fox owl")) == ["/memories/a.md", "/notes/a.md"]


def test_forget_drops_one_runs_mounts(cache, mount, searcher):
    for key in ("1/notes", "1/findings", "12/notes"):
        searcher.search(Tree(None, {"/notes": mount(key, {"a.md": f"zebra{key[:2]}"})}), "x")
    searcher.forget("1/")
    [left] = indexes(cache)
    assert b"zebra12" in left.read_bytes()


def test_an_index_unused_for_a_month_is_dropped(folder, cache, paths):
    tree = folder({"a/x.txt": "fox"})
    paths(tree, "fox")
    [old] = indexes(cache)
    os.utime(old.with_suffix(".lock"), (0, 0))
    paths(tree, "fox", "a")
    assert not old.exists()


def run_sql(sql):
    def damage(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(sql)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b"not a database" * 99),
        lambda path: os.truncate(path, 9000),
        run_sql("drop table names"),
        run_sql("update files set id = id + 9"),
        run_sql("delete from chunks; pragma user_version = 999"),
    ],
)
def test_a_damaged_or_foreign_index_is_built_again(folder, cache, paths, damage):
    tree = folder({"a.txt": "fox"})
    paths(tree, "fox")
    damage(*indexes(cache))
    assert paths(tree, "fox") == ["a.txt"]


def test_a_cache_that_cannot_be_written(folder, cache, paths):
    cache.write_text("a file")
    with pytest.raises(StoreError, match="--store"):
        paths(folder({"a.txt": "fox"}), "fox")


def test_close_stops_a_build_and_its_work_is_kept(folder, searcher, paths):
    tree = folder({"a.txt": "fox", "b.txt": "owl"})
    spy(tree, lambda path: searcher.close())
    with pytest.raises(ToolError, match="stopped"):
        paths(tree, "owl")
    tree = folder({})
    read = spy(tree)
    assert paths(tree, "owl") == ["b.txt"]
    assert "a.txt" not in read


def test_threads_and_processes_share_one_cache(folder, root, cache, paths):
    tree = folder({f"{n}.txt": f"word{n} " * 500 for n in range(60)})
    code = (
        "import sys; from pathlib import Path\n"
        "from jitney.agents.search.searcher import Searcher, Tree\n"
        "from jitney.agents.files.workspace import Workspace\n"
        "tree = Tree(Workspace.on_disk(Path(sys.argv[1])), {}); print(flush=True)\n"
        "print(Searcher(Path(sys.argv[2])).search(tree, 'word7')[0].path)"
    )
    command = [sys.executable, "-c", code, root, cache]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    others[0].stdout.readline()
    with ThreadPoolExecutor(4) as pool:
        firsts = list(pool.map(lambda n: paths(tree, f"word{n}")[0], range(8)))
    assert firsts == [f"{n}.txt" for n in range(8)]
    assert [other.communicate()[0].strip() for other in others] == ["7.txt"] * 2


def test_a_text_that_a_hurried_search_finds_stale_does_not_keep_the_old_date(
    folder, root, searcher, paths, monkeypatch
):
    """So the index goes from the user's files to a draft of them, and back."""

    def show(text, date):
        for name in "ab":
            (root / f"{name}.txt").write_text(text)
            os.utime(root / f"{name}.txt", (date, date))

    monkeypatch.setattr("jitney.agents.search.searcher.INDEXING_SECONDS", 0)
    monkeypatch.setattr("jitney.agents.search.refresh.MIN_SECONDS", 0)
    tree = folder({"a.txt": "", "b.txt": ""})
    show("apple", 1)
    assert paths(tree, "apple") == ["a.txt", "b.txt"]
    show("pear", 2)
    assert not searcher.search(tree, "apple", hurry=True)
    show("apple", 1)
    assert paths(tree, "apple") == ["a.txt", "b.txt"]


def test_a_search_in_a_hurry_answers_from_what_is_indexed(folder, searcher, monkeypatch):
    monkeypatch.setattr("jitney.agents.search.searcher.INDEXING_SECONDS", 0)
    monkeypatch.setattr("jitney.agents.search.refresh.MIN_SECONDS", 0)
    tool = search_tool(folder({f"{name}.txt": "apple" for name in "abc"}), searcher)
    first, second, third = (asyncio.run(tool.run({"query": "apple"}, None)).text for _ in range(3))
    assert first.count("apple") == 1 and "[2 files are not indexed yet" in first
    assert second.count("apple") == 2
    assert third.count("apple") == 3 and "not indexed" not in third
