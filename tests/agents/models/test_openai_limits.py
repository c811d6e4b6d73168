"""What the gateway learns from a server that speaks OpenAI's API."""

import json
import re

import pytest
from support import store_of

from jitney import Agent, Model, Price
from jitney.agents.models import integration, retry
from jitney.agents.models.providers import openai
from jitney.memory_store.codec import unpack


@pytest.mark.parametrize("status", [200, None], ids=["after the headers", "before them"])
@pytest.mark.parametrize("api", ["/chat/completions", "/responses"])
def test_each_try_of_a_model_that_thinks_in_silence_counts(
    runtime, canned, monkeypatch, api, status
):
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)
    monkeypatch.setattr(integration, "TIMEOUT", 0.5)
    if api == "/responses":
        monkeypatch.setattr(openai, "OWN_HOST", re.compile(r"127\.0\.0\.1"))
    canned.answer("", status, then="stall")
    model = Model("openai:gpt-5.6", base_url=canned.url, price=Price(0, 1_000), max_output=1_000)
    run = runtime.run(Agent(model=model), "Go", max_cost=2.5)

    assert (run.status, run.unconfirmed_cost) == ("stopped", 2)
    assert [path for path, _, _ in canned.requests] == [api, api]
    causes = [event.data["cause"] for event in run.events() if event.kind == "retry"]
    assert ["0.5s" in cause for cause in causes] == [True, True]


def test_its_rate_limit_headers_reach_the_store(runtime, canned):
    choice = {"index": 0, "delta": {"role": "assistant", "content": "Hi."}, "finish_reason": "stop"}
    headers = {"X-RateLimit-Limit-Tokens": 30_000, "X-RateLimit-Remaining-Tokens": 29_000}
    canned.answer(f"data: {json.dumps({'id': 'c', 'choices': [choice]})}\n\n", headers=headers)
    run = runtime.run(Agent(model=Model("openai:gpt-4o", base_url=canned.url)), "Go")

    [row] = store_of(runtime).db.query("SELECT state FROM rate_limits")
    bucket = unpack(row["state"], "", "")["buckets"]["tokens"]
    assert (run.answer, bucket["per_minute"], bucket["capacity"]) == ("Hi.", 30_000, 29_000)
