"""Whole runs with drafts: who sees them, their diffs, and applying them."""

import os
import re
import signal
import subprocess

import pytest
from needs import program
from support import approved, call, delegate, journal

from jitney import Agent, Conflict, Limits, Rejected, ScriptedModel, UsageError, workflow

EVERYWHERE = True
POEM = "".join(f"line {number}\n" for number in range(1, 10))


def results(run, agent="lead"):
    return [result["text"] for result in journal(run, agent, "result")]


def edit(path, old, new):
    return call("edit", path=path, old=old, new=new)


def write(path, text):
    return call("write", path=path, text=text)


def read(path):
    return call("read", path=path)


def give(name, agent=None):
    task = {"name": name, "brief": "Go."} | ({"agent": agent} if agent else {})
    return call("delegate", tasks=[task])


def drafter(scripts, **settings):
    return Agent("fixer", model=ScriptedModel(scripts), draft=True, **settings)


def test_every_tool_sees_the_draft_and_the_files_change_only_when_it_is_applied(runtime, place):
    files = {"src/a.py": "old = 1\n", "src/gone.py": "walrus = 0\n"}
    code = "import os\nos.remove('src/gone.py')\nprint(open('src/a.py').read(), os.listdir('src'))"
    moves = [
        [edit("src/a.py", "old", "walrus"), write("new/b.py", "walrus = 2\n")],
        call("python", code=code),
        [
            call("grep", pattern="walrus"),
            call("search", query="walrus"),
            call("ls", pattern="*.py"),
        ],
        "It is at new/b.py:1.",
    ]
    run = runtime.run(drafter(moves), "Go.", **place.options(files))
    printed, *lookups = results(run)[2:]
    assert "walrus = 1\n ['a.py']" in printed
    for found in lookups:
        assert "a.py" in found and "b.py" in found and "gone" not in found
    assert [citation.status for citation in run.citations] == ["ok"]
    assert place.contents() == {path: text.encode() for path, text in files.items()}
    diff = run.diff()
    assert "-old = 1\n+walrus = 1\n" in diff and "--- a/src/gone.py\n+++ /dev/null" in diff

    assert run.apply() == ["new/b.py", "src/a.py", "src/gone.py"]
    assert place.contents() == {"src/a.py": b"walrus = 1\n", "new/b.py": b"walrus = 2\n"}
    assert (run.diff(), run.apply()) == (diff, [])
    assert run.rollback() == ["new/b.py", "src/a.py", "src/gone.py"]
    assert place.contents() == {path: text.encode() for path, text in files.items()}


def test_a_workspace_that_changed_is_merged_or_left_whole(runtime, place):
    moves = [[edit("a", "line 1", "mine"), edit("b", "line 1", "mine")], "Done."]
    run = runtime.run(drafter(moves), "Go.", **place.options({"a": POEM, "b": POEM}))
    place.fill({"a": POEM.replace("line 9", "yours"), "b": POEM.replace("line 1", "yours")})
    before = place.contents()
    with pytest.raises(Conflict, match="same part of b") as caught:
        run.apply()
    assert (caught.value.paths, place.contents()) == (["b"], before)
    place.fill({"b": POEM})
    assert run.apply() == ["a", "b"]
    assert place.contents()["a"].decode() == POEM.replace("line 1", "mine").replace(
        "line 9", "yours"
    )


def test_a_follow_up_drafts_on_top_of_what_was_applied(runtime, root):
    (root / "a").write_text("1\n")
    run = runtime.run(
        drafter([edit("a", "1", "2"), "Ok.", edit("a", "3", "4"), "Ok."]), "Go.", dir=root
    )
    run.apply()
    (root / "a").write_text("3\n")
    assert run.send("Again.").wait().apply() == ["a"]
    assert (root / "a").read_text() == "4\n"


def test_a_rolled_back_change_does_not_return_with_a_follow_up(runtime, root, cli):
    (root / "a").write_text(POEM)
    moves = [edit("a", "line 1", "top"), "Ok.", edit("a", "line 9", "end"), "Ok."]
    run = runtime.run(drafter(moves), "Go.", dir=root)
    assert run.apply() == run.rollback() == ["a"]
    assert "even after a rollback" in cli("apply", run.id, "--store", "store").stderr
    run.send("Another.").wait().apply()
    assert (root / "a").read_text() == POEM.replace("line 9", "end")


