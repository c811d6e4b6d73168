import json
import os
import random
import re

import pytest
from pydantic import BaseModel
from support import store_of

from jitney import Agent, Limits, ScriptedModel, StoreError, UsageError, tool, workflow
from jitney.agents.blocks import text_of
from jitney.graphs.reuse.previous_run import check_reusable
from jitney.graphs.reuse.staleness import OTHER_TOOLS
from jitney.memory_store.run.agents import Agents

call = ScriptedModel.call
READ = call("read", path="src/app.py")


def delegate(*names, **more):
    return call("delegate", tasks=[{"name": n, "brief": f"Study {n}.", **more} for n in names])


def echo(request):
    """A finding that depends on every byte of the last results, but for their dates."""
    text = "\n".join(map(text_of, request.messages[-1]["content"]))
    return "```\n" + re.sub(r" \d{4}-\d\d-\d\d", "", text) + "\n```"


@pytest.fixture
def play(runtime, workspace):
    """Runs a lead that delegates to each script. Gives the run, and the sub-agents that ran."""

    def run(id, scripts, reuse=None, options=None, **settings):
        names = [name for name in scripts if "/" not in name]
        model = ScriptedModel({"lead": [delegate(*names), "Over."]} | scripts)
        options = {"dir": workspace, "id": id, "reuse": reuse} | (options or {})
        run = runtime.run(Agent(model=model, **settings), "Go.", **options)
        run.model = model
        run.ran = {request.agent for request in model.requests} - {"lead"}
        return run

    return run


@pytest.fixture
def check(cli, tmp_path):
    def run(id, *flags):
        result = cli("check", id, "--store", tmp_path / "store", "--json", *flags)
        rows = [row for row in json.loads(result.stdout) if row["status"] != "fresh"]
        assert result.returncode == bool(rows)
        return {row["agent"]: (row["status"], *row["changed"], *row["unchecked"]) for row in rows}

    return run


def texts(run):
    return {finding.agent: finding.text for finding in run.findings}


@pytest.mark.parametrize("seed", range(3))
def test_after_random_changes_reuse_gives_what_a_fresh_run_gives(play, check, workspace, seed):
    dice = random.Random(seed)
    words = ["apple", "pear", "plum", "fig"]

    def some_path():
        return (
            workspace / dice.choice("pqr") / dice.choice(["0.txt", "1.txt", "2.txt", "AGENTS.md"])
        )

    def write(path):
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(dice.choices(words, k=3)))

    def change():
        path = dice.choice(sorted(workspace.glob("[pqr]/*")))
        dice.choice(
            [
                lambda: write(path),
                lambda: write(some_path()),
                lambda: path.unlink(),
                lambda: path.replace(some_path()),
                lambda: os.utime(path, (0, dice.randrange(10**9))),
            ]
        )()

    for folder in "pqr":
        write(workspace / folder / "0.txt")
        write(workspace / folder / "1.txt")
    calls = [call("read", path=f"{folder}/0.txt") for folder in "pq"]
    calls += [call("grep", pattern=dice.choice(words), path=folder) for folder in "qr"]
    calls += [call("ls", path="p"), call("search", query="plum", path="r")]
    scripts = {f"a{number}": [move, echo] for number, move in enumerate(calls)}
    before = play("0", scripts)
    ran = []
    for step in range(1, 5):
        change(), change()
        stale = check(before.id).keys() - {"lead"}
        after = play(str(step), scripts, before.id)
        assert texts(after) == texts(play(f"fresh{step}", scripts))
        assert after.ran == stale
        before.delete()
        before = after
        ran = [*ran, *after.ran]
    assert 0 < len(ran) < 4 * len(scripts)


def test_a_reused_agent_stands_alone_under_any_name(play, runtime, check, workspace):
    moves = [
        [READ, call("write", path="/notes/n.md", text="kept")],
        [call("write", path="/findings/a.md", text="So far."), call("read", path="/notes/n.md")],
        [call("grep", pattern="TIMEOUT", path="/history"), call("read", path="/findings/a.md")],
        "It is src/app.py:2.",
    ]
    first = play("1", {"a": moves})
    tasks = [{"name": "b", "brief": "Study a."}]
    model = ScriptedModel({"lead": [call("delegate", tasks=tasks), "Over."]})
    second = runtime.run(Agent(model=model), "Go.", dir=workspace, id="2", reuse="1")
    assert not first.findings[0].reused
    first.delete()
    [finding] = second.findings
    assert finding.reused and finding.file.read_text() == "So far.\n\nIt is src/app.py:2.\n"
    assert [(c.agent, c.lines) for c in second.citations] == [("b", "TIMEOUT = 30")]
    assert store_of(runtime).record("2").notes("b").read("n.md") == "kept"
    assert "b" not in second.cost_by_agent and check("2") == {}
    assert play("3", {"a": moves}, "2").ran == set()


@tool(read_only=True)
def setting() -> str:
    """Gives a setting."""
    return os.environ.get("SETTING", "")


