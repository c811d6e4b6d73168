import pytest

EVERYWHERE = True

POEM = {"a.txt": "Solar is cheap.\nWind too.\nCoal is not.\nGas neither.\n"}
CODE = {"a.py": "class A:\n    def go(self):\n        pass\n\n\ndef go():\n    return 1\n"}


def test_grep_shows_all_of_a_match_that_spans_lines(make):
    found = make(POEM)("grep", pattern=r"cheap\.\nWind", after=1)
    assert found == "a.txt:1:Solar is cheap.\na.txt:2:Wind too.\na.txt-3-Coal is not."


def test_a_huge_match_is_cut_and_says_so(make):
    found = make({"a.txt": "start\n" + "line\n" * 20_000})("grep", pattern=r"(?s)start.*")
    assert len(found) < 26_000 and "goes on to line 20001" in found


def test_before_and_after_overrule_context(make):
    found = make(POEM)("grep", pattern="Coal", context=2, before=1, after=0)
    assert found == "a.txt-2-Wind too.\na.txt:3:Coal is not."


def test_the_footer_names_only_what_could_hide_a_match(make):
    assert make({"a.py": "x\n", "__pycache__/a.pyc": "x"})("grep", pattern="x") == "a.py:1:x"
    assert make({"node_modules/a.js": "x"})("grep", pattern="x").endswith(": node_modules/]")


def test_read_takes_a_symbol(make):
    tools = make(CODE)
    assert tools("read", path="a.py", symbol="A.go") == "2\t    def go(self):\n3\t        pass"
    assert tools("read", path="a.py", symbol="go").endswith("[also at lines 6-7]")
    assert "Near names: go" in tools.error("read", path="a.py", symbol="goo")


def test_a_path_under_workspace_is_in_the_workspace(make):
    tools = make(POEM, writable=True)
    tools("write", path="/workspace/b.txt", text="new")
    assert tools("read", path="b.txt") == "1\tnew" and "a.txt" in tools("ls", path="/workspace")
    assert "outside" in tools.error("read", path="/workspace/../x")


@pytest.mark.parametrize(
    ("glob", "found"),
    [("/workspace/*.py", "a.py"), ("/workspace/src", "src/b.py"), ("/notes/*.py", "/notes/c.py")],
)
def test_a_glob_may_be_a_whole_path(make, glob, found):
    tools = make({"a.py": "hit", "src/b.py": "hit"})
    tools("write", path="/notes/c.py", text="hit")
    assert [row.split()[0] for row in tools("ls", pattern=glob).splitlines()] == [found]
    assert tools("grep", pattern="hit", glob=glob) == f"{found}:1:hit"


@pytest.mark.parametrize(("path", "text"), [("a.txt", "inner"), ("b.txt", "top")])
def test_a_real_folder_named_workspace_comes_first(make, path, text):
    tools = make({"a.txt": "top", "b.txt": "top", "workspace/a.txt": "inner"})
    assert tools("read", path=f"/workspace/{path}") == f"1\t{text}"
