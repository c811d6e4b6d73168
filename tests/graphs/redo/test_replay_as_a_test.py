"""`run.replay` says where new code parts from a history, and `from_run` plays a run's replies."""

import asyncio

import pytest
from redo_support import Numbering, all_rows
from support import Strict, call, delegate, filler

from jitney import (
    Agent,
    Compression,
    JitneyError,
    Runtime,
    ScriptedModel,
    UsageError,
    tool,
    workflow,
)


def release(model, done, change=None, on_change="fail"):
    def step(name, size=1):
        done.append(name)
        if name == "flaky":
            raise ValueError(name)
        return name

    @workflow(on_change=on_change)
    async def release(ctx):
        await ctx.step("build", step, "build", 2 if change == "arguments" else 1)
        if change == "added":
            await ctx.step("lint", step, "lint")
        if change != "dropped":
            await asyncio.gather(ctx.step("flaky", step, "flaky"), return_exceptions=True)
        await asyncio.sleep(0.001)
        brief = "Read." if change == "brief" else "Review."
        await ctx.map("review", model.agent(), dict.fromkeys("ab", brief))
        if change == "raises":
            raise KeyError("oops")
        if change != "ends":
            await ctx.approve("ship" if change == "renamed" else "publish", "Publish?")
            await ctx.step("announce" if change == "later" else "tell", step, "tell")
        if change == "longer":
            await ctx.step("more", step, "more")

    return release


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("arguments", "at 'build': The arguments of 'build' differ"),
        ("added", "at 'flaky': the code comes to 'lint' instead"),
        ("dropped", "at 'flaky'"),
        ("brief", r"at 'review': The arguments of 'review\[a\]' differ"),
        ("raises", "at 'publish': the code raises KeyError: 'oops'"),
        ("ends", "at 'publish': the code ends before"),
        ("renamed", "at 'publish': the code comes to 'ship' instead"),
    ],
)
def test_it_names_the_first_key_at_which_they_part(runtime, change, message):
    model = Numbering()
    run = runtime.run(release(model, []), id="r")
    with pytest.raises(JitneyError, match=f"release parts from the history of run r {message}"):
        run.replay(release(model, [], change))


def test_it_makes_no_call_effect_or_write(anywhere):
    model = Numbering()
    done = []
    run = anywhere.run(release(model, done))
    for act in (lambda: None, lambda: run.approve("publish"), lambda: run.retry("review/a")):
        act()
        model.bought()
        before = (all_rows(anywhere), list(done))
        run.replay(release(model, done))
        run.replay(release(model, done, "later"))
        run.replay(release(model, done, "arguments", on_change="keep"))
        assert (all_rows(anywhere), done) == before and not model.requests


def test_a_run_that_is_done_has_no_room_for_more_or_other_work(runtime):
    model = Numbering()
    run = runtime.run(release(model, [])).approve("publish").wait().retry("build").wait()
    run.approve("publish").wait().replay(release(model, []))
    with pytest.raises(JitneyError, match="at its end: the code comes to 'more' instead"):
        run.replay(release(model, [], "longer"))
    with pytest.raises(JitneyError, match="at 'review': the code gives it other arguments"):
        run.replay(release(model, [], "brief"))


def test_a_run_that_failed_or_has_not_begun_agrees_with_its_own_code(runtime):
    failing = release(Numbering(), [], "raises")
    runtime.run(failing).replay(failing)
    runtime.submit(failing).replay(failing)


def test_the_deps_factory_is_called_only_for_code_that_uses_deps(tmp_path):
    made = []

    @workflow
    async def job(ctx, uses_deps):
        await ctx.step("first", str, ctx.deps.upper() if uses_deps else "")

    with Runtime(tmp_path, deps=lambda data: made.append(data) or data) as runtime:
        runs = [runtime.run(job, uses, deps=str(uses)) for uses in (False, True)]
        made.clear()
        for run in runs:
            run.replay(job)
    assert made == ["True"]


def test_it_takes_only_the_runs_own_workflow(runtime):
    agent = Numbering().agent()
    run = runtime.run(agent, "Go.")
    with pytest.raises(UsageError, match=r"ScriptedModel\.from_run"):
        run.replay(agent)
    with pytest.raises(UsageError, match="is of the agent 'worker'"):
        run.replay(release(Numbering(), []))


def test_async_code_can_replay_fork_and_retry(runtime):
    async def main():
        target = release(Numbering(), [])
        run = await runtime.arun(target)
        await run.replay(target)
        copy = await (await run.fork(key="publish")).retry("review/a")
        return (await copy.wait()).findings[0].text

    assert asyncio.run(main()) == "review/a #2\n"


def test_a_model_made_from_a_run_plays_it_again_with_its_summaries(runtime):
    @tool(read_only=True)
    def fetch(n: int) -> str:
        """Gives a page."""
        return filler(f"page {n}", 5_000)

    turns = [[filler("thought", 1_500), call("fetch", n=n)] for n in range(12)]
    script = {"lead": [delegate(a="A", b="B"), *turns, "Done."], "a": ["From a."], "b": ["B."]}
    real = Strict(script, summary=lambda _: f"Summary {len(real.summaries)}.")
    settings = {"tools": [fetch], "compression": Compression(context_budget=12_000)}
    run = runtime.run(Agent(model=real, **settings), "Go.")
    model = ScriptedModel.from_run(runtime.get(run.id))
    run.delete()
    again = runtime.run(Agent(model=model, **settings), "Go.")
    assert (again.answer, [f.text for f in again.findings]) == ("Done.", ["From a.\n", "B.\n"])
    assert real.summaries and model.requests[-1].messages == real.requests[-1].messages