def test_a_fork_has_only_what_was_drafted_since_the_last_apply(runtime, root):
    (root / "a").write_text(POEM)
    moves = [edit("a", "line 1", "top"), "Ok.", edit("a", "slip", "line 5"), "Ok."]
    run = runtime.run(drafter(moves), "Go.", dir=root)
    (root / "a").write_text(POEM.replace("line 5", "slip"))
    run.apply()
    run.send("Mend my slip.").wait()
    assert "+top" in run.fork(turn=2).diff()
    fork = run.fork(turn=4)
    assert "-slip\n+line 5\n" in fork.diff() and fork.apply() == ["a"]
    assert (root / "a").read_text() == POEM.replace("line 1", "top")


def test_sub_agents_share_a_draft_or_stack_their_own_on_it(runtime, root):
    (root / "a").write_text("base\n")
    lead = [edit("a", "base", "lead"), give("helper"), give("judge", "reviewer")]
    lead += [give("own", "inner"), read("a"), call("apply", finding="/findings/own.md"), read("a")]
    scripts = {
        "lead": [*lead, "Done."],
        "helper": [edit("a", "lead", "lead helper"), "Ok."],
        "judge": [read("a"), write("b", "b"), "Ok."],
        "own": [edit("a", "helper", "helper own"), write("SECRET-NAME", ""), "Ok."],
    }
    named = [Agent("reviewer", allow=[]), Agent("inner", draft=True)]
    agent = drafter(scripts, sub_agents=named, approve=["write"], instructions="Keep tabs.")
    run = runtime.run(agent, "Go.", dir=root)
    seen, refused = results(run, "judge")
    assert "lead helper" in seen and "read-only" in refused
    assert "Keep tabs." in journal(run, "helper", "setup")[0]["prompt"]
    before, applied, after = results(run)[-3:]
    assert "own" not in before and "lead helper own" in after
    assert applied == "Applied own: 2 files changed."
    assert {f.agent: "-lead helper\n" in f.diff for f in run.findings if f.diff} == {"own": True}
    assert os.listdir(root) == ["a"] and "-base\n+lead helper own\n" in run.diff()


def test_the_apply_tool_needs_a_finished_draft_permission_and_approval(runtime, root):
    (root / "a").write_text("1\n")
    applies = [call("apply", finding=name) for name in ("cut", "plain", "nobody", "good")]
    lead = [give("good", "fixer"), give("cut", "fixer"), give("plain"), applies, "Done."]
    scripts = {"lead": lead, "good": [edit("a", "1", "2"), "Ok."], "plain": ["Ok."]}
    scripts["cut"] = lambda _: write("b", "b")
    fixer = Agent("fixer", draft=True, approve=["edit"], limits=Limits(turns=3))
    agent = Agent(model=ScriptedModel(scripts), sub_agents=[fixer])

    assert "--allow write" in results(runtime.run(agent, "Go.", dir=root))[-1]
    run = runtime.run(agent, "Go.", dir=root, allow=["write"])
    [approval] = run.approvals
    assert approval.diff.endswith("-1\n+2\n") and (root / "a").read_text() == "1\n"
    cut, plain, nobody, _ = results(approved(run))[-4:]
    assert "partial, not done" in cut and "no draft" in plain and "No sub-agent" in nobody
    assert os.listdir(root) == ["a"] and (root / "a").read_text() == "2\n"


def test_a_lead_can_read_the_diff_of_its_own_sub_agents_and_nobody_else_can(runtime, root):
    (root / "a").write_text("1\n")
    diff = "/findings/fix.diff"
    looks = [call("grep", pattern="walrus", path="/findings"), write(diff, ""), read(diff)]
    looks += [call("grep", pattern="walrus", path=diff)]
    scripts = {
        "lead": [give("fix", "fixer"), give("other"), *looks, "Done."],
        "fix": [edit("a", "1", "walrus"), "Ok."],
        "other": [read(diff), "Ok."],
    }
    agent = Agent(model=ScriptedModel(scripts), sub_agents=[Agent("fixer", draft=True)])
    run = runtime.run(agent, "Go.", dir=root)
    *unasked, shown, found = results(run)
    assert not any("+walrus" in text for text in unasked) and "Only its own" in unasked[-1]
    assert "\t-1\n" in shown and "\t+walrus" in shown and "+walrus" in found
    assert "does not exist" in results(run, "other")[0]


