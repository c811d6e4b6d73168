"""An agent that has read another's finding never stands beside a different one."""

import asyncio

import pytest
from redo_support import Numbering, all_rows, last_results
from support import call

from jitney import UsageError, workflow


def read(agent):
    return call("read", path=f"/findings/{agent}.md")


def chain(model):
    @workflow
    async def chain(ctx):
        await ctx.run("source", model.agent(), "Go.")
        return (await ctx.run("reader", model.agent(), "Go.")).text

    return chain


def test_a_fork_does_not_copy_a_reader_without_what_it_read(anywhere):
    model = Numbering({"reader": [read("source"), last_results]})
    run = anywhere.run(chain(model)).retry("source").wait()
    before = all_rows(anywhere)
    with pytest.raises(UsageError, match="work of source, which a retry has replaced"):
        run.fork(agent="reader", turn=2)
    assert all_rows(anywhere) == before
    for turn in (1, 3, 4):
        assert "source #2" in run.fork(agent="reader", turn=turn).resume().wait().answer


def test_a_fork_may_go_back_to_an_attempt_whose_reading_still_holds(runtime):
    model = Numbering({"reader": [read("source"), last_results]})
    run = runtime.run(chain(model)).retry("reader").wait()
    assert "source #1" in run.fork(agent="reader", turn=2).resume().wait().answer


@pytest.mark.parametrize("kind", ["map", "each"])
@pytest.mark.parametrize("names", ["abc", "cba"])
def test_the_readers_in_one_call_are_redone_after_their_authors(runtime, kind, names):
    is_retried = False

    def once_ended(author):
        async def move(request):
            while not (is_retried or author in [f.agent for f in runtime.get("r").findings]):
                await asyncio.sleep(0.01)
            return read(author)

        return move

    async def slowly(request):
        await asyncio.sleep(0.2 * is_retried)
        return "New." if is_retried else "Old."

    script = {"m/b": [once_ended("m/a"), last_results], "m/c": [once_ended("m/b"), last_results]}
    model = Numbering({"m/a": [slowly], **script})

    @workflow
    async def job(ctx):
        given = ("m", model.agent(), dict.fromkeys(names, "Go."))
        if kind == "map":
            return (await ctx.map(*given))["c"].text
        return {name: finding.text async for name, finding in ctx.each(*given)}["c"]

    run = runtime.run(job, id="r")
    assert "Old." in run.answer
    is_retried = True
    model.bought()
    assert "New." in run.retry("m/a").wait().answer
    assert [agent for agent, _ in model.bought()] == ["m/a", "m/b", "m/b", "m/c", "m/c"]


def test_agents_that_have_read_each_other_do_not_wait_for_ever(runtime):
    search = [call("python", code="print(grep('x', '/findings'))"), "Done."]
    model = Numbering({"m/a": search, "m/b": search})

    @workflow
    async def job(ctx):
        await ctx.map("m", model.agent(), dict.fromkeys("ab", "Go."), concurrency=1)

    run = runtime.run(job)
    for name in ("m/b", "m/a"):
        model.bought()
        assert run.retry(name).wait().status == "done"
        assert {agent for agent, _ in model.bought()} == {"m/a", "m/b"}


@pytest.mark.parametrize("kind", ["map", "each"])
def test_the_readers_of_an_agent_whose_inputs_changed_are_redone(anywhere, kind):
    script = {"m/reader": [read("middle"), last_results], "last": [read("m/reader"), last_results]}
    model = Numbering({**script, "m/other": [read("aside"), last_results]})

    @workflow
    async def job(ctx):
        source = await ctx.run("source", model.agent(), "Go.")
        await ctx.run("aside", model.agent(), "Go.")
        await ctx.run("middle", model.agent(), "Go.", inputs=[source])
        given = ("m", model.agent(), {"reader": "Go.", "other": "Go."})
        if kind == "map":
            await ctx.map(*given)
        else:
            _ = [each async for each in ctx.each(*given)]
        return (await ctx.run("last", model.agent(), "Go.")).text

    run = anywhere.run(job)
    for number in (2, 3):
        model.bought()
        assert f"middle #{number}" in run.retry("source").wait().answer
        begun = [agent for agent, turn in model.bought() if turn == 1]
        assert begun == ["source", "middle", "m/reader", "last"]
        run.replay(job)
    run.retry("last").wait()
    assert model.bought() == [("last", 1), ("last", 2)]
