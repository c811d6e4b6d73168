"""A user's graph with a real LangChain client, against a server that speaks OpenAI's API."""

import json

import pytest
from langchain_openai import ChatOpenAI
from sample_graphs import as_step, in_a_row

from jitney.agents.models import prices


def test_it_is_reserved_by_its_own_limit_and_billed_by_the_servers_count(runtime, canned):
    choice = {"index": 0, "delta": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 900, "completion_tokens": 50, "total_tokens": 950}
    usage["prompt_tokens_details"] = {"cached_tokens": 600}
    canned.answer(f"data: {json.dumps({'id': 'c', 'choices': [choice], 'usage': usage})}\n\n")
    settings = {"api_key": "dummy", "max_tokens": 100, "streaming": True, "stream_usage": True}
    chat = ChatOpenAI(model="gpt-4o", base_url=canned.url, **settings)
    graph = in_a_row(ask=lambda state: {"lines": [chat.invoke("Hello").text]})

    run = runtime.run(as_step(graph), max_cost=0.001)
    assert (run.status, canned.requests) == ("stopped", [])
    assert run.resume(max_cost=0.01).wait().answer == ["Hi."]  # 16,000 tokens would not fit
    assert run.usage == {"input": 300, "cache_read": 600, "cache_write": 0, "output": 50}
    price = prices.look_up("openai:gpt-4o").price_at(900)
    cost = 300 * price.input + 600 * price.cache_read + 50 * price.output
    assert run.cost == pytest.approx(cost / 1e6)
