import asyncio
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import InjectedToolCallId, Tool, ToolException, tool
from langgraph.types import Command, interrupt

from jitney import Agent, ScriptedModel
from jitney.agents.tool_output import Output
from jitney.agents.tools.langchain import from_langchain
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError, UsageError


def call(obj, **arguments):
    return asyncio.run(from_langchain(obj).run(arguments, ToolContext("run", "lead", "key")))


@tool
def halve(n: int, call_id: Annotated[str, InjectedToolCallId]) -> dict:
    """Halve an even number."""
    if n % 2:
        raise ToolException("That is odd.")
    return {call_id: n // 2}


def test_a_tool():
    made = from_langchain(halve)
    assert (made.name, made.description) == ("halve", "Halve an even number.")
    assert made.schema["properties"] == {"n": {"type": "integer"}}
    assert not made.read_only
    assert call(halve, n=4) == Output('{"key": 2}')


@pytest.mark.parametrize(("arguments", "said"), [({"n": 3}, "odd"), ({}, "n: Field required")])
def test_failures_are_for_the_model(arguments, said):
    with pytest.raises(ToolError, match=said):
        call(halve, **arguments)


def test_a_handled_error_is_still_an_error():
    handled = halve.model_copy(update={"handle_tool_error": True})
    assert call(handled, n=3) == Output("That is odd.", error=True)


def test_a_tool_of_one_string_with_an_ill_formed_name():
    shout = Tool("Shout it", str.upper, "Shout.")
    made = from_langchain(shout)
    [argument] = made.schema["properties"]
    assert made.name.startswith("Shout_it")
    assert call(shout, **{argument: "hi"}).text == "HI"


def test_a_result_that_is_returned_directly_is_the_answer(runtime):
    direct = halve.model_copy(update={"return_direct": True})
    model = ScriptedModel([ScriptedModel.call("halve", n=n) for n in (3, 8)])

    assert runtime.run(Agent(model=model, tools=[direct]), "Go.").answer.endswith(": 4}")
    assert len(model.requests) == 2


@pytest.mark.parametrize(
    ("body", "said"),
    [(lambda: interrupt("Send it?"), "calls interrupt"), (Command, "returns a Command")],
)
def test_what_works_only_in_a_graph_says_so(body, said):
    @tool
    def confirm():
        """Ask a person."""
        return body()

    with pytest.raises(ToolError, match=f"{said}.*sub-agent"):
        call(confirm)


def test_a_retriever():
    class WikiRetriever(BaseRetriever):
        def _get_relevant_documents(self, query):
            return [Document("Owls hoot.", metadata={"source": "owl.md"})] if query == "owl" else []

    made = from_langchain(WikiRetriever())
    assert (made.name, made.read_only) == ("wiki_retriever", True)
    assert call(WikiRetriever(), query="owl").text == '[1] {"source": "owl.md"}\nOwls hoot.'
    assert "No documents" in call(WikiRetriever(), query="cat").text


def test_anything_else_is_refused():
    with pytest.raises(UsageError, match="neither"):
        from_langchain("halve")
