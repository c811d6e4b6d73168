import asyncio
import pickle
import signal
import sqlite3
import threading

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel

from jitney import (
    Agent,
    Compression,
    JitneyError,
    Model,
    Price,
    ScriptedModel,
    UsageError,
    tool,
    workflow,
)

call = ScriptedModel.call
THREAD = {"configurable": {"thread_id": "t"}}
ASK = {"messages": [("user", "Where is the key?")]}


def outer(node, checkpointer=None):
    graph = StateGraph(MessagesState).add_node("explore", node).add_edge(START, "explore")
    return graph.compile(checkpointer=checkpointer)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("place", ["alone", "alone, saved", "node", "node, saved"])
def test_each_visit_is_one_run_that_adds_one_message(runtime, place, is_async):
    graph = runtime.as_graph(Agent(model=ScriptedModel(["Under the mat."])), id="chat")
    saver = InMemorySaver() if "saved" in place else None
    graph = outer(graph, saver) if "node" in place else graph.builder.compile(checkpointer=saver)
    for _ in range(2):
        state = asyncio.run(graph.ainvoke(ASK, THREAD)) if is_async else graph.invoke(ASK, THREAD)
    turn = ["Where is the key?", "Under the mat."]
    assert [m.text for m in state["messages"]] == turn * (2 if saver else 1)
    newest, _ = runtime.runs()
    assert state["messages"][-1].response_metadata == {"run_id": newest.id, "cost": 0}
    assert newest.id.startswith("chat-")


def test_the_same_question_later_in_a_thread_is_asked_afresh(runtime):
    answers = iter(["red", "green"])
    inner = runtime.as_graph(Agent(model=ScriptedModel(lambda _: next(answers))))
    graph = outer(lambda _: {"messages": inner.invoke(ASK)["messages"][-1:]}, InMemorySaver())
    assert [graph.invoke(ASK, THREAD)["messages"][-1].text for _ in "12"] == ["red", "green"]


def test_earlier_messages_reach_the_agent(runtime):
    model = ScriptedModel(["Yes."])
    messages = [SystemMessage("Be brief."), HumanMessage("I am Ada."), AIMessage("Hello.")]
    runtime.as_graph(Agent(model=model)).invoke({"messages": [*messages, ("user", "Know me?")]})
    said = "System: Be brief.\nHuman: I am Ada.\nAI: Hello.\n</conversation>\n\nKnow me?"
    assert said in model.requests[0].text


def test_a_conversation_larger_than_the_budget_is_a_reference(runtime):
    messages = [("user", f"fact {n} is {n * 7}. " + "pad " * 100) for n in range(500)]
    look = call("grep", pattern="fact 250 ", path="/notes/conversation.md")
    model = ScriptedModel([look, lambda request: request.results[0]])
    agent = Agent(model=model, compression=Compression(context_budget=12_000))
    state = runtime.as_graph(agent).invoke({"messages": [*messages, ("user", "Fact 250?")]})
    assert "fact 250 is" not in model.requests[0].text
    assert "fact 499 is" in model.requests[0].text
    assert "/notes/conversation.md" in model.requests[0].text
    assert "fact 250 is 1750" in state["messages"][-1].text


def test_nothing_of_the_run_enters_the_outer_checkpoints_or_stream(runtime):
    delegate = call("delegate", tasks=[{"name": "scout", "brief": "PRIVATE brief"}])
    model = ScriptedModel({"lead": [delegate, "PUBLIC answer"], "*": ["PRIVATE finding"]})
    saver = InMemorySaver()
    graph = outer(runtime.as_graph(Agent(model=model)), saver)
    stream = list(graph.stream(ASK, THREAD, stream_mode=["updates", "messages"], subgraphs=True))
    saved = list(saver.list(None))
    assert {point.config["configurable"]["thread_id"] for point in saved} == {"t"}
    for kept in (pickle.dumps([(p.checkpoint, p.pending_writes) for p in saved]), repr(stream)):
        assert "PUBLIC" in str(kept)
        assert not [word for word in ("PRIVATE", "cursor", "scout") if word in str(kept)]