def test_only_what_ended_done_and_changed_nothing_is_reused(play, check, monkeypatch):
    sent = []

    def send() -> str:
        """Sends."""
        sent.append(1)
        return "Sent."

    scripts = {
        "sends": [call("send"), "Done."],
        "writes": [call("write", path="new.txt", text=""), "Done."],
        "remembers": [call("write", path="/memories/m.md", text=""), "Done."],
        "fails": [READ],
        "asks": [call("setting"), echo],
        "slips": [[call("nothing"), call("read", path="nowhere")], "Done."],
    }
    settings = {"tools": [send, setting], "options": {"allow": ["write"], "memory": "m"}}
    play("1", scripts, **settings)
    assert play("2", scripts, "1", **settings).ran == {"sends", "writes", "remembers", "fails"}
    assert len(sent) == 2
    assert check("2") == {
        "lead": ("unknown", "send", "setting"),
        "sends": ("unknown", "send"),
        "asks": ("unknown", "setting"),
    }
    monkeypatch.setenv("SETTING", "other")
    assert "asks" in play("3", scripts, "2", **settings).ran


def test_other_tools_approvals_rules_or_skills_run_it_again(play, check, workspace, tmp_path):
    scripts = {"a": [READ, echo]}
    play("1", scripts)
    assert play("tools", scripts, "1", tools=[setting]).ran == {"a"}
    assert play("approve", scripts, "1", approve=["read"]).status == "waiting"
    (workspace / "AGENTS.md").write_text("Be brief.")
    assert check("1")["a"] == ("stale", "AGENTS.md")
    assert play("2", scripts, "1").ran == {"a"}
    assert check("2") == {}

    (tmp_path / "skill").mkdir()
    (tmp_path / "skill/SKILL.md").write_text("One way.")
    scripts = {"a": [call("read", path="/skills/skill/SKILL.md"), echo]}
    play("3", scripts, skills=[tmp_path / "skill"])
    assert play("4", scripts, "3", skills=[tmp_path / "skill"]).ran == set()
    assert check("4")["a"] == ("unknown", "/skills/skill/SKILL.md")
    (tmp_path / "skill/SKILL.md").write_text("Another.")
    assert play("5", scripts, "4", skills=[tmp_path / "skill"]).ran == {"a"}


def test_nested_sub_agents_are_kept_together_or_one_by_one(play, workspace):
    scripts = {
        "a": [delegate("x", "y"), call("read", path="/findings/a/x.md"), echo],
        "a/x": [READ, echo],
        "a/y": [call("read", path="src/db.py"), echo],
    }
    first = play("1", scripts, limits=Limits(depth=2))
    second = play("2", scripts, "1", limits=Limits(depth=2))
    assert second.ran == set() and texts(second) == texts(first)
    assert "a/x" not in second.model.requests[0].text
    (workspace / "src/app.py").write_text("new\n")
    assert play("3", scripts, "2", limits=Limits(depth=2)).ran == {"a", "a/x"}


def test_a_workflow_runs_what_changed_and_what_rests_on_it(runtime, workspace, check):
    class Verdict(BaseModel):
        fine: bool

    class Score(BaseModel):
        fine: int

    def run(id, reuse, note="one", output=Verdict):
        model = ScriptedModel(
            {
                "each/app": [READ, echo],
                "each/db": [call("read", path="src/db.py"), echo],
                "report": [call("read", path="/findings/each/app.md"), echo],
                "noted": [call("read", path="/notes/inputs/1-input.txt"), echo],
                "typed": [call("read", path="Makefile"), '{"fine": 1}'],
                "guess": ["Few files."],
            }
        )
        agent = Agent(model=model)

        @workflow
        async def audit(ctx):
            found = await ctx.map("each", agent, {"app": "src/app.py", "db": "src/db.py"})
            await ctx.run("report", agent, "Report.", inputs=found)
            await ctx.run("noted", agent, "Note.", inputs=note)
            await ctx.run("guess", agent, "Guess.")
            return (
                await ctx.run("typed", Agent(model=model, output=output), "Makefile")
            ).value.fine

        assert runtime.run(audit, dir=workspace, id=id, reuse=reuse).answer == 1
        return {request.agent for request in model.requests}

    run("1", None)
    assert run("2", "1") == set()
    app = workspace / "src/app.py"
    app.write_text(app.read_text().replace("30", "60"))
    assert check("2") == dict.fromkeys(["each/app", "report"], ("stale", "src/app.py"))
    assert run("3", "2") == {"each/app", "report"}
    (workspace / "new.txt").touch()
    assert check("3") == dict.fromkeys(["noted", "guess"], ("stale", "."))
    assert run("4", "3", "two", Score) == {"noted", "typed", "guess"}


