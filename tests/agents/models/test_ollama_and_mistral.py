"""Whole runs against the protocols of Ollama and Mistral."""

import json
from typing import Literal

import pytest
import streams
from langchain_ollama import ChatOllama
from pydantic import BaseModel

from jitney import Agent, Model, Price, UsageError


class Address(BaseModel):
    street: str


class Person(BaseModel):
    home: Address


def enrol(who: Person, others: list[Address], age: int | None, size: Literal["S", "L"] | None):
    """Enrol someone."""
    return f"{who.home.street} {age}"


def test_ollama_gets_the_window_and_whole_schemas_and_is_free(runtime, canned):
    arguments = {"who": {"home": {"street": "Elm"}}, "others": [], "age": 7, "size": None}
    calls = [{"function": {"name": "enrol", "arguments": arguments}}]
    canned.script(streams.ollama(tool_calls=calls), streams.ollama(content="Done."))
    model = Model("ollama:x", base_url=canned.url, window=131_072)
    run = runtime.run(Agent(model=model, tools=[enrol]), "Go")

    body = canned.requests[-1][2]
    assert (run.answer, run.cost, body["options"]["num_ctx"]) == ("Done.", 0, 131_072)
    assert (body["messages"][-1]["content"], body["truncate"]) == ("Elm 7", False)
    who, others, age, size = body["tools"][-1]["function"]["parameters"]["properties"].values()
    fields = json.loads(who["description"].partition("Schema: ")[2])["properties"]
    assert who["type"] == "object" and fields["home"]["properties"]["street"]["type"] == "string"
    assert others["items"]["properties"]["street"]["type"] == "string"
    assert age == {"type": ["integer", "null"]}
    assert size == {"type": ["string", "null"], "enum": ["S", "L"]}


def test_a_chat_model_for_ollama_is_not_left_with_its_small_default_window(runtime, canned):
    canned.answer(streams.ollama(content="Done."))
    runtime.run(Agent(model=ChatOllama(model="x", base_url=canned.url)), "Go")
    assert canned.requests[0][2]["options"]["num_ctx"] == 32_768


@pytest.mark.parametrize("name", ["ollama:x:cloud", "ollama:x:120b-cloud"])
def test_a_model_that_ollama_hosts_needs_a_price(runtime, canned, name):
    with pytest.raises(UsageError, match="No price is known"):
        runtime.run(Agent(model=Model(name, base_url=canned.url)), "Go")


@pytest.mark.parametrize("name", ["mistralai:mistral-large-latest", "openai:Devstral-Small"])
def test_mistral_never_gets_the_user_straight_after_a_tool(runtime, canned, name):
    def look() -> str:
        """Look."""
        runtime.get("r").send("Be brief.")
        return "blue"

    canned.script(streams.chat(streams.chat_call("look")), streams.chat({"content": "Blue."}))
    model = Model(name, base_url=canned.url, price=Price(1, 1))
    assert runtime.run(Agent(model=model, tools=[look]), "Go", id="r").answer == "Blue."

    messages = canned.requests[-1][2]["messages"]
    assert [each["role"] for each in messages[2:]] == ["assistant", "tool", "assistant", "user"]
    assert "Be brief." in messages[-1]["content"]
