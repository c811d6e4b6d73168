"""Bedrock, through LangChain and through Anthropic's clients."""

import asyncio
import json
import os
import threading

import anthropic
import pytest
import streams
from messages_api import aws_event, aws_says

from jitney import Agent, Model, Price
from jitney.agents.models import retry
from jitney.agents.models.endpoint import connect
from jitney.agents.models.protocol import Request

SONNET = "us.anthropic.claude-sonnet-5-6"
BLUE = streams.converse([{"text": "Blue."}])


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(retry, "delay", lambda error, failures: 0)


def play(runtime, canned, name, *answers):
    canned.script(*answers)
    model = Model(f"bedrock:{name}", base_url=canned.url, price=Price(1, 1))
    return runtime.run(Agent(model=model), "Go.")


@pytest.mark.parametrize(
    ("name", "is_cached"),
    [
        (SONNET, True),
        ("anthropic.claude-3-haiku-20240307-v1:0", False),
        ("us.amazon.nova-pro-v1:0", False),
    ],
)
def test_a_claude_that_has_a_cache_uses_it(runtime, canned, name, is_cached):
    assert play(runtime, canned, name, BLUE).answer == "Blue."
    body = canned.requests[0][2]
    marked = ["cachePoint" in json.dumps(body[part]) for part in ("system", "messages")]
    assert marked == [is_cached, is_cached]


@pytest.mark.parametrize("kind", ["exception", "event"])
@pytest.mark.parametrize(
    ("name", "status"),
    [
        ("throttlingException", "done"),
        ("serviceUnavailableException", "done"),
        ("internalServerException", "done"),
        ("modelStreamErrorException", "done"),
        ("validationException", "failed"),
    ],
)
def test_a_stream_that_opens_with_an_error(runtime, canned, kind, name, status):
    run = play(runtime, canned, SONNET, aws_event(name, {"message": "no"}, kind), BLUE)
    assert (run.status, run.unconfirmed_cost) == (status, 0)


def test_a_424_is_tried_again(runtime, canned):
    canned.script(({"message": "no"}, 424), aws_says("Blue.")[2])
    client = anthropic.AsyncAnthropicBedrock(api_key="dummy", aws_region="r", base_url=canned.url)
    model = Model(f"anthropic:{SONNET}", client=client)
    assert runtime.run(Agent(model=model), "Go.").answer == "Blue."


@pytest.mark.parametrize("provider", ["bedrock", "anthropic"])
def test_a_client_that_blocks_has_more_calls_in_flight_than_the_loop_has_threads(serve, provider):
    calls = min(32, os.cpu_count() + 4) + 1
    all_in_flight = threading.Barrier(calls, timeout=20)

    def answer(body):
        all_in_flight.wait()
        return (200, "application/json", BLUE) if provider == "bedrock" else aws_says("Blue.")

    async def main():
        request = Request([], [], [{"role": "user", "content": "Go."}], 100)
        return await asyncio.gather(*(endpoint.provider.reply(request, len) for _ in range(calls)))

    url = serve(answer).url
    client = anthropic.AnthropicBedrock(api_key="dummy", aws_region="r", base_url=url)
    place = {"base_url": url} if provider == "bedrock" else {"client": client}
    endpoint = connect(Model(f"{provider}:{SONNET}", **place))
    assert [reply.text for reply in asyncio.run(main())] == ["Blue."] * calls