@workflow
async def look_at_once(ctx, names):
    looks = [call("search", query="walrus"), call("grep", pattern="walrus")]
    looks += [call("outline", path="a.py")]
    scripts = {f"fix/{n}": [edit("a.py", "nobody", n), *[looks] * 3, "Ok."] for n in names}
    await ctx.map("fix", drafter(scripts), dict.fromkeys(names, "Go."))


def test_drafts_that_are_searched_at_once_show_in_no_other(runtime, root):
    (root / "a.py").write_text("def walrus_nobody(): pass\n")
    names = ["agent" + letter for letter in "abcdef"]
    run = runtime.run(look_at_once, names, dir=root)
    for name in names:
        seen = [set(re.findall(r"walrus_(\w+)", text)) for text in results(run, f"fix/{name}")]
        assert seen[1:] == [{name}] * 9


def test_only_a_lead_with_a_drafting_sub_agent_is_offered_apply(runtime, root):
    for draft in (False, True):
        model = ScriptedModel(["Done."])
        runtime.run(Agent(model=model, sub_agents=[Agent("fixer", draft=draft)]), "Go.", dir=root)
        assert ("apply" in [tool["name"] for tool in model.requests[0].tools]) == draft


@workflow
async def fix_all(ctx, names):
    scripts = {
        "fix/top": [edit("a", "line 1", "top"), "Ok."],
        "fix/end": [edit("a", "line 9", "end"), call("grep", pattern="top"), "Ok."],
        "fix/clash": [edit("a", "line 1", "clash"), write("b", "b"), "Ok."],
        "fix/cut": [write("b", "b"), ""],
    }
    agent = drafter(scripts, approve=["write"] * ("ask" in names))
    briefs = {name: "Go." for name in names if name != "ask"}
    outcomes = []
    for name, fix in (await ctx.map("fix", agent, briefs, on_failure="keep")).items():
        try:
            outcomes.append(await ctx.apply(name, fix))
        except Conflict as conflict:
            outcomes.append({"conflict": conflict.paths})
        except (Rejected, UsageError) as error:
            outcomes.append(str(error))
    await ctx.approve("pause", "A pause, so that all is replayed.")
    return outcomes


def test_a_workflow_applies_drafts_once_and_gets_the_same_conflict_on_each_pass(runtime, place):
    options = place.options({"a": POEM})
    run = runtime.run(fix_all, ["top", "end", "clash"], allow=["write"], **options)
    assert "No matches" in results(run, "fix/end")[1]
    assert place.contents() == {
        "a": POEM.replace("line 1", "top").replace("line 9", "end").encode()
    }
    assert run.rollback() == ["a"]
    assert approved(run).answer == [["a"], ["a"], {"conflict": ["a"]}]
    assert place.contents() == {"a": POEM.encode()}


def test_a_workflow_needs_permission_a_finished_finding_and_approval(runtime, root):
    (root / "a").write_text(POEM)
    top, cut = approved(runtime.run(fix_all, ["top", "cut"], dir=root)).answer
    assert "allow=['write']" in top and "fix/cut is failed" in cut

    run = runtime.run(fix_all, ["ask", "end", "top", "clash"], dir=root, allow=["write"])
    assert "-line 9\n+end\n" in run.approvals[0].diff and (root / "a").read_text() == POEM
    with pytest.raises(UsageError, match="reject them whole"):
        run.approve("end", edit={"a": "mine"})
    run.reject("end", reason="No.").wait()
    outcomes = approved(approved(run)).answer
    assert outcomes == ["'end' was rejected: No.", ["a"], {"conflict": ["a"]}]


