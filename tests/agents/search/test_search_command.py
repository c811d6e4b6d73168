import json

import pytest
from click.testing import CliRunner

from jitney.errors import UsageError
from jitney.orchestrator.cli.search import search


@pytest.fixture
def run(root):
    def invoke(*arguments, **options):
        flags = ["--dir", str(root), "--store", str(root / "store")]
        return CliRunner().invoke(search, [*flags, *arguments], catch_exceptions=False, **options)

    return invoke


def test_json_has_the_hits_and_nothing_of_the_store(folder, run):
    folder({"a.txt": "fox", "b.txt": "a fox", "store/finding.md": "fox"})
    assert json.loads(run("fox", "--json", "--limit", "1").stdout) == [
        {"path": "a.txt", "start": 1, "end": 1, "snippet": "1\tfox"}
    ]
    assert "store" not in run("fox").stdout


def test_a_line_in_gives_a_line_out(folder, run):
    folder({"a.txt": "fox", "b.txt": "年假"})
    lines = run("-", input=b"fox\n\n\xff\n" + "年假".encode()).stdout.splitlines()
    found = [[hit["path"] for hit in json.loads(line)] for line in lines]
    assert found == [["a.txt"], [], [], ["b.txt"]]


def test_no_escape_code_reaches_the_terminal(folder, run):
    folder({"a\x1b[2J.txt": "the quick brown fox jumps over \x1b]0;title\x07 the \x9b2J lazy dog"})
    shown = run("fox", color=True).stdout.replace("\x1b[1m", "").replace("\x1b[0m", "")
    assert "fox" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


@pytest.mark.parametrize("arguments", [["fox", "--dir", "no/such/folder"], [" "]])
def test_a_wrong_call_writes_nothing(root, run, arguments):
    with pytest.raises(UsageError):
        run(*arguments)
    assert not list(root.iterdir())
