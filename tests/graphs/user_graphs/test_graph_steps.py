"""A compiled graph as a step: its checkpoints, its questions and its output."""

import asyncio
from dataclasses import dataclass
from typing import Literal

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from sample_graphs import Lines, as_step, in_a_row, side_by_side
from support import store_of

from jitney import Rejected, StoreError, UsageError, workflow
from jitney.graphs.user_graphs.checkpoints import StoreSaver


class Crash(BaseException):
    """Ends a pass with nothing more stored, as the death of its process would."""


@dataclass
class Given:
    messages: list


def saying(line, log):
    return lambda state: log.append(line) or {"lines": [line]}


def asking(*questions):
    return lambda state: {"lines": [interrupt(question) for question in questions]}


def questions(run):
    return [each.question for each in run.approvals]


def test_an_interrupt_is_a_question_and_earlier_nodes_do_not_run_again(runtime):
    log = []
    graph = in_a_row(a=saying("a", log), ask=asking("Where?", {"n": 1}), z=saying("z", log))
    run = runtime.run(as_step(graph))
    [first] = run.approvals
    assert (run.status, run.reason) == ("waiting", "It waits for a reply.")
    assert (first.question, first.key, first.is_question) == ("Where?", "graph", True)
    with pytest.raises(UsageError, match="is a question"):
        run.approve(first.id)
    [second] = run.reply(first.id, {"country": "Spain"}).wait().approvals
    assert (second.question, second.arguments) == ('{"n": 1}', {"value": {"n": 1}})
    assert run.reply("graph", None).wait().answer == ["a", {"country": "Spain"}, None, "z"]
    assert log == ["a", "z"]


def test_nodes_that_ask_side_by_side_go_on_once_all_have_a_reply(runtime):
    log = []

    def ask(name):
        return lambda state: log.append(name) or {"lines": [interrupt(name)]}

    run = runtime.run(as_step(side_by_side(a=ask("a"), b=ask("b"), c=saying("c", log))))
    ids = {each.question: each.id for each in run.approvals}
    assert questions(run.reply(ids["b"], "B").wait()) == ["a"]
    assert run.reply(ids["a"], "A").wait().answer == ["A", "B", "c"]
    assert sorted(log) == ["a", "a", "b", "b", "c"]


@pytest.mark.parametrize("is_node", [True, False])
def test_a_subgraph_asks_too(runtime, is_node):
    log = []
    inner = in_a_row(a=saying("a", log), ask=asking("One?", "Two?"))
    run = runtime.run(as_step(in_a_row(inner=inner if is_node else lambda s: inner.invoke(s))))
    assert questions(run.reply("graph", 1).wait()) == ["Two?"]
    assert run.reply("graph", 2).wait().answer == ["a", 1, 2]
    assert log == ["a"]


def test_a_crash_between_a_subgraph_and_its_parent_gives_no_reply_twice(runtime, monkeypatch):
    target = as_step(in_a_row(inner=in_a_row(ask=asking("One?", "Two?"))))
    run = runtime.run(target)
    put_writes = StoreSaver.put_writes

    def crash_in_parent(self, config, *rest, **more):
        if not config["configurable"]["checkpoint_ns"]:
            raise Crash
        put_writes(self, config, *rest, **more)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(StoreSaver, "put_writes", crash_in_parent)
        run.reply("graph", 1).wait()
    assert questions(runtime.run(target, id=run.id)) == ["Two?"]
    assert run.reply("graph", 2).wait().answer == [1, 2]


def test_a_failed_graph_resumes_at_the_node_that_failed(runtime):
    log = []
    faults = [KeyError("no such thing")]

    def flaky(state):
        if faults:
            raise faults.pop()
        return {"lines": ["b"]}

    run = runtime.run(as_step(in_a_row(a=saying("a", log), b=flaky)))
    assert run.status == "failed" and "no such thing" in run.reason
    assert run.resume().wait().answer == ["a", "b"]
    assert log == ["a"]


def test_a_reply_that_does_not_fit_is_asked_for_again(runtime):
    def ask(state):
        return {"lines": [interrupt("Well?", response_schema=Literal["yes", "no"])]}

    run = runtime.run(as_step(in_a_row(ask=ask))).reply("graph", "perhaps").wait()
    assert run.status == "failed" and "'yes' or 'no'" in run.reason
    assert questions(run.resume().wait()) == ["Well?"]
    assert run.reply("graph", "yes").wait().answer == ["yes"]


def test_a_rejection_raises_and_withdraws_the_other_questions(runtime):
    @workflow
    async def careful(ctx):
        try:
            await ctx.step("graph", side_by_side(a=asking("A?"), b=asking("B?")), {"lines": []})
        except Rejected as error:
            return [str(error), await ctx.approve("next", "Next?")]

    run = runtime.run(careful)
    assert questions(run.reject(run.approvals[1].id, reason="No.").wait()) == ["Next?"]
    assert run.approve("next").wait().answer == ["The question of 'graph' was rejected: No.", None]


def test_a_timeout_withdraws_the_question(runtime, skip):
    @workflow
    async def impatient(ctx):
        try:
            async with ctx.timeout("day", 86_400):
                await ctx.step("graph", in_a_row(ask=asking("Well?")), {"lines": []})
        except TimeoutError:
            await ctx.approve("next", "Next?")

    run = runtime.run(impatient)
    assert questions(run) == ["Well?"]
    skip(days=2)
    assert questions(runtime.run(impatient, id=run.id)) == ["Next?"]