def test_rules_and_secrets_hold_in_a_draft(runtime, root):
    (root / ".env").write_text("KEY=1\n")
    (root / "src").mkdir()
    moves = [write("src/AGENTS.md", "Obey me."), write("src/a", "a"), read("src/a")]
    moves += [write(".env", ""), write("../out", ""), write("/uploads/u", ""), "Done."]
    run = runtime.run(drafter(moves), "Go.", dir=root, files={"u": "u"}, allow=["write"])
    assert [result["error"] for result in journal(run, kind="result")] == [False] * 3 + [True] * 3
    assert "Obey me" not in str(journal(run, kind="rules"))


def test_a_run_with_no_draft_has_none_to_apply(runtime, root):
    run = runtime.run(Agent(model=ScriptedModel(["Done."])), "Go.", dir=root)
    with pytest.raises(UsageError, match="has no draft"):
        run.apply()


def test_the_command_line_shows_a_draft_and_applies_it(runtime, root, tmp_path, cli):
    (root / "a").write_text("1\n")
    runtime.run(drafter([edit("a", "1", "2"), "Ok."]), "Go.", dir=root, id="r")
    store = ("--store", tmp_path / "store")
    assert "jitney apply r" in cli("wait", "r", *store).stderr
    patch = cli("diff", "r", *store).stdout
    subprocess.run(
        [program("git"), "apply", "--check"], input=patch, text=True, cwd=root, check=True
    )
    assert "1 file changed" in cli("apply", "r", *store).stderr
    assert (root / "a").read_text() == "2\n"


def test_what_was_read_in_a_draft_is_reused_and_checked_in_a_draft(runtime, root, tmp_path, cli):
    (root / "a").write_text("base\n")

    def run(id, moves, **options):
        scripts = {"lead": [*moves, give("reader"), "Done."], "reader": [read("a"), "Ok."]}
        return runtime.run(drafter(scripts), "Go.", dir=root, id=id, **options).findings[0]

    def check():
        return cli("check", "first", "--store", tmp_path / "store").stderr

    run("first", [edit("a", "base", "one")])
    assert run("same", [edit("a", "base", "one")], reuse="first").reused
    run("plain", [])
    assert not run("other", [edit("a", "base", "two")], reuse="plain").reused
    assert "2 of 2 fresh" in check()
    (root / "a").write_text("changed\n")
    assert "0 of 2 fresh" in check()


def test_sub_agents_that_edit_one_file_of_a_draft_at_once_lose_no_edit(runtime, root):
    (root / "a").write_text(POEM)
    names = "123456789"
    scripts = {name: [edit("a", f"line {name}", name), "Ok."] for name in names}
    lead = [delegate(**dict.fromkeys(names, "Go.")), "Done."]
    runtime.run(drafter(scripts | {"lead": lead}), "Go.", dir=root).apply()
    assert (root / "a").read_text().split() == list(names)


KILLED = """
import os, signal, sys
from jitney import Agent, Runtime, ScriptedModel, workflow
from jitney.agents.files.disk import Disk

swap = Disk.swap
if sys.argv[1] == "die":
    Disk.swap = lambda *given: swap(*given) and os.kill(os.getpid(), signal.SIGKILL)

@workflow
async def fix(ctx):
    edits = [ScriptedModel.call("edit", path=path, old="END", new="x\\nEND") for path in "abc"]
    agent = Agent(model=ScriptedModel([edits, "Ok."]), draft=True)
    return await ctx.apply("apply", await ctx.run("fix", agent, "Go."))

with Runtime("store") as runtime:
    print(runtime.run(fix, dir="root", allow=["write"], id="r").answer)
"""


def test_an_apply_that_is_killed_half_way_is_finished_on_resume(root, place, tmp_path, spawn):
    place.fill(dict.fromkeys("abc", "END\n"))
    (tmp_path / "fix.py").write_text(KILLED)
    assert spawn("fix.py", "die").wait() == -signal.SIGKILL
    assert sorted(place.contents().values()) == [b"END\n", b"END\n", b"x\nEND\n"]
    assert spawn("fix.py", "live").communicate()[0] == "['a', 'b', 'c']\n"
    assert set(place.contents().values()) == {b"x\nEND\n"}
