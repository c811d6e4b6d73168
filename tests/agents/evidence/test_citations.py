import json
import re

import pytest
from pydantic import BaseModel, Field
from support import store_of

from jitney import Agent, Compression, Hook, Limits, Runtime, ScriptedModel
from jitney.agents.context.mounts import Files
from jitney.agents.evidence import citations
from jitney.agents.files.mount import Mount
from jitney.agents.files.tree import Tree
from jitney.agents.files.workspace import Workspace
from jitney.errors import StoreError
from jitney.memory_store.run.agents import Agents

call = ScriptedModel.call
READ = call("read", path="src/app.py")
DELEGATE = call("delegate", tasks=[{"name": "a", "brief": "Look."}])

CASES = {
    "src/app.py:2": ["ok"],
    "See `./src/app.py:1-2`, **src\\app.py:L4**, app.py:2 and _src/app.py:2:7_.": ["ok"] * 4,
    "**src/app.py**:2, *src/app.py*:2, _src/app.py_:2, **`src/app.py`**:2": ["ok"] * 4,
    "**src/app.py**, line 97, src/app.py:**98** and **src/app.py:**99": ["no such line"] * 3,
    "Line 97 of **src/app.py**; **line 98** of _src/app.py_.": ["no such line"] * 2,
    "见src/app.py:2。 (my docs/a b.md:1)": ["ok", "ok"],
    'src/app.py:2: "TIMEOUT=30" and `import os` (src/app.py:1)': ["ok", "ok"],
    'src/app.py:5-6 says "waits for the lock."': ["ok"],
    "src/app.py:1\n```python\nimport os\nTIMEOUT = 30\n```": ["ok"],
    "src/app.py:1-4:\n\n> import os\n> ...\n> def main():": ["ok"],
    "`App.main()` (src/app.py:5), `src/app.py:1` `src/app.py:2`": ["ok"] * 3,
    'Both "src/app.py:1" and "src/app.py:2".': ["ok", "ok"],
    "src/app.py:2 [unverified: never read]": ["ok"],
    "src/gone.py:1, gone.py:1, src/x.odd:1, /findings/x.md:1": ["no such file"] * 4,
    "not_Makefile.py:1": ["no such file"],
    "src/app.py:7 src/app.py:0 src/app.py:3-2 src/db.py:1-999999999": ["no such line"] * 4,
    "src/db.py:1 and Makefile:1": ["never read"] * 2,
    'src/app.py:2 "TIMEOUT = 3"': ["misquoted"],
    "`TIMEOUT = 30` (src/app.py:1)": ["misquoted"],
    "src/app.py:1-2\n```\nTIMEOUT = 30\nimport os\n```": ["misquoted"],
    "src/app.py:2\n> TIMEOUT = 60": ["misquoted"],
    '"Oil is free" src/app.py:1': ["misquoted"],
    "`TIMEOUT = none` (src/app.py:2), `def other(x):` (src/app.py:4)": ["misquoted"] * 2,
    "[app](src/app.py#L99), `src/app.py`:98, src/app.py, line 97": ["no such line"] * 3,
    "See line 2 of `src/app.py`, and /workspace/src/app.py:1.": ["ok", "ok"],
    "`src/app.py:1`, `98-99` and src/app.py:2,97.": ["ok", "no such line"] * 2,
    "At src/app.py:2, 30 seconds are allowed.": ["ok"],
}
LOOK_ALIKES = [
    "localhost:8080, 127.0.0.1:5432, db.example.com:443, http://example.sh:80/a, me@host.org:22",
    "At 12:30:05 or 2025-01-01T10:00, John 3:16, 16:9, redis:7, python:3.11, src:3, x[a:2]",
    "ghcr.io/team/image:12 and /usr/lib/python3/os.py:12",
    'Traceback (most recent call last):\n  File "src/db.py", line 9, in <module>',
    "Error: x\n    at run (lib/x.js:10:5)\n\tat a.B.c(B.java:12)\nt.py:3: in f\nt.py:4: KeyError",
    'It logs "failed in gone.py:12" and `warning: gone.c:3`.',
    "```\ngone.py:1\n```\n> gone.py:2",
]


def play(runtime, workspace, script, **settings):
    model = ScriptedModel(script)
    return runtime.run(Agent(model=model, **settings), "Go.", dir=workspace, id="r"), model


def statuses(run):
    return [(citation.agent, citation.status) for citation in run.citations]


def test_each_kind_of_citation_is_told_apart(runtime, workspace):
    play(runtime, workspace, [[READ, call("grep", pattern="Hello")], "Seen."])
    tree = Tree(
        Workspace.on_disk(workspace),
        {"/findings": Mount(Files(store_of(runtime).record("r").findings))},
    )
    checker = citations.Checker(store_of(runtime).record("r").journals, "lead", tree)
    assert {text: [c.status for c in checker.mark(text)[1]] for text in CASES} == CASES
    for text, expected in CASES.items():
        marked = checker.mark(text)[0]
        assert marked.count("[unverified: ") == len(expected) - expected.count("ok")
        assert checker.mark(marked) == checker.mark(text)


