"""Retries and forks of runs that are spread over workers."""

import pytest
from redo_support import Numbering, last_results
from support import call, delegate

from jitney import workflow


def test_a_workflows_agent_is_redone_and_its_copy_goes_on(fleet):
    model = Numbering()

    @workflow
    async def survey(ctx):
        found = await ctx.map("fix", model.agent(), dict.fromkeys("abc", "Look."))
        return (await ctx.run("report", model.agent(), "Report.", inputs=found)).text

    fleet.serve(survey, workers=2)
    run = fleet.client.run(survey)
    model.bought()
    assert run.retry("fix/b").wait(30).answer == "report #2\n"
    assert run.fork(key="report").resume().wait(30).answer == "report #3\n"
    assert model.bought() == [("fix/b", 1), ("report", 1), ("report", 1)]
    run.replay(survey)


def test_a_reader_follows_the_redone_sub_agent_and_a_copy_takes_a_message(fleet):
    lead = [delegate(a="A"), delegate(digest="Sum up."), "One.", "Two."]
    digest = [call("read", path="/findings/a.md"), last_results]
    model = Numbering({"lead": lead, "digest": digest})
    agent = model.agent()
    fleet.serve(agent, workers=2)
    run = fleet.client.run(agent, "Go.")
    assert "a #2" in run.retry("a").wait(30).findings[1].text
    model.bought()
    copy = run.fork(turn=3).send("Be brief.").wait(30)
    assert "a #1" in copy.findings[1].text and "Be brief." in model.requests[0].text
    assert (copy.answer, model.bought()) == ("One.", [("lead", 3)])


@pytest.mark.parametrize("kind", ["map", "each"])
def test_a_reader_follows_its_author_in_one_call(fleet, kind):
    model = Numbering({"m/b": [call("read", path="/findings/m/a.md"), last_results]})

    @workflow
    async def job(ctx):
        given = ("m", model.agent(), dict.fromkeys("ba", "Go."))
        if kind == "map":
            return (await ctx.map(*given, concurrency=1))["b"].text
        return {name: found.text async for name, found in ctx.each(*given, concurrency=1)}["b"]

    fleet.serve(job, workers=2)
    run = fleet.client.run(job).retry("m/b").wait(30)  # b reads a's finding only now
    model.bought()
    assert "m/a #2" in run.retry("m/a").wait(30).answer
    assert model.bought() == [("m/a", 1), ("m/b", 1), ("m/b", 2)]
