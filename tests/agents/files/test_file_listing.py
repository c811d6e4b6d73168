import os

from jitney.agents.files import listing
from jitney.agents.files.listing import workspace_map

EVERYWHERE = True


def test_ls_gives_sizes_lines_dates_and_counts(make, root):
    tools = make({"a.py": "1\n2\n", "src/b": "", "src/x/c": "", ".env": "", "node_modules/d": ""})
    os.utime(root / "a.py", (0, 86_400))
    output = tools.output("ls")
    assert output.text.split("\n") == [
        *(".env (withheld)", "node_modules/ (ignored)", "src/ 2 files"),
        "a.py 4B 2 lines 1970-01-02",
    ]
    os.utime(root / "a.py")
    assert tools.output("ls").stable == output.stable == output.text.removesuffix(" 1970-01-02")


def test_ls_takes_a_glob(make):
    tools = make({"a.py": "", "src/b.py": "", "src/c.md": ""})
    assert tools.output("ls", pattern="*.py").stable == "a.py 0B 0 lines\nsrc/b.py 0B 0 lines"
    assert tools.output("ls", path="src/*.md").stable == "src/c.md 0B 0 lines"
    assert tools("ls", pattern="*.go") == "No file in . matches *.go."


def test_ls_in_a_mount(make):
    tools = make()
    assert tools("ls", path="/notes") == "[/notes/ is empty]"
    for path in ("a.md", "x/b.md", "x/y/c.md"):
        tools("write", path=f"/notes/{path}", text="1\n")
    assert tools.output("ls", path="/notes").stable == "/notes/x/ 2 files\n/notes/a.md 2B 1 line"
    assert tools("ls", path="/notes/x").startswith("/notes/x/y/ 1 file\n/notes/x/b.md")


def test_a_large_tree_folds(make):
    tools = make({f"d{n % 150:03}/年假{n}.py": "" for n in range(300)} | {"README.md": ""})
    rows = tools("ls").split("\n")
    assert (len(rows), rows[0]) == (101, "d000/ 2 files")
    assert "50 folders, 1 *.md" in rows[-1]
    assert tools("ls", pattern="*.py").split("\n")[-1].startswith("[200 more: 2 d050/")
    opening = workspace_map(tools.workspace)
    assert len(opening.encode()) <= 600
    assert opening.startswith("d000/ (2 files), d001/")
    assert opening.endswith("README.md\n[127 more folders; use ls]")


def test_counting_stops_and_says_so(make, monkeypatch):
    monkeypatch.setattr(listing, "COUNTING_WORK", 60)
    files = [f"deep/{n % 40}/{n}" for n in range(120)] + [f"flat/{n}" for n in range(150)]
    tools = make(dict.fromkeys([*files, "a/one"], ""))
    assert workspace_map(tools.workspace) == (
        "a/ (1 file), deep/ (has folders), flat/ (100+ entries)"
    )
    assert tools("ls", path="deep").startswith("deep/0/ 3 files")