@pytest.mark.parametrize("text", LOOK_ALIKES)
def test_look_alikes_raise_no_alarm_and_read_no_journal(workspace, text):
    assert citations.Checker(None, "lead", Tree(Workspace.on_disk(workspace), {})).mark(text) == (
        text,
        [],
    )


def test_a_sub_agent_mends_its_file_once_and_the_rest_is_marked(runtime, workspace):
    edit = call("edit", path="/findings/a.md", old="app.py:20", new="app.py:2")
    script = {
        "lead": [DELEGATE, "Over."],
        "a": [READ, "src/app.py:20, src/db.py:1", edit],
    }
    run, model = play(runtime, workspace, script)
    assert run.findings[0].text == "src/app.py:2, src/db.py:1 [unverified: never read]\n"
    assert "src/app.py:20: no such line" in model.requests[3].text
    assert "done 51 B, 1 of 2 citations verified" in model.requests[-1].text
    assert "src/db.py" not in model.requests[-1].text
    assert [c.lines for c in run.findings[0].citations] == ["TIMEOUT = 30", ""]


DRAFT = "The timeout is 30 (src/app.py:20)."
MARKED = "The timeout is 30 (src/app.py:20 [unverified: no such line])."
GOOD = "The timeout is 30 (src/app.py:2)."


@pytest.mark.parametrize(
    ("moves", "answer"),
    [
        ([call("edit", path="/notes/answer.md", old=":20", new=":2"), "Fixed."], GOOD),
        ([GOOD], GOOD),
        (["I am sorry, but I cannot mend that."], MARKED),
        ([], MARKED),  # the model fails
    ],
)
def test_the_lead_mends_its_answer_and_never_loses_it(runtime, workspace, moves, answer):
    assert play(runtime, workspace, [READ, DRAFT, *moves])[0].answer == answer


def test_an_agent_with_no_turn_left_is_only_marked(runtime, workspace):
    run, model = play(runtime, workspace, [READ, DRAFT], limits=Limits(turns=2))
    assert (run.answer, len(model.requests)) == (MARKED, 2)


def test_a_message_after_the_end_gets_its_own_answer_and_chance(runtime, workspace):
    run, _ = play(runtime, workspace, [READ, DRAFT, "No.", "See src/db.py:9", "See src/app.py:1"])
    assert run.send("And then?").wait().answer == "See src/app.py:1"


@pytest.mark.parametrize(("reply", "where"), [("Sorry.", "src/db.py:1"), (None, "src/app.py:2")])
def test_a_typed_result_stays_valid(runtime, workspace, reply, where):
    class Spot(BaseModel):
        where: str = Field(pattern=r"^\S+$")

    moves = [READ, '{"where": "src/db.py:1"}', reply or json.dumps({"where": where})]
    task = {"name": "a", "brief": "Look.", "agent": "spotter"}
    script = {"lead": [call("delegate", tasks=[task]), "Over."], "a": moves}
    run, _ = play(runtime, workspace, script, sub_agents=[Agent("spotter", output=Spot)])
    assert run.findings[0].value == Spot(where=where)
    mark = " [unverified: never read]" if reply else ""
    assert json.loads(run.findings[0].text) == {"where": where + mark}


@pytest.mark.parametrize(("path", "status"), [("/findings/a.md", "ok"), ("Makefile", "never read")])
def test_lines_count_only_through_a_finding_that_was_read(runtime, workspace, path, status):
    script = {"lead": [DELEGATE, call("read", path=path), GOOD, "No."], "a": [READ, GOOD]}
    assert statuses(play(runtime, workspace, script)[0]) == [("lead", status), ("a", "ok")]


def test_citations_are_checked_against_what_was_read(runtime, workspace):
    def answer(_):
        (workspace / "src/app.py").unlink()
        return "src/app.py:2 `TIMEOUT = 30`"

    run, _ = play(runtime, workspace, [READ, answer])
    assert [(c.status, c.lines) for c in run.citations] == [("ok", "TIMEOUT = 30")]


def test_lines_cut_from_a_preview_count_once_read_in_history(runtime, workspace):
    (workspace / "big.txt").write_text("".join(f"line {n} {'x' * 60}\n" for n in range(1, 301)))
    rest = call("read", path="/history/00005-result.txt", offset=150, limit=1)
    script = [call("read", path="big.txt"), rest, "big.txt:1 big.txt:150 big.txt:151 big.txt:300"]
    run, model = play(
        runtime, workspace, [*script, "."], compression=Compression(context_budget=9000)
    )
    assert "big.txt:151: never read" in model.requests[3].text
    assert [c.status for c in run.citations] == ["ok", "ok", "never read", "ok"]


