"""A result says what it left out or guessed."""

import pytest

from jitney import Agent, ScriptedModel

call = ScriptedModel.call


def result(runtime, tmp_path, files, tool_call):
    (folder := tmp_path / "app").mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    model = ScriptedModel([tool_call, "Done."])
    runtime.run(Agent(model=model), "Look.", dir=folder)
    return model.requests[-1].results[0]


@pytest.mark.parametrize(
    ("code", "is_named"), [("ls('*.csv')", True), ("grep('2', '.')", True), ("ls('*.md')", False)]
)
def test_a_program_is_told_of_ignored_files(runtime, tmp_path, code, is_named):
    files = {"a.csv": b"1\n", "b.csv": b"2\n", ".gitignore": b"b.csv\n"}
    text = result(runtime, tmp_path, files, call("python", code=f"print(len({code}))"))
    assert ("ignored files were skipped" in text and "b.csv" in text) == is_named


@pytest.mark.parametrize(
    "tool_call",
    [
        call("grep", pattern="tea"),
        call("grep", pattern="€"),
        call("python", code="grep('tea')"),
        call("python", code="read('a.csv')"),
    ],
)
def test_a_guessed_encoding_is_named(runtime, tmp_path, tool_call):
    text = result(runtime, tmp_path, {"a.csv": "tea,£5\n".encode("cp1252")}, tool_call)
    assert "[read a.csv as " in text


@pytest.mark.parametrize("query", ["zebrafish", "lorem"])
def test_search_names_the_files_that_it_cut(runtime, tmp_path, monkeypatch, query):
    monkeypatch.setattr("jitney.agents.search.refresh.MAX_CHARS", 60)
    files = {"big.txt": b"lorem\n" * 10, "small.txt": b"ipsum\n"}
    assert "Only the first" not in result(runtime, tmp_path, files, call("search", query=query))
    files["big.txt"] += b"zebrafish\n"
    assert "searched of big.txt." in result(runtime, tmp_path, files, call("search", query=query))
