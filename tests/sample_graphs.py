"""Small LangGraph graphs, and a LangChain chat model for them to call."""

import asyncio
import operator
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from jitney import Price, workflow


class Lines(TypedDict):
    lines: Annotated[list, operator.add]


class Chat(BaseChatModel):
    """Each reply costs a dollar, and a call could cost no more."""

    metadata: Any = {"jitney_price": Price(0, 1_000)}  # noqa: RUF012
    max_tokens: int = 1_000
    seconds: float = 0
    on_call: Any = None
    calls: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "sample"

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.calls.append(messages[-1].text)
        if self.on_call:
            self.on_call(messages[-1].text)
        usage = {"input_tokens": 10, "output_tokens": 1_000, "total_tokens": 1_010}
        reply = AIMessage(f"re: {messages[-1].text}", usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages, stop=None, run_manager=None, **_):
        await asyncio.sleep(self.seconds)
        return self._generate(messages)


def in_a_row(state=Lines, /, name=None, **nodes):
    graph = StateGraph(state).add_sequence(list(nodes.items()))
    return graph.add_edge(START, next(iter(nodes))).compile(name=name)


def side_by_side(**nodes):
    graph = StateGraph(Lines)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name)
    return graph.compile()


def as_step(graph):
    @workflow
    async def one_graph(ctx):
        return (await ctx.step("graph", graph, {"lines": []}))["lines"]

    return one_graph