def test_a_crash_while_mending_repeats_nothing(tmp_path, workspace, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    script = {"lead": [DELEGATE, "Over."], "a": [READ, DRAFT, "No."]}
    with Runtime(tmp_path / "store") as runtime, monkeypatch.context() as patch:
        patch.setattr(Agents, "end", fail)
        with pytest.raises(StoreError):
            play(runtime, workspace, script)
    with Runtime(tmp_path / "store") as runtime:
        run, model = play(runtime, workspace, script)
        assert run.findings[0].text == f"{MARKED}\n\nNo.\n"
    assert [request.agent for request in model.requests] == ["lead"]


def test_the_command_line_gives_the_counts(cli, workspace):
    result = cli("run", "What is the TIMEOUT?", "--dir", workspace, "--model", "offline", "--json")
    assert {c["status"] for c in json.loads(result.stdout)["citations"]} == {"ok"}
    assert "2 of 2 citations verified." in result.stderr


POEM = "Solar is cheap.\nWind too.\nCoal is not.\n"
SQL = 'run(\n    "ALTER it in the "\n    "middle USING %(column)s::%(type)s"\n)\n'
ENDS = call("grep", pattern="Solar|Coal")


@pytest.mark.parametrize(
    ("move", "text", "status"),
    [
        (ENDS, "a.txt:1-3", "ok"),
        (ENDS, "a.txt:1-2", "never read"),
        (ENDS, 'a.txt:1-3 "Wind too."', "misquoted"),
        (call("read", path="a.py"), '"ALTER it in the middle" (a.py:2-3)', "ok"),
        (call("read", path="a.py"), "`USING col::type` (a.py:3)", "ok"),
        (call("read", path="a.py"), "`CAST col::type` (a.py:3)", "misquoted"),
        (call("shell", command="grep -Hn Wind a.txt"), 'a.txt:2 "Wind too"', "ok"),
        (call("shell", command="tail -n 1 a.txt"), "a.txt:3", "ok"),
        (call("shell", command="grep -Hn Wind copy.txt"), "a.txt:2", "never read"),
        (call("shell", command="echo a.txt:2:Oil"), "a.txt:2", "never read"),
        (call("python", code="print(grep('Wind', 'a.txt')[0])"), "a.txt:2", "ok"),
        (call("python", code="list(open('a.txt'))[1:]"), "a.txt:2-3", "ok"),
        (call("python", code="list(open('a.txt'))[1:]"), "a.txt:1", "never read"),
        (call("python", code="import json; json.dumps(grep('it in', 'a.py'))"), "a.py:2", "ok"),
        (call("python", code="print(len(read('a.txt')))"), "a.txt:2", "never read"),
    ],
)
def test_what_counts_as_read(runtime, workspace, move, text, status):
    for name, content in {"a.txt": POEM, "copy.txt": POEM, "a.py": SQL}.items():
        (workspace / name).write_text(content)
    agent = Agent(model=ScriptedModel([move, text, text]))
    run = runtime.run(agent, "Go.", dir=workspace, allow=["shell"])
    while run.approvals:  # a shell with no sandbox asks first
        run.approve(run.approvals[0].id).wait()
    assert statuses(run) == [("lead", status)]


def test_a_computed_claim_cites_its_program(runtime, workspace):
    def answer(request):
        return f'"total 42" ({re.search(r"lines of (/history/.*txt)", request.text)[1]}:1)'

    run, _ = play(runtime, workspace, [call("python", code="print('total', 6 * 7)"), answer])
    assert [(c.status, c.lines) for c in run.citations] == [("ok", "total 42")]


def test_a_url_is_ok_only_if_a_tool_gave_it(runtime, workspace):
    def lookup():
        """Search the web."""
        return [{"url": "https://example.org/a_(b)/"}]

    text = "See [this](https://example.org/a_(b)#top) and [that](https://example.org/made-up)."
    run, _ = play(runtime, workspace, [call("lookup"), text, text], tools=[lookup])
    assert [c.status for c in run.citations] == ["ok", "never read"]
    assert run.answer.endswith("made-up) [unverified: never read].")


def test_a_url_is_no_citation_for_an_agent_with_no_way_to_the_web(runtime, workspace):
    assert not play(runtime, workspace, [READ, "Get it at https://example.org/x."])[0].citations


def test_the_notice_gives_the_quote_and_the_real_lines(runtime, workspace):
    _, model = play(runtime, workspace, [READ, 'src/app.py:1 "TIMEOUT = 30"', "No."])
    assert (
        "src/app.py:1: misquoted\n  You quoted: TIMEOUT = 30\n  That is at line 2.\n"
        "  src/app.py:1:import os\n  src/app.py:2:TIMEOUT = 30\n"
    ) in model.requests[2].text


def test_the_lines_in_a_notice_pass_the_hooks(runtime, workspace):
    class Redact(Hook):
        def after_tool(self, name, arguments, text, context):
            return text.replace("30", "[hidden]")

    _, model = play(runtime, workspace, ["src/app.py:2", "No."], hooks=[Redact()])
    assert "src/app.py:2:TIMEOUT = [hidden]" in model.requests[1].text


@pytest.mark.parametrize(("move", "status"), [(READ, "ok"), (call("ls"), "never read")])
def test_mending_takes_one_turn_whatever_the_agent_does(runtime, workspace, move, status):
    run, model = play(runtime, workspace, [GOOD, move, move, move])
    assert (run.status, statuses(run), len(model.requests)) == ("done", [("lead", status)], 2)
