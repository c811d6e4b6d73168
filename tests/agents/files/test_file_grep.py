import os

import pytest
from needs import program

from jitney.agents.files import grep, ripgrep

EVERYWHERE = True


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"(?<=foo\()x", [1]),
        (r"(\w+) \1", [2]),
        (r"(?i)^END$", [4]),
        (r"the\s+end", []),
        (r"the\n\nend", [2]),
        (r"\s*end", [4]),
        (r"^", [1, 2, 3, 4]),
    ],
)
def test_patterns(make, pattern, lines):
    output = make({"a": "foo(x)\nthe the\n\nend\n"}).output("grep", pattern=pattern)
    assert [span.start for span in output.shown] == lines


def test_an_invalid_pattern_is_literal_text(make):
    assert make({"a": "foo(x)"})("grep", pattern="foo(") == (
        "a:1:foo(x)\n[not a valid regular expression, so it was searched as literal text]"
    )


def test_a_slow_pattern_times_out(make, monkeypatch):
    monkeypatch.setattr(grep, "FILE_SECONDS", 0.05)
    tools = make({"a": "a" * 80 + "!"})
    assert "timed out on a" in tools.error("grep", pattern="(a|aa)+$")
    assert "too large" in tools.error("grep", pattern="((a{999}){999}){999}")


def test_context_merges(make):
    tools = make({"a": "1\nx\nx\n4\n5\n6\nx\n", "b": "x\n2\n3"})
    output = tools.output("grep", pattern="x", context=1)
    assert output.text.split() == [
        *("a-1-1", "a:2:x", "a:3:x", "a-4-4", "--", "a-6-6", "a:7:x", "--", "b:1:x", "b-2-2")
    ]
    assert [each[:3] for each in output.shown] == [
        ("a", 1, 2),
        ("a", 3, 4),
        ("a", 6, 7),
        ("b", 1, 2),
    ]


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*.py", "a.py src/b.py src/x/c.py"),
        ("src/*.py", "src/b.py"),
        ("src/**/*.{py,ts}", "src/b.py src/d.ts src/x/c.py"),
        ("[ab].py", "a.py src/b.py"),
        ("!src", "a.py"),
    ],
)
def test_globs(make, glob, found):
    tools = make(dict.fromkeys(["a.py", "src/b.py", "src/x/c.py", "src/d.ts"], "x"))
    assert [s.path for s in tools.output("grep", pattern="x", glob=glob).shown] == found.split()
    assert "No text file matches" in tools.error("grep", pattern="x", glob="*.go")


def test_too_many_matches_fold_into_counts(make):
    rows = make({"a": "x\n" * 110, "b": "x\n" * 2000})("grep", pattern="x").split("\n")
    assert rows[99] == "a:100:x"
    assert rows[100].startswith("[1010+ more matches")
    assert rows[101:] == ["b: 1000+ from line 1", "a: 10 from line 101"]


def test_all_matches_in_a_mount_are_shown(make):
    tools = make()
    for n in range(1000):
        tools.tree.mounts["/notes"].source.texts[f"{n}.md"] = (
            f"# {n}\nRESULT wave={n % 20} sum={n}\n"
        )
    rows = tools("grep", pattern="RESULT wave=3 ", path="/notes").split("\n")
    assert set(rows) == {f"/notes/{n}.md:2:RESULT wave=3 sum={n}" for n in range(3, 1000, 20)}


@pytest.mark.parametrize(
    "rules", [{".gitignore": "out/"}, {".gitignore": "out/*"}, {"out/.gitignore": "*"}]
)
def test_ignored_files_are_said_and_found_by_name(make, rules):
    tools = make({**rules, "out/deep/a": "word"})
    assert tools("grep", pattern="word").startswith("No matches.\n[ignored files were skipped")
    assert tools("grep", pattern="word", path="out") == "out/deep/a:1:word"
    assert tools("grep", pattern="word", path="out/deep") == "out/deep/a:1:word"


def test_results_are_the_same_with_and_without_ripgrep(make, root, monkeypatch):
    program("rg")
    monkeypatch.setattr(ripgrep, "MIN_FILES", 0)
    text = "def token(x):\r\n年假 tokens[1] 42\r\n"
    tools = make(
        {
            **{codec: text.encode(codec) for codec in ("utf-8", "gbk", "utf-16", "utf-32")},
            "--files": text,
            "-": "other",
            "kelvin": "to\u212aen",
            **{c: "\ufeffto\u212aen".encode(c) for c in ("utf-16-le", "utf-16-be", "utf-32-be")},
            "typo": "tokem",
            "none": "other",
            "page.html": "<html><body>tok<span>en</span></body></html>",
            "n.ipynb": '{"cells": [{"cell_type": "code", "source": ["tok", "en"]}]}',
            os.fsdecode(b"\xe9"): text,
        }
    )
    files = list(tools.workspace.walk())
    assert {f.path for f in set(files) - set(ripgrep.candidates(root, files, r"token\b"))} == {
        "kelvin",
        "none",
        "typo",
    }
    patterns = [
        *("token", "(?i)TOKEN", "(?i:TOK)en", r"\):$", "年假", "年假 t", r"def \w+\(|other"),
        *("(?:token){e<=1}", "[[:alpha:]]oken", "(zzz)?token", "(?!zzz)token", "zzz|\\d+"),
        *("token(", "(?x) tok en", r"\p{Han}+ tok", "(?:zzz){0,2}oken", r"s\[1\]", r":\n年"),
    ]
    with_it = [tools.output("grep", pattern=pattern) for pattern in patterns]
    monkeypatch.setenv("PATH", "")
    assert ripgrep.candidates(root, files, "token") == files
    assert with_it == [tools.output("grep", pattern=pattern) for pattern in patterns]
    assert all(output.shown for output in with_it)
