"""Whole runs that write: stale writes, diff, rollback, approvals and narrowed permissions."""

import asyncio
import json
import random
import re
import subprocess

import pytest
import workspaces
from needs import missing, program
from support import call, delegate, journal

from jitney import Agent, Limits, ScriptedModel, UsageError, workflow
from jitney.agents.tools.shell.sandbox import working_bubblewrap

EVERYWHERE = True
REFUSED = "has lines that you have not read"


def results(run, agent="lead"):
    return [result["text"] for result in journal(run, agent, "result")]


def edit(path, old, new):
    return call("edit", path=path, old=old, new=new)


def write(path, text):
    return call("write", path=path, text=text)


@pytest.fixture
def play(runtime, place):
    """Run a lead's moves on these files."""

    def play(files, *moves, allow=("write",), **settings):
        agent = Agent(model=ScriptedModel([*moves, "Done."]), **settings)
        return runtime.run(agent, "Go.", allow=allow, **place.options(files))

    return play


@pytest.fixture
def meanwhile(place):
    """A move before which somebody else changes files."""
    return lambda files, move: lambda _: place.fill(files) or move


def test_a_write_needs_every_line_to_have_been_seen(play, place):
    files = {"unread": "a\n", "paged": "a\n" * 301, "wide": "a" * 30_000}
    writes = [write(path, "b") for path in files]
    rest = [call("read", path="paged", offset=301), call("read", path="wide", column=24_577)]
    reads = [call("read", path=path) for path in ("paged", "wide")]
    run = play(files, reads, writes, rest, writes, write("paged", "c"))
    assert [REFUSED in text for text in results(run)[2:5]] == [True] * 3
    assert place.contents() == {"unread": b"a\n", "paged": b"c", "wide": b"b"}


def test_a_write_over_a_change_is_refused_until_the_file_is_read_again(play, place, meanwhile):
    read = call("read", path="a")
    stale = meanwhile({"a": "theirs\n"}, write("a", "mine\n"))
    run = play({"a": "first\n"}, read, stale, read, write("a", "theirs\nmine\n"))
    assert REFUSED in results(run)[1] and results(run)[2] == "1\ttheirs"
    assert place.contents() == {"a": b"theirs\nmine\n"}


@pytest.mark.parametrize("seed", range(2))
def test_no_reported_edit_is_lost_and_a_rollback_restores_every_byte(runtime, place, seed):
    """Each change adds a mark of its own. A write also keeps what its agent last read."""
    forms = {"a": ("utf-8", "\n"), "b": ("utf-16", "\r\n"), "d/c": ("utf-8-sig", "\r")}
    before = {path: f"é 年{end}END{end}".encode(codec) for path, (codec, end) in forms.items()}
    before["untouched"] = bytes(range(256))
    made = []
    refused = []

    def player(name):
        chance = random.Random(f"{seed} {name}")
        read = {}
        last = []

        async def move(request):
            if last:
                (kind, path, mark) = last.pop()
                result = request.results[0]
                if kind == "read":
                    read[path] = re.findall(r"(?m)^\d+\t(.*)", result) or ["END"]
                else:
                    is_made = result.startswith(("Wrote", "Edited"))
                    (made if is_made else refused).append((kind, path, mark))
                    if is_made and kind == "write":
                        read[path] = [mark, *read.get(path, ["END"])]
                    elif is_made and path in read:
                        read[path].insert(read[path].index("END"), mark)
            if request.turn > 12:
                return "Done."
            await asyncio.sleep(chance.random() / 200)
            path = chance.choice([*forms, "new/e"])
            mark = f"<{name}{request.turn}>"
            last.append((kind := chance.choice(["read", "edit", "write"]), path, mark))
            if kind == "write":
                return write(path, "\n".join([mark, *read.get(path, ["END"]), ""]))
            return edit(path, "END", f"{mark}\nEND") if kind == "edit" else call("read", path=path)

        return move

    agent = Agent(model=ScriptedModel({f"all/{name}": player(name) for name in "pqrs"}))

    @workflow
    async def together(ctx):
        found = await ctx.map("all", agent, dict.fromkeys("pqrs", "Go."))
        return [finding.status for finding in found.values()]

    run = runtime.run(together, allow=["write"], **place.options(before))
    assert run.answer == ["done"] * 4 and len(made) > 8 and refused
    after = place.contents()
    texts = {
        path: after.get(path, b"").decode(forms.get(path, ["utf-8"])[0]) for _, path, _ in made
    }
    marks = [(path, mark) for path, text in texts.items() for mark in re.findall("<.*?>", text)]
    assert sorted(marks) == sorted((path, mark) for _, path, mark in made)
    assert run.rollback() == sorted(texts)
    assert place.contents() == before


def test_the_diff_is_from_first_to_last_and_a_rollback_undoes_it(play, place):
    files = {"a.txt": "one\ntwo\n", "same": "x"}
    moves = [edit("a.txt", "one", "1"), edit("a.txt", "two", "2"), write("new/b", "b")]
    moves += [edit("same", "x", "y"), edit("same", "y", "x"), write("/notes/n.md", "private")]
    run = play(files, *moves)
    assert run.diff().split("\n") == [
        *("--- a/a.txt", "+++ b/a.txt", "@@ -1,2 +1,2 @@", "-one", "-two", "+1", "+2"),
        *("--- /dev/null", "+++ b/new/b", "@@ -0,0 +1 @@", "+b", "\\ No newline at end of file"),
        "",
    ]
    assert run.rollback() == ["a.txt", "new/b"]
    assert place.contents() == workspaces.as_bytes(files)
    assert (run.diff(), run.rollback()) == ("", [])


