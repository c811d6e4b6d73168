"""What a graph's LangChain model calls cost the run, and how the caps stop them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_core.messages import HumanMessage
from sample_graphs import Chat, as_step, in_a_row, side_by_side

from jitney import Agent, Price, Runtime, workflow
from jitney.graphs.user_graphs import meter


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(meter, "POLL_SECONDS", 0.02)


def awaiting(chat, text):
    async def node(state):
        return {"lines": [(await chat.ainvoke(text)).text]}

    return node


def on_a_thread(chat, text):
    return lambda state: {"lines": [chat.invoke(text).text]}


def blocking(chat, text):
    async def node(state):
        return {"lines": [chat.invoke(text).text]}

    return node


def streaming(chat, text):
    async def node(state):
        return {"lines": [chunk.text async for chunk in chat.astream(text)]}

    return node


def with_own_callbacks(chat, text):
    return lambda state: {"lines": [chat.invoke(text, {"callbacks": []}).text]}


def in_a_pool(chat, text):
    def node(state, config):
        with ThreadPoolExecutor() as pool:
            return {"lines": [pool.submit(chat.invoke, text, config).result().text]}

    return node


def retrying(chat, text):
    return awaiting(chat.with_retry().with_fallbacks([chat]), text)


def catching_all(chat, text):
    async def node(state):
        with suppress(BaseException):
            return await awaiting(chat, text)(state)
        return {"lines": ["made up"]}

    return node


def catching_in_a_subgraph(chat, text):
    def node(state):
        with suppress(BaseException):
            return {"lines": [chat.invoke(text).text]}
        return {"lines": ["made up"]}

    inner = in_a_row(node=node)
    return lambda state: inner.invoke({"lines": []})


def looping(chat, text):
    def node(state):
        while True:
            with suppress(Exception):
                return {"lines": [chat.invoke(text).text]}

    return node


WAYS = [awaiting, on_a_thread, blocking, streaming, with_own_callbacks, in_a_pool, retrying]


@pytest.mark.parametrize("node", [*WAYS, catching_all, catching_in_a_subgraph, looping])
def test_calls_are_billed_and_stop_at_the_cap(runtime, node):
    chat = Chat()
    run = runtime.run(as_step(in_a_row(**{n: node(chat, n) for n in "abc"})), max_cost=2.5)
    assert (run.status, run.cost, chat.calls) == ("stopped", 2, ["a", "b"])
    assert "It has used $2.00 of its $2.50, and the next call could cost $1.00" in run.reason
    assert run.resume(max_cost=3).wait().answer == ["re: a", "re: b", "re: c"]
    assert (run.cost_by_agent, run.unconfirmed_cost) == ({"step:graph": 3}, 0)
    assert (run.usage["input"], run.usage["output"], chat.calls) == (30, 3_000, ["a", "b", "c"])


def test_nodes_side_by_side_share_the_cap_and_keep_what_they_paid_for(runtime):
    chat = Chat(seconds=0.05)
    graph = side_by_side(**{name: awaiting(chat, name) for name in "abcde"})
    run = runtime.run(as_step(graph), max_cost=3.5, max_parallel=2)
    assert (run.status, run.cost, run.unconfirmed_cost) == ("stopped", 3, 0)
    assert run.resume(max_cost=5).wait().answer == [f"re: {name}" for name in "abcde"]
    assert sorted(chat.calls) == list("abcde")


def test_the_tenants_budget_holds(runtime):
    runtime.set_budget("acme", 1.5, per="month")
    run = runtime.run(as_step(in_a_row(**{n: awaiting(Chat(), n) for n in "ab"})), tenant="acme")
    assert "The tenant 'acme' has used $1.00" in run.reason and runtime.spent("acme") == 1


def test_a_model_with_no_price_needs_a_token_cap(runtime):
    model = FakeListChatModel(responses=["Hello"])
    run = runtime.run(as_step(in_a_row(a=awaiting(model, "Hi"))))
    assert run.status == "stopped" and "No price is known for fakelistchatmodel:" in run.reason
    assert "of its 100 tokens" in run.resume(max_tokens=100).wait().reason
    assert run.resume(max_tokens=20_000).wait().answer == ["Hello"]
    assert run.cost == 0 and run.usage["input"] and run.usage["output"]  # they are estimates


def test_a_listed_model_is_billed_at_its_price(runtime):
    class Listed(Chat):
        def _get_ls_params(self, **_):
            return {"ls_provider": "anthropic", "ls_model_name": "claude-sonnet-5-6"}

    run = runtime.run(as_step(in_a_row(a=awaiting(Listed(metadata=None), "Hi"))))
    assert run.cost == pytest.approx((10 * 2 + 1_000 * 10) / 1e6)


def test_a_completion_model_is_billed(runtime):
    llm = FakeListLLM(responses=["Hello"], metadata={"jitney_price": Price(1, 1)})
    run = runtime.run(as_step(in_a_row(a=lambda state: {"lines": [llm.invoke("Hi")]})))
    assert run.answer == ["Hello"] and run.cost > 0


def test_a_cached_reply_is_free(runtime):
    chat = Chat(cache=InMemoryCache())
    run = runtime.run(as_step(in_a_row(a=awaiting(chat, "Hi"), b=awaiting(chat, "Hi"))))
    assert (run.answer, run.cost) == (["re: Hi"] * 2, 1)


def test_a_refused_call_is_free_and_one_that_was_cut_off_stays_counted(runtime):
    def refuse(text):
        raise ValueError("bad request")

    async def node(state):
        with suppress(ValueError):
            await Chat(on_call=refuse).ainvoke("Hi")
        with suppress(TimeoutError):
            await asyncio.wait_for(Chat(seconds=60).ainvoke("Hi"), 0.2)

    run = runtime.run(as_step(in_a_row(node=node)))
    assert (run.status, run.cost, run.unconfirmed_cost) == ("done", 0, 1)


def test_a_call_that_would_wait_for_ever_stops_the_run(runtime, monkeypatch):
    monkeypatch.setattr(meter, "BLOCKED_SECONDS", 0.1)

    async def late(state):
        await asyncio.sleep(0.1)
        Chat().invoke("Hi")

    graph = side_by_side(a=awaiting(Chat(seconds=60), "Hi"), b=late)
    assert "Use `await ainvoke`" in runtime.run(as_step(graph), max_parallel=1).reason
    graph = in_a_row(a=lambda state: Chat().generate([[HumanMessage("Hi")]] * 2))
    assert "several prompts in one call" in runtime.run(as_step(graph), max_parallel=1).reason


def test_a_run_inside_a_graph_pays_for_itself(runtime, tmp_path):
    inner = Agent(model=FakeListChatModel(responses=["Hello"]), builtin_tools=[])

    async def node(state):
        async with Runtime(tmp_path / "other") as other:
            return {"lines": [(await other.arun(inner, "Hi", max_tokens=100_000)).answer]}

    run = runtime.run(as_step(in_a_row(node=node)))
    assert run.answer == ["Hello"] and run.cost_by_agent == {}


def test_graphs_side_by_side_have_their_own_bills(runtime):
    @workflow
    async def both(ctx):
        graphs = {"one": "a", "two": "bc"}
        graphs = {k: in_a_row(**{n: awaiting(Chat(), n) for n in v}) for k, v in graphs.items()}
        await asyncio.gather(*(ctx.step(key, graph, {}) for key, graph in graphs.items()))

    assert runtime.run(both).cost_by_agent == {"step:one": 1, "step:two": 2}
