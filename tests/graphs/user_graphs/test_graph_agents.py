"""A compiled graph as a named sub-agent."""

import asyncio
import json
from typing import TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from sample_graphs import Chat, Lines, in_a_row
from support import Strict, body_of, call

from jitney import Agent, Hook, Limits, UsageError


def graph_of(**nodes):
    return in_a_row(MessagesState, name="tax", **nodes)


def lead_of(graph, *briefs, **settings):
    tasks = [{"name": brief, "brief": brief, "agent": "tax"} for brief in briefs or ["spain"]]
    model = Strict({"lead": [call("delegate", tasks=tasks), "Done.", "Done again."]})
    return Agent(model=model, sub_agents=[graph], **settings)


def answering(chat):
    return lambda state: {"messages": chat.invoke(state["messages"])}


def ask(state):
    return {"messages": AIMessage(interrupt(f"Rate in {state['messages'][0].text}?"))}


def test_its_last_message_is_its_finding_and_the_lead_sees_none_of_it(runtime):
    graph = graph_of(muse=lambda state: {"messages": AIMessage("SECRET")}, say=answering(Chat()))
    lead = lead_of(graph.with_config(metadata={"description": "Knows VAT."}), "spain", "peru")
    run = runtime.run(lead, "Go")
    assert [(f.agent, f.status, f.text) for f in run.findings] == [
        (name, "done", "re: SECRET\n") for name in ("spain", "peru")
    ]
    assert run.cost_by_agent == {"lead": 0, "spain": 1, "peru": 1}
    sent = json.dumps(body_of(lead.model.requests[-1]))
    assert "- tax: Knows VAT." in sent and "/findings/spain.md done" in sent
    assert "SECRET" not in sent


def test_each_task_has_its_own_questions(runtime):
    run = runtime.run(lead_of(graph_of(ask=ask), "spain", "peru"), "Go")
    asked = {each.agent: each for each in run.approvals}
    assert asked["peru"].question == "Rate in peru?"
    assert run.reply(asked["spain"].id, "21%").wait().status == "waiting"
    assert run.reject(asked["peru"].id, reason="Unknown.").wait().answer == "Done."
    spain, peru = run.findings
    assert (spain.text, peru.status) == ("21%\n", "failed") and "Unknown." in peru.cause


def test_the_cap_stops_the_run_and_fails_no_agent(runtime):
    chat = Chat()
    run = runtime.run(lead_of(graph_of(a=answering(chat), b=answering(chat))), "Go", max_cost=1.5)
    assert (run.status, run.findings) == ("stopped", [])
    assert run.resume(max_cost=2).wait().findings[0].text == "re: re: spain\n"
    assert run.cost == len(chat.calls) == 2


def test_an_error_is_its_finding_and_a_retry_begins_again(runtime):
    faults = [KeyError("SECRET")]

    def flaky(state):
        if faults:
            raise faults.pop()
        return {"messages": [("ai", "Fine.")]}

    run = runtime.run(lead := lead_of(graph_of(flaky=flaky)), "Go")
    assert run.findings[0].cause == "it raised an error: KeyError: 'SECRET'"
    assert "SECRET" not in json.dumps(body_of(lead.model.requests[-1]))
    assert run.retry().wait().findings[0].text == "Fine.\n"


def test_it_fails_if_it_says_nothing_and_is_partial_if_it_is_too_slow(runtime):
    async def slow(state):
        await asyncio.sleep(60)

    [silent] = runtime.run(lead_of(graph_of(a=lambda state: None)), "Go").findings
    assert (silent.status, silent.cause) == ("failed", "its graph ended with no message")
    [late] = runtime.run(lead_of(graph_of(a=slow), limits=Limits(sub_timeout=0.1)), "Go").findings
    assert (late.status, late.cause) == ("partial", "it ran out of time")


def test_hooks_see_its_brief_and_its_finding(runtime):
    class Marks(Hook):
        def on_input(self, text, context):
            return text.replace("spain", "[country]")

        def on_output(self, text, context):
            return text.upper()

    run = runtime.run(lead_of(graph_of(a=answering(Chat())), hooks=[Marks()]), "Go")
    assert run.findings[0].text == "RE: [COUNTRY]\n"


def test_its_finding_is_never_reused_or_called_fresh(runtime, cli, tmp_path):
    graph = graph_of(a=answering(chat := Chat()))
    runtime.run(lead_of(graph), "Go", id="first")
    assert not runtime.run(lead_of(graph), "Go", reuse="first").findings[0].reused
    assert chat.calls == ["spain", "spain"]
    checked = cli("check", "first", "--store", tmp_path / "store").stdout
    assert "unknown" in checked and "the graph tax" in checked


class Nothing(TypedDict):
    pass


def built(**schemas):
    return StateGraph(MessagesState, **schemas).add_node("a", ask).add_edge(START, "a")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (in_a_row(name="tax", a=ask), "'tax' has no `messages` in its input"),
        (built(input_schema=Nothing).compile(name="tax"), "no `messages` in its input"),
        (built(output_schema=Lines).compile(name="tax"), "no `messages` in its output"),
        (built().compile(), "Compile the graph with name="),
        (built(), "is not compiled"),
        ("tax", "an Agent or a compiled graph, not 'tax'"),
    ],
)
def test_what_cannot_be_a_sub_agent_is_refused(given, message):
    with pytest.raises(UsageError, match=message):
        Agent(sub_agents=[given])


LOOK_UP = [{"name": "look_up", "args": {}, "id": "1"}]


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (AIMessage("Let me look.", tool_calls=LOOK_UP), "a tool call that never ran"),
        (ToolMessage("No connection.", tool_call_id="1", status="error"), "a tool's error"),
        (AIMessage("It is", response_metadata={"finish_reason": "length"}), "cut off"),
        (AIMessage("No.", response_metadata={"stop_reason": "refusal"}), "declined"),
        (AIMessage("Sorry, need more steps to process this request."), "ran out of steps"),
    ],
)
def test_it_fails_if_its_last_message_is_no_answer(runtime, last, cause):
    [found] = runtime.run(lead_of(graph_of(a=lambda state: {"messages": [last]})), "Go").findings
    assert found.status == "failed" and cause in found.cause
