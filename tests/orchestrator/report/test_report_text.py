"""The parts of the report that need no browser."""

import json

import pytest

from jitney import Agent
from jitney.orchestrator.report.prose import tree_of


def nodes(tree):
    yield tree
    for child in tree[2:]:
        if isinstance(child, list):
            yield from nodes(child)


@pytest.mark.parametrize(
    "markdown",
    [
        "[a](javascript:alert(1))",
        "[a](JaVaScRiPt&colon;alert(1))",
        "<javascript:alert(1)>",
        "[a]\n\n[a]: data:text/html,x",
        "![a](data:image/png;base64,AA)",
        "[a](file:///notes.txt) [b](//localhost/b)",
        "<a href='http://localhost'>a</a> <style>*{}</style>",
        "\ufdd07\ufdd1",
    ],
)
def test_only_web_addresses_become_links(markdown):
    assert {node[0] for node in nodes(tree_of(markdown))} == {"div", "p"}


def test_an_image_becomes_a_link():
    link = ["a", {"href": "https://example.com/a.png"}, "[image: plot]"]
    assert tree_of("![plot](https://example.com/a.png)") == ["div", {}, ["p", {}, link]]


@pytest.mark.parametrize(
    ("markdown", "bold"),
    [
        ("这是**“重要”**的事", "“重要”"),
        ("**注意：**这很重要", "注意："),
        ("**注意：**see here", "注意："),
        ("これは**「重要」**です。`是**(a)`", "「重要」"),
        ("他说，**很好**。", "很好"),
    ],
)
def test_bold_text_beside_wide_punctuation_is_bold(markdown, bold):
    tree = tree_of(markdown)
    assert [node[2] for node in nodes(tree) if node[0] == "strong"] == [bold]
    assert "\ufdd2" not in json.dumps(tree, ensure_ascii=False)


def test_deep_nesting_keeps_its_text():
    assert "core" in json.dumps(tree_of("*" * 3_000 + "core" + "*" * 3_000))


def test_each_mention_opens_its_own_citation():
    cited = [("a.py:1", "ok"), ("a.py:1", "misquoted"), ("a.py:12", "ok")]
    text = "`a.py:1` [unverified: misquoted], a.py:12, a.py:1, but not data.py:1 or a.py:13"
    tree = tree_of(text, [{"text": text, "status": status} for text, status in cited])
    assert [node[1]["index"] for node in nodes(tree) if node[0] == "cite"] == [1, 2, 0]


def test_the_command_writes_a_file_or_stdout(cli, runtime, tmp_path):
    runtime.submit(Agent("queued"), "Wait.", id="q1")
    assert cli("report", "q1", "--store", "store").stderr == "Report: q1.html\n"
    assert "<title>q1" in (tmp_path / "q1.html").read_text()
    assert "<title>q1" in cli("report", "q1", "--store", "store", "--out", "-").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["q2"], "There is no run 'q2'"),
        (["q1", "--out", "nowhere/run.html"], "Cannot write nowhere/run.html"),
        (["q1", "--out", "store"], "Is a directory"),
    ],
)
def test_a_wrong_call_names_its_cause(cli, runtime, tmp_path, words, cause):
    runtime.submit(Agent("queued"), "Wait.", id="q1")
    done = cli("report", *words, "--store", "store")
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert not list(tmp_path.glob("*.html"))
