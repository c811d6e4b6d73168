"""A sync tool with effects that outlives its timeout."""

import threading

import pytest
from langchain_core.tools import tool as langchain_tool

from jitney import (
    Agent,
    Limits,
    ScriptedModel,
    tool,
)

call = ScriptedModel.call


def paying(log, seconds, release):
    def pay(number: int) -> str:
        """Pay."""
        if number == 1:
            release.wait(seconds)
        log.append(number)
        return "paid"

    return pay


def test_the_next_call_with_effects_waits(runtime):
    log = []
    pay = tool(timeout=0.1)(paying(log, 0.5, threading.Event()))
    model = ScriptedModel([call("pay", number=1), call("pay", number=2), "Done."])
    runtime.run(Agent(model=model, tools=[pay]), "Pay.")
    assert log == [1, 2]


@pytest.mark.parametrize("wrap", [tool, langchain_tool])
def test_it_is_refused_if_the_first_does_not_end(runtime, wrap):
    log = []
    release = threading.Event()
    model = ScriptedModel([call("pay", number=1), call("pay", number=2), "Done."])
    tools = [wrap(paying(log, 30, release))]
    runtime.run(Agent(model=model, tools=tools, limits=Limits(tool_timeout=0.2)), "Pay.")
    paid = list(log)
    release.set()
    assert paid == []
    assert "was not made" in model.requests[-1].results[-1]