def test_the_lead_is_told_what_holds_and_asks_by_name(play, runtime, workspace):
    scripts = {"a": [READ, "SECRET"], "b": [call("read", path="src/db.py"), "SECRET"]}
    first = play("1", scripts)
    assert "earlier" not in first.model.requests[0].text
    (workspace / "src/db.py").write_text("POOL = 6\n")
    lead = [
        call("delegate", tasks=[{"name": "c"}]),
        call("delegate", tasks=[{"name": "a"}, {"name": "b"}]),
        call("read", path="/notes/earlier-briefs.md"),
        "Over.",
    ]
    model = ScriptedModel({"lead": lead} | scripts)
    run = runtime.run(Agent(model=model), "Go.", dir=workspace, reuse="1")
    assert [finding.reused for finding in run.findings] == [True, False]
    opening = model.requests[0].text
    last = model.requests[-1].text
    assert "b: would run again\na: holds" in opening and "Study" not in opening
    assert "had no task 'c'" in last and "Study a." in last and "SECRET" not in last
    assert "Study b." in next(r for r in model.requests if r.agent == "b").text


def test_a_crash_while_copying_leaves_nothing_and_the_earlier_run_may_go(play, monkeypatch):
    def fail(*_):
        raise StoreError("The disk is full.")

    scripts = {"a": [READ, echo]}
    first = play("1", scripts)
    with monkeypatch.context() as patch:
        patch.setattr(Agents, "end", fail)
        for id in "23":
            with pytest.raises(StoreError):
                play(id, scripts, "1")
    assert play("2", scripts, "1").findings[0].reused
    first.delete()
    third = play("3", scripts, "1")
    assert (third.status, third.ran) == ("done", {"a"})


def test_an_unknown_or_unfinished_run_is_refused_before_any_call(play, runtime, cli, tmp_path):
    play("waits", {"a": [READ]}, approve=["read"])
    assert cli("check", "waits", "--store", tmp_path / "store").returncode == 2
    for id, message in (("typo", "no run 'typo' to reuse"), ("waits", "it is waiting")):
        with pytest.raises(UsageError, match=message):
            check_reusable(store_of(runtime), id, None)
    play("1", {"a": ["Done."]})
    queued = runtime.submit(Agent(model="offline"), "Go.", reuse="1")
    runtime.get("1").delete()
    runtime.work(Agent(model="offline"), until_idle=True)
    assert queued.status == "stopped" and "no run '1' to reuse" in queued.reason
    assert not queued.cost_by_agent


def test_check_names_the_files_and_follows_a_workspace_that_moved(play, check, cli, workspace):
    scripts = {
        "greps": [call("grep", pattern="POOL"), echo],
        "lists": [call("ls", path="src"), echo],
        "reads": [READ, echo],
    }
    play("1", scripts)
    moved = workspace.rename(workspace.with_name("moved"))
    store = ["--store", workspace.with_name("store")]
    gone = cli("check", "1", *store)
    assert gone.returncode == 2 and "has moved or gone" in gone.stderr
    assert check("1", "--dir", moved) == {}
    (moved / "src/new file.py").write_text("POOL = 9\n")
    assert play("2", scripts, "1", {"dir": moved}).ran == {"greps", "lists"}
    stale = cli("check", "1", *store, "--dir", moved)
    assert (stale.returncode, stale.stderr) == (1, "Run 1: 1 of 4 fresh.\n")
    assert [" ".join(line.split()) for line in stale.stdout.splitlines()] == [
        f"{name} stale changed: src/new file.py"
        for name in ("answer", "/findings/greps.md", "/findings/lists.md")
    ]


def test_what_other_tools_showed_is_neither_judged_nor_reused(play, check, workspace, monkeypatch):
    scripts = {"a": [READ, "Ok."]}
    play("1", scripts)
    monkeypatch.setattr("jitney.agents.context.events.TOOLS_VERSION", 99)
    assert check("1")["a"] == ("unknown", OTHER_TOOLS)
    assert play("2", scripts, "1").ran == {"a"}


def test_a_new_file_on_the_map_counts_only_for_an_agent_that_went_by_the_map(
    runtime, workspace, check
):
    model = ScriptedModel({"*": [call("read", path="Makefile"), "Read."]})

    @workflow
    async def nightly(ctx):
        briefs = {"told": "Study Makefile.", "chose": "Study each file at the top."}
        found = await ctx.map("each", Agent(model=model), briefs)
        return [name for name in found if found[name].reused]

    runtime.run(nightly, dir=workspace, id="first")
    assert runtime.run(nightly, dir=workspace, reuse="first").answer == ["told", "chose"]
    (workspace / "Justfile").write_text("all:\n")
    assert runtime.run(nightly, dir=workspace, reuse="first").answer == ["told"]
    assert check("first") == {"each/chose": ("stale", ".")}


def test_check_looks_with_the_permissions_that_the_agent_had(runtime, workspace, check):
    (workspace / ".env").write_text("POOL=80\n")
    agent = Agent(model=ScriptedModel([call("grep", pattern="POOL"), "End."]), allow=[])
    runtime.run(agent, "Which pool?", dir=workspace, allow=["secrets"], id="r")

    assert check("r") == {}