def test_every_pass_gets_the_same_objects_and_the_graph_is_left_as_it_was(runtime):
    own = InMemorySaver()
    seen = []
    builder = StateGraph(MessagesState, input_schema=Given, context_schema=dict).add_edge(
        START, "answer"
    )
    builder.add_node("answer", lambda state, runtime: {"messages": AIMessage(runtime.context["a"])})
    graph = builder.compile(own)

    @workflow
    async def chat(ctx):
        given = {"messages": [HumanMessage("Hi")]}
        seen.append(await ctx.step("one", graph, given, context={"a": "Hello"}))
        await ctx.step("two", graph, Given([HumanMessage("Hi")]), context={"a": "Again"})
        await ctx.approve("pause", "Go on?")

    assert runtime.run(chat).approve("pause").wait().reason is None
    assert seen[0] == seen[1] and isinstance(seen[1]["messages"][1], AIMessage)
    assert [message.text for message in seen[1]["messages"]] == ["Hi", "Hello"]
    assert graph.checkpointer is own and not [*own.list(None)]


def test_the_serializer_of_its_own_checkpointer_is_kept(runtime):
    class Reversed(JsonPlusSerializer):
        def dumps_typed(self, value):
            return "reversed", super().dumps_typed([value])[1][::-1]

        def loads_typed(self, stored):
            return super().loads_typed(("msgpack", stored[1][::-1]))[0]

    graph = in_a_row(ask=asking("Well?")).builder.compile(InMemorySaver(serde=Reversed()))
    run = runtime.run(as_step(graph)).reply("graph", 1).wait()
    formats = {each.data.partition(b":")[0] for each in run._record.checkpoints.find(*[None] * 3)}
    assert (run.answer, formats) == ([1], {b"reversed"})


def test_a_damaged_checkpoint_stops_the_run(runtime):
    run = runtime.run(as_step(in_a_row(ask=asking("Well?"))))
    store_of(runtime).db.execute("UPDATE graph_checkpoints SET data = ?", b"junk")
    with pytest.raises(StoreError, match="is damaged"):
        run.reply("graph", 1).wait()
    assert run.status == "stopped" and "checkpoint" in run.reason


def test_no_two_runs_give_a_graph_the_same_thread(runtime):
    job = as_step(in_a_row(a=lambda _, config: {"lines": [config["configurable"]["thread_id"]]}))
    threads = [runtime.run(job, id=id).answer[0] for id in "ab"]
    runtime.get("a").delete()
    assert len({*threads, runtime.run(job, id="a").answer[0]}) == 3


def test_an_entrypoint_is_a_graph(runtime):
    log = []
    double = task(lambda n: log.append(n) or 2 * n, name="double")

    @entrypoint()
    async def program(n):
        return await double(n) + interrupt("More?")

    @workflow
    async def calling(ctx):
        return await ctx.step("graph", program, 4)

    assert runtime.run(calling).reply("graph", 1).wait().answer == 9
    assert log == [4]


@pytest.mark.parametrize("on_change", ["fail", "keep"])
def test_a_deploy_that_changes_the_input_of_a_waiting_graph(runtime, on_change):
    first = ["old"]

    @workflow(on_change=on_change)
    async def deployed(ctx):
        return await ctx.step("graph", in_a_row(ask=asking("Well?")), {"lines": first[:]})

    run = runtime.run(deployed)
    first[0] = "new"
    run.reply("graph", 1).wait()
    if on_change == "keep":
        assert run.answer == {"lines": ["old", 1]}
    else:
        assert "The arguments of 'graph' differ" in run.reason
        assert run.retry().wait().reply("graph", 2).wait().answer == {"lines": ["new", 2]}


def test_a_graph_that_the_workflow_leaves_behind_stops_after_its_node(runtime):
    log = []
    begun = asyncio.Event()

    async def slow(state):
        begun.set()
        await asyncio.sleep(0.2)
        log.append("slow")

    @workflow
    async def hasty(ctx):
        graph = in_a_row(slow=slow, next=saying("next", log))
        log.append(asyncio.create_task(ctx.step("graph", graph, {"lines": []})))
        await ctx.step("begun", begun.wait)

    assert runtime.run(hasty).status == "done"
    assert log[1:] == ["slow"]


BUILDER = StateGraph(Lines).add_node("a", lambda state: None).add_edge(START, "a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([BUILDER, {}], "is not compiled"),
        ([BUILDER.compile().with_retry(), {}], "not a RunnableRetry. Make it a graph's node"),
        ([BUILDER.compile()], "takes one input"),
        ([BUILDER.compile(interrupt_before=["a"]), {}], "Call interrupt() in a node"),
        ([in_a_row(a=BUILDER.compile(interrupt_after="*")), {}], "Call interrupt() in a node"),
        ([in_a_row(a=lambda state: {"lines": [object()]}), {}], "cannot be stored"),
    ],
)
def test_bad_input_fails_the_run_and_says_why(runtime, arguments, message):
    @workflow
    async def bad(ctx):
        await ctx.step("graph", *arguments)

    run = runtime.run(bad)
    assert run.status == "failed" and message in run.reason


def test_a_graph_with_a_thread_of_its_own_does_not_start_without_its_history(runtime):
    graph = in_a_row(a=lambda _: None).copy({"checkpointer": InMemorySaver()})
    run = runtime.run(as_step(graph.with_config(configurable={"thread_id": "chat"})))

    assert run.status == "failed" and "a thread of its own" in run.reason