def test_a_rollback_changes_nothing_if_one_file_has_changed_since(play, place):
    run = play({"a": "1", "b": "1"}, [edit("a", "1", "2"), edit("b", "1", "2")])
    place.fill({"b": "theirs"})
    with pytest.raises(UsageError, match=r"somebody else has changed b\."):
        run.rollback()
    assert place.contents() == {"a": b"2", "b": b"theirs"}
    place.fill({"b": "1"})
    assert run.rollback() == ["a"] and place.contents() == {"a": b"1", "b": b"1"}


def test_a_rollback_keeps_a_change_from_between_two_edits(play, place, meanwhile):
    run = play({"a": "1"}, edit("a", "1", "2"), meanwhile({"a": "2 theirs"}, edit("a", "2", "3")))
    with pytest.raises(UsageError, match="somebody else"):
        run.rollback()
    assert place.contents() == {"a": b"3 theirs"}


def test_a_write_that_failed_is_not_in_the_way_of_a_rollback(play, root, monkeypatch):
    monkeypatch.setattr("os.access", lambda path, *_, **__: not path.endswith("locked"))
    run = play({"a": "1", "locked": "1"}, [edit("a", "1", "2"), edit("locked", "1", "2")])
    assert "read-only" in results(run)[1] and "locked" not in run.diff()
    (root / "locked").write_text("theirs")
    assert run.rollback() == ["a"] and (root / "locked").read_text() == "theirs"


def test_a_rollback_does_not_follow_a_new_link(play, root, tmp_path):
    run = play({"d/a": "1"}, edit("d/a", "1", "2"))
    (root / "d").rename(tmp_path / "elsewhere")
    (root / "d").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(UsageError, match="changed d/a"):
        run.rollback()
    assert (tmp_path / "elsewhere/a").read_text() == "2"


def test_git_applies_the_commands_diff(play, place, cli, root, tmp_path):
    files = {"a b.txt": "1\n", "crlf": "1\r\n2\r\n", "年.md": "\ufeff1", "ff": "1\f2\u20283\n"}
    run = play(files, [edit(path, "1", "9") for path in files], write("n", "x"))
    after = place.contents()
    store = ("--store", tmp_path / "store")
    diff = cli("diff", run.id, *store).stdout
    undone = json.loads(cli("rollback", run.id, "--json", *store).stdout)
    assert undone["restored"] == sorted(after) and place.contents() == workspaces.as_bytes(files)
    subprocess.run([program("git"), "apply"], input=diff.encode(), cwd=root, check=True)
    assert place.contents() == after


def test_a_run_that_may_still_write_is_not_rolled_back(runtime, root):
    run = runtime.submit(Agent(model="offline"), "Go.", dir=root, allow=["write"])
    with pytest.raises(UsageError, match=r"is queued\. Cancel it"):
        run.rollback()


def test_an_approval_shows_the_diff_and_notes_need_none(play, place):
    moves = write("/notes/plan.md", "Plan."), write("new", "x\n"), edit("a", "1", "2")
    run = play({"a": "1\n"}, *moves, approve=["write", "edit"])
    [asked] = run.approvals
    assert asked.diff == "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n"
    [asked] = run.approve(asked.id).wait().approvals
    assert asked.diff == "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n"
    assert run.reject(asked.id).wait().status == "done"
    assert place.contents() == {"a": b"1\n", "new": b"x\n"}


@pytest.mark.parametrize("path", ["/notes/../a", "notes/a", "/workspace/a"])
def test_no_spelling_of_a_workspace_path_escapes_approval(play, root, path):
    assert play({}, write(path, "x"), approve=["write"]).status == "waiting"
    assert play({}, write(path, "x"), approve=["edit"]).status == "waiting"


def test_an_agents_allow_holds_for_those_below_it(runtime, place):
    tries = [write("new", "x"), call("read", path=".env"), call("grep", pattern="KEY")]
    script = {
        "lead": [call("delegate", tasks=[{"name": "r", "brief": "Go.", "agent": "reader"}])],
        "r": [tries, delegate(below="Go."), "Done."],
        "r/below": [tries, "Done."],
    }
    script["lead"] += [tries, "Done."]
    model = ScriptedModel(script)
    limits = Limits(depth=2)
    reader = Agent("reader", allow=[], limits=limits)
    files = place.options({".env": "KEY=hunter2", "AGENTS.md": "@.env"})
    lead = Agent(model=model, sub_agents=[reader], limits=limits)
    run = runtime.run(lead, "Go.", allow=["write", "secrets"], **files)
    for agent in ("r", "r/below"):
        assert "read-only" in results(run, agent)[0] and "withheld" in results(run, agent)[1]
    shown = {r.agent for r in model.requests if "hunter2" in str(r.system) + r.text}
    assert shown == {"lead"} and results(run)[1].startswith("Wrote new")


@pytest.mark.parametrize(
    ("of_run", "of_agent", "expected"),
    [
        (["shell", "write"], ["write"], "There is no tool"),
        (["write"], ["shell", "write"], "There is no tool"),
        (["shell", "write"], ["shell"], "Read-only file system"),
        (["shell", "write"], None, "[no output]"),
    ],
)
def test_an_agents_allow_narrows_its_shell(runtime, root, of_run, of_agent, expected):
    if not working_bubblewrap():
        missing("bwrap may not make namespaces here")
    model = ScriptedModel([call("shell", command="touch new"), "Done."])
    run = runtime.run(Agent(model=model, allow=of_agent), "Go.", dir=root, allow=of_run)
    assert expected in results(run)[0]
    assert (root / "new").exists() == (of_agent is None) == ("new" in run.diff())
