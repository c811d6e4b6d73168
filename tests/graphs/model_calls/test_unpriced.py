"""A model with no price is never called where dollars are capped."""

import pytest
from langchain_core.language_models import FakeListChatModel
from langgraph.graph import START, MessagesState, StateGraph
from messages_api import says

from jitney import Agent, Model, Price, workflow

TOKENS = {"max_tokens": 100_000}


@pytest.fixture(params=["agent", "graph"])
def unpriced(request, serve):
    """A target that calls a model with no price, and the count of those calls."""
    if request.param == "agent":
        api = serve(lambda _: says("Done."))
        return (Agent(model="anthropic:home-made"), "Go."), lambda: len(api.bodies)
    chat = FakeListChatModel(responses=["Done.", "Again."])
    graph = StateGraph(MessagesState)
    graph.add_node("ask", lambda state: {"messages": [chat.invoke("Go.")]})
    graph.add_edge(START, "ask")

    @workflow
    async def ask(ctx):
        await ctx.step("ask", graph.compile(), {"messages": []})

    return (ask,), lambda: chat.i


@pytest.mark.parametrize("dollars", [0, 100])
def test_it_is_not_called_for_a_tenant_with_a_budget(runtime, unpriced, dollars):
    target, calls = unpriced
    runtime.set_budget("acme", dollars)
    run = runtime.run(*target, tenant="acme", **TOKENS)

    assert (run.status, calls()) == ("stopped", 0)
    assert "No price is known" in run.reason and "tenant 'acme'" in run.reason


def test_a_token_cap_does_not_void_a_cap_in_dollars(runtime, unpriced):
    target, calls = unpriced
    run = runtime.run(*target, max_cost=0.5, **TOKENS)

    assert (run.status, calls()) == ("stopped", 0) and "max_cost of $0.5" in run.reason


@pytest.mark.parametrize("given_to", ["the first run", "a later run", "resume"])
def test_a_cap_that_equals_the_default_is_still_a_cap(runtime, unpriced, given_to):
    target, calls = unpriced
    first = {"max_cost": 10} if given_to == "the first run" else {}
    run = runtime.run(*target, id="r", max_tokens=1, **first)
    if given_to == "resume":
        run.resume(max_cost=10)
    later = {"max_cost": 10} if given_to == "a later run" else {}
    run = runtime.run(*target, id="r", **later, **TOKENS)

    assert (run.status, calls()) == ("stopped", 0) and "max_cost of $10" in run.reason


def test_a_token_cap_alone_bounds_it(runtime, unpriced):
    target, calls = unpriced
    assert (runtime.run(*target, tenant="acme", **TOKENS).status, calls()) == ("done", 1)


def test_a_model_that_is_said_to_be_free_is_called(runtime, serve):
    serve(lambda _: says("Done."))
    runtime.set_budget("acme", 0)
    agent = Agent(model=Model("anthropic:home-made", price=Price(0, 0)))
    assert runtime.run(agent, "Go.", tenant="acme").answer == "Done."