def test_a_langchain_model_inside_does_not_stream_into_the_outer_graph(runtime):
    class Chat(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    model = Model(Chat(messages=iter(["in many pieces"])), price=Price(1, 1))
    graph = outer(runtime.as_graph(Agent(model=model)))
    stream = graph.stream(ASK, stream_mode="messages", subgraphs=True)
    assert [message.text for _, (message, _) in stream] == ["in many pieces"]


CRASHING = """
import os, signal, sqlite3
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from jitney import Agent, Runtime, ScriptedModel

note = ScriptedModel.call("write", path="/notes/a", text="a")
model = ScriptedModel([note, lambda _: os.kill(os.getpid(), signal.SIGKILL)])
graph = StateGraph(MessagesState).add_node("explore", Runtime("store").as_graph(Agent(model=model)))
saver = SqliteSaver(sqlite3.connect("outer.db", check_same_thread=False))
graph = graph.add_edge(START, "explore").compile(checkpointer=saver)
graph.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "t"}})
"""


def test_after_sigkill_the_outer_graph_resumes_the_same_run(runtime, spawn, tmp_path):
    (tmp_path / "crashing.py").write_text(CRASHING)
    assert spawn("crashing.py").wait() == -signal.SIGKILL
    model = ScriptedModel(["bought again", "Finished."])
    connection = sqlite3.connect(tmp_path / "outer.db", check_same_thread=False)
    graph = outer(runtime.as_graph(Agent(model=model)), SqliteSaver(connection))
    state = graph.invoke(None, THREAD)
    connection.close()
    assert [m.text for m in state["messages"]] == ["Go.", "Finished."]
    assert [request.turn for request in model.requests] == [2]
    assert len(runtime.runs()) == 1


def test_a_run_at_its_cap_raises_and_goes_on_under_a_higher_one(runtime):
    agent = Agent(model=Model(ScriptedModel(["Done."]), price=Price(1, 10)))
    saver = InMemorySaver()
    with pytest.raises(JitneyError, match=r"Run graph-\w+ .* stopped.*Raise max_cost"):
        outer(runtime.as_graph(agent, max_cost=0.01), saver).invoke(ASK, THREAD)
    state = outer(runtime.as_graph(agent, max_cost=1), saver).invoke(None, THREAD)
    [run] = runtime.runs()
    assert state["messages"][-1].response_metadata["cost"] == run.cost > 0


def test_approvals_are_interrupts_and_each_decision_reaches_its_own_call(runtime):
    paid = []

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    model = ScriptedModel([*(call("pay", amount=n) for n in (1, 2, 3)), lambda r: r.results[0]])
    graph = outer(runtime.as_graph(Agent(model=model, tools=[pay])), InMemorySaver())

    def asked(state):
        [approval] = state["__interrupt__"][0].value["approvals"]
        return approval["id"], approval["arguments"]["amount"]

    def resume(value):
        return graph.invoke(Command(resume=value), THREAD)

    first, _ = asked(graph.invoke(ASK, THREAD))
    for wrong in (True, {"typo": True}, {first: "yes"}, {first: {"approved": True, "edit": 5}}):
        assert asked(resume(wrong)) == (first, 1)
    second, amount = asked(resume({first: True}))
    assert (amount, paid) == (2, [1])
    third, _ = asked(resume({second: {"approved": True, "edit": {"amount": 20}}}))
    state = resume({third: {"approved": False, "reason": "Enough."}})
    assert paid == [1, 20]
    assert "Enough." in state["messages"][-1].text
    assert len(model.requests) == 4


def test_a_typed_answer_is_json(runtime):
    class Place(BaseModel):
        room: str

    graph = runtime.as_graph(Agent(model=ScriptedModel(['{"room": "hall"}']), output=Place))
    assert graph.invoke(ASK)["messages"][-1].text == '{"room":"hall"}'


def test_a_question_is_an_interrupt_that_takes_the_reply(runtime):
    asks = [call("ask", question=question) for question in ("Which key?", "Sure?")]
    model = ScriptedModel([*asks, "Done."])
    graph = outer(runtime.as_graph(Agent(model=model), allow=["ask"]), InMemorySaver())

    def resume(state, value):
        [question] = state["__interrupt__"][0].value["approvals"]
        return graph.invoke(Command(resume={question["id"]: value}), THREAD)

    state = resume(graph.invoke(ASK, THREAD), True)
    assert "reply with some text" in state["__interrupt__"][0].value["errors"][0]
    state = resume(state, "The brass one.")
    assert state["__interrupt__"][0].value["errors"] == []
    assert resume(state, False)["messages"][-1].text == "Done."
    assert "The brass one." in model.requests[1].results[0]


class Order(BaseModel):
    count: int


def test_a_workflow_gets_the_last_message_as_text_or_as_its_type(runtime):
    @workflow
    async def shout(ctx, text):
        return (await ctx.run("a", Agent(model=ScriptedModel(["hall"])), text)).text.upper()

    @workflow
    async def double(ctx, order: Order, times: int = 2) -> Order:
        return Order(count=order.count * times)

    def answer(target, text):
        messages = [("user", "Earlier."), ("ai", "Yes."), ("user", text)]
        return outer(runtime.as_graph(target)).invoke({"messages": messages})["messages"][-1].text

    assert answer(shout, "12").startswith("HALL")
    assert answer(double, '{"count": 2}') == '{"count":4}'
    for wrong in ("two", '{"count": "two"}'):
        with pytest.raises(UsageError, match="do not fit double"):
            answer(double, wrong)


def test_a_workflow_interrupts_for_an_approval_and_for_a_signal(runtime):
    @workflow
    async def contract(ctx, text: str):
        return [await ctx.approve("country", text), await ctx.receive("signed")]

    graph = outer(runtime.as_graph(contract), InMemorySaver())
    [approval] = graph.invoke(ASK, THREAD)["__interrupt__"][0].value["approvals"]
    decision = {approval["id"]: {"approved": True, "edit": "Spain"}}
    for value in (decision, True):
        waiting = graph.invoke(Command(resume=value), THREAD)["__interrupt__"][0].value
        assert "signed" in waiting["reason"] and not waiting["approvals"]
    runtime.get(waiting["run_id"]).signal("signed", 7)
    assert graph.invoke(Command(resume=True), THREAD)["messages"][-1].text == '["Spain",7]'


@pytest.mark.parametrize("is_async", [False, True])
def test_the_custom_stream_has_each_event_once_and_as_it_happens(runtime, is_async):
    has_seen_call = threading.Event()
    streamed = []

    def look() -> str:
        return str(has_seen_call.wait(30))

    @tool(approval=True)
    def pay() -> str:
        return "paid"

    model = ScriptedModel([call("look"), call("pay"), "Done."])
    graph = outer(runtime.as_graph(Agent(model=model, tools=[look, pay])), InMemorySaver())

    def see(event):
        streamed.append(event)
        if event["kind"] == "reply":
            has_seen_call.set()

    async def astream(*arguments, **options):
        async for _, event in graph.astream(*arguments, **options):
            see(event)

    def stream(given):
        options = {"stream_mode": "custom", "subgraphs": True}
        if is_async:
            return asyncio.run(astream(given, THREAD, **options))
        for _, event in graph.stream(given, THREAD, **options):
            see(event)

    stream(ASK)
    assert streamed[-1]["data"]["status"] == "waiting"
    [run] = runtime.runs()
    stream(Command(resume={run.approvals[0].id: True}))
    assert model.requests[1].results == ["True"]
    assert streamed == [{"run_id": run.id, **vars(event)} for event in run.events()]
    assert run.status == "done"


def test_wrong_calls_say_what_to_do(runtime):
    agent = Agent(model=ScriptedModel(["x"]))
    with pytest.raises(UsageError, match="no option 'max_costs'"):
        runtime.as_graph(agent, max_costs=1)

    @workflow
    async def compare(ctx, old, new): ...

    with pytest.raises(UsageError, match=r"gives compare one argument.*'new'"):
        runtime.as_graph(compare)
    with pytest.raises(UsageError, match="an Agent or a @workflow"):
        runtime.as_graph(compare.function)
    graph = runtime.as_graph(agent)
    with pytest.raises(UsageError, match="no task"):
        graph.invoke({"messages": []})
    picture = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    with pytest.raises(UsageError, match="'image'"):
        graph.invoke({"messages": [HumanMessage(["What is this?", picture])]})

    async def blocking():
        graph.invoke(ASK)

    with pytest.raises(UsageError, match=r"graph\.ainvoke"):
        asyncio.run(blocking())
    assert not runtime.runs()
