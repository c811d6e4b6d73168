"""What the command line shows of drafts, of failed checks and of unfinished agents."""

import asyncio

import pytest
from commands import need_bubblewrap, put
from support import call, store_of

from jitney import Agent, Model, Price, ScriptedModel, tool, workflow
from jitney.graphs.model_calls.caps import resumption
from jitney.orchestrator.report.advice import advice_on


@pytest.fixture
def jitney(cli, runtime):
    return lambda *words: cli(*words, "--store", store_of(runtime).location)


def test_diff_names_the_agents_with_drafts_and_shows_one(runtime, jitney, workspace):
    model = ScriptedModel({"fix": [call("write", path="new.txt", text="x\n"), "."], "look": ["."]})

    @workflow
    async def job(ctx):
        for key in ("Fix", "look"):
            await ctx.run(key, Agent(model=model, draft=True), "Go.")

    run = runtime.run(job, dir=workspace, id="r")
    whole = jitney("diff", "r")
    assert not whole.stdout
    assert "Agents with drafts: fix. To see one: jitney diff r --agent fix" in whole.stderr
    assert "+x\n" in run.diff("fix") == jitney("diff", "r", "--agent", "Fix").stdout
    assert "no changes" in jitney("diff", "r", "--agent", "look").stderr
    assert jitney("diff", "r", "--agent", "nobody").returncode == 2


def test_an_agent_that_ends_badly_after_a_failed_check_says_so(runtime, jitney, tmp_path):
    need_bubblewrap()
    root = put(tmp_path / "w", {"log": "noise\n" * 200 + "AssertionError: 8\n"})

    def play(request):
        if request.turn > 2:
            raise ValueError("no more")
        return call("read", path="log") if request.turn == 1 else "Done."

    @workflow
    async def job(ctx):
        await ctx.run("fix", Agent(model=ScriptedModel(play), check="cat log; false"), "Go.")

    run = runtime.run(job, dir=root, id="r")
    for text in (run.reason, run.findings[0].text):
        assert "check had failed" in text and "no more" in text and "AssertionError: 8" in text
    [row] = [line for line in jitney("show", "r").stdout.splitlines() if line.startswith("fix ")]
    assert "check had failed" in row
    assert jitney("transcript", "r", "--agent", "fix").stdout.count("AssertionError: 8") == 2


def test_an_agent_of_a_failed_run_is_unfinished(runtime, jitney):
    begun = []

    @tool(read_only=True)
    async def hold():
        """Hold."""
        begun.append(True)
        await asyncio.sleep(0.3)

    async def fail():
        while not begun:
            await asyncio.sleep(0.01)
        raise ValueError

    @workflow
    async def job(ctx):
        agent = Agent(model=ScriptedModel(lambda _: call("hold")), tools=[hold])
        await asyncio.gather(ctx.run("slow", agent, "Go."), ctx.step("fail", fail))

    runtime.run(job, id="r")
    [row] = [line for line in jitney("show", "r").stdout.splitlines() if line.startswith("slow ")]
    assert row.split()[1] == "unfinished" and row.endswith("the run failed before it could end")


def test_the_report_names_the_child_whose_cap_has_stopped_its_parent(runtime, jitney):
    model = Model(ScriptedModel(["Done."]), price=Price(0, 2000), max_output=1000)

    @workflow
    async def parent(ctx):
        return await ctx.child("a", Agent(model=model), "Go.", max_cost=0.5)

    runtime.run(parent, id="p")
    record = store_of(runtime).record("p")
    advice = advice_on(store_of(runtime), record.state(), resumption(record), is_abandoned=False)
    command = "jitney resume 'p~a' --max-cost 4.0"
    assert advice["commands"][0].startswith(command) and command in jitney("wait", "p").stderr
