"""An agent is found by the name that it was given, as well as by its id."""

import pytest
from support import call, delegate, store_of

from jitney import Agent, ScriptedModel, UsageError, tool, workflow


def rating(names, agent=None, keys=("rate",)):
    agent = agent or Agent(model=ScriptedModel(["Good."]))

    @workflow
    async def rate(ctx):
        for key in keys:
            async for _ in ctx.each(key, agent, dict.fromkeys(names, "Rate it.")):
                pass

    return rate


def attempts(runtime, run):
    return {agent.id: agent.attempts for agent in store_of(runtime).record(run.id).agents.all()}


@pytest.mark.parametrize("name", ["rate/SKU 7", "rate[SKU 7]", "SKU 7"])
def test_retry_fork_and_transcript_take_it(runtime, cli, name):
    run = runtime.run(rating(["sku-7", "SKU 7"]))
    assert run.transcript(name) == run.transcript("rate/sku-7-2")
    assert cli("show", run.id, "--agent", name, "--store", store_of(runtime).location).stdout
    assert "rate/sku-7-2" not in attempts(runtime, run.fork(key=name))
    assert [each.turns for each in run.fork(agent=name, turn=1).agents] == [1, 0]
    assert attempts(runtime, run.retry(name).wait()) == {"rate/sku-7": 1, "rate/sku-7-2": 2}


def test_send_and_cancel_take_it(runtime):
    @tool(approval=True)
    def pay():
        """Pay."""

    agent = Agent(model=ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    run = runtime.run(rating(["SKU_007"], agent))
    run.send("Hurry.", agent="rate/SKU_007")
    assert store_of(runtime).record(run.id).steering.messages("rate/sku_007")
    run.cancel(agent="rate/SKU_007")
    assert run.wait().agents[0].cause == "it was cancelled"


def test_a_name_that_two_have_is_refused(runtime):
    run = runtime.run(rating(["SKU_007"], keys=["rate", "sort"]))
    with pytest.raises(UsageError, match="Give one id: rate/sku_007, sort/sku_007"):
        run.retry("SKU_007")


def test_a_sub_agent_has_the_name_of_its_brief(runtime):
    model = ScriptedModel({"lead": [delegate(Big_Docs="Read."), "Done."], "big_docs": ["Read."]})
    run = runtime.run(Agent(model=model), "Go.")
    assert run.transcript("Big_Docs")[-1].text == "Read."
