"""What the gateway learns from a server that speaks OpenAI's API."""

import json

from langchain_openai import ChatOpenAI
from support import store_of

from jitney import Agent, Model, Price
from jitney.agents.models import retry
from jitney.memory_store.codec import unpack


def test_each_try_of_a_model_that_thinks_in_silence_counts(runtime, canned, monkeypatch):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)
    canned.answer("", then="stall")
    chat = ChatOpenAI(
        model="m", base_url=canned.url, api_key="dummy", max_retries=0, stream_chunk_timeout=0.1
    )
    model = Model(chat, price=Price(0, 1_000), max_output=1_000)
    run = runtime.run(Agent(model=model), "Go", max_cost=2.5)

    assert (run.status, run.unconfirmed_cost, len(canned.requests)) == ("stopped", 2, 2)


def test_its_rate_limit_headers_reach_the_store(runtime, canned):
    choice = {"index": 0, "delta": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    headers = {"X-RateLimit-Limit-Tokens": 30_000, "X-RateLimit-Remaining-Tokens": 29_000}
    canned.answer(f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\n", headers=headers)
    run = runtime.run(Agent(model=Model("openai:gpt-4o", base_url=canned.url)), "Go")

    [row] = store_of(runtime).db.query("SELECT state FROM rate_limits")
    bucket = unpack(row["state"], "", "")["buckets"]["tokens"]
    assert (run.answer, bucket["per_minute"], bucket["capacity"]) == ("Hi.", 30_000, 29_000)
