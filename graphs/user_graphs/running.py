"""Running a graph of the user's own: from its last checkpoint, until it ends or must wait."""

import asyncio
import copy
import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.channels import BaseChannel
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphDrained
from langgraph.pregel import Pregel
from langgraph.runtime import RunControl
from langgraph.types import Command, Interrupt, StateSnapshot
from pydantic_core import to_jsonable_python

from jitney.errors import Rejected, UsageError
from jitney.graphs.execution import Execution, current_meter, leave_graph
from jitney.graphs.faults import Interrupted
from jitney.graphs.user_graphs.checkpoints import StoreSaver
from jitney.graphs.user_graphs.meter import Meter
from jitney.graphs.user_graphs.serializer import StateSerializer, ThroughOwnSerializer
from jitney.graphs.values.classes import Classes
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.checkpoints import thread_of
from jitney.memory_store.run.waits import approval_id

Graph = Pregel[Any, Any, Any, Any]


class Finished(NamedTuple):
    """The output of a graph that has come to its end."""

    output: Any


class Asker(NamedTuple):
    """The owner of a graph's questions: a sub-agent, or a workflow's key."""

    agent: str = ""
    key: str | None = None
    failures: int = 0
    """After each failure, a question is put anew if the graph has not taken its reply."""


def serializer_for(graph: Graph, owner: str) -> SerializerProtocol:
    """The serializer of a graph's state. It goes through one that the user chose, as to encrypt."""
    graphs = [graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))]
    channels = [channel for each in graphs for channel in getattr(each, "channels", {}).values()]
    hints = [channel.ValueType for channel in channels if isinstance(channel, BaseChannel)]
    exact = StateSerializer(owner, Classes(*hints))
    own = getattr(graph.checkpointer, "serde", None)
    if own and (type(own) is not JsonPlusSerializer or own.pickle_fallback):
        return ThroughOwnSerializer(exact, own)
    return exact


@dataclass
class UserGraph:
    """One execution of a user's graph, with its checkpoints, its bill and its questions."""

    execution: Execution
    graph: Graph
    origin: str
    """Tells this execution of the graph from every other of the run."""
    payer: str
    """The name that its model calls have in the ledger."""
    asker: Asker

    def __post_init__(self) -> None:
        owner = self.asker.key or self.asker.agent
        if self.graph.checkpointer and "thread_id" in (self.graph.config or {}).get(
            "configurable", {}
        ):
            raise UsageError(
                f"The graph of {owner!r} has a thread of its own, and would start without that "
                "thread's history. Pass the history in its input, or invoke it inside a function."
            )
        self._saver = StoreSaver(self.execution.record, serializer_for(self.graph, owner))
        self.graph = copy.copy(self.graph)  # its own `copy` drops the types that may be loaded
        self.graph.checkpointer = self._saver
        self._thread = thread_of(self.execution.run, self.origin)
        self._config: RunnableConfig = {"configurable": {"thread_id": self._thread}}

    async def advance(self, input: object, context: object = None) -> Finished | Wait:
        """Raises what the graph raises, Rejected for a question, or Halt for the run's limits."""
        try:
            # A task of its own, so that the meter is set for this graph alone.
            return await asyncio.create_task(self._advance(input, context))
        except (Interrupted, GraphDrained):
            return Wait()

    async def _advance(self, input: object, context: object) -> Finished | Wait:
        leave_graph()
        _refuse_breakpoints(self.graph)
        state = await self.graph.aget_state(self._config, subgraphs=True)
        while True:
            if questions := _questions(state):
                replies = await self.execution.record.off_loop(self._ask, questions)
                if isinstance(replies, Wait):
                    return replies
                input = Command(resume=replies)
            elif state.created_at:
                input = None  # it goes on from its checkpoint
            output = await self._invoke(input, context)
            state = await self.graph.aget_state(self._config, subgraphs=True)
            if not _questions(state):
                return Finished(output)

    async def _invoke(self, input: object, context: object) -> Any:
        execution = self.execution
        control = RunControl()
        execution.raise_if_draining()

        def stop() -> None:
            """A node may catch the stop, and what it makes of that is no result."""
            self._saver.frozen.set()
            control.request_drain()

        current_meter.set(meter := Meter(execution, self.payer, stop))
        draining = asyncio.create_task(execution.draining.wait())
        draining.add_done_callback(lambda _: control.request_drain())
        try:
            return await self.graph.ainvoke(
                input, self._config, context=context, durability="sync", control=control
            )
        finally:
            draining.cancel()
            await meter.close()
            task = asyncio.current_task()
            if meter.stop and not (task and task.cancelling()):
                raise meter.stop

    def _ask(self, questions: list[Interrupt[Any]]) -> dict[str, Any] | Wait:
        """All the replies, or none: a node that is left without one would run again in vain."""
        approvals = self.execution.record.approvals
        (agent, key, failures) = self.asker
        replies = {}
        unanswered = set()
        for question in questions:
            id = approval_id(json.dumps([self._thread, question.id, failures]))
            value = to_jsonable_python(question.value, bytes_mode="base64", fallback=repr)
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            details = {"arguments": {"value": value}, "key": key, "is_question": True}
            if not (decision := approvals.ask(id, agent, text, **details)):
                unanswered.add(id)
            elif decision.approved:
                replies[question.id] = decision.edit
            else:
                why = f": {decision.reason}" if decision.reason else "."
                raise Rejected(f"The question of {key or agent!r} was rejected{why}")
        return Wait(frozenset(unanswered)) if unanswered else replies


def _questions(state: StateSnapshot) -> list[Interrupt[Any]]:
    """A subgraph's own come first. After a crash, its parent may hold some that it has got past."""
    found: list[Interrupt[Any]] = []
    for task in state.tasks:
        if task.name in state.next and any(each in state.interrupts for each in task.interrupts):
            inner = _questions(task.state) if isinstance(task.state, StateSnapshot) else []
            found += inner or task.interrupts
    return found


def _refuse_breakpoints(graph: Graph) -> None:
    """Going on from a checkpoint would pass them, with nobody asked."""
    for each in (graph, *(subgraph for _, subgraph in graph.get_subgraphs(recurse=True))):
        if isinstance(each, Pregel) and (each.interrupt_before_nodes or each.interrupt_after_nodes):
            raise UsageError(
                f"The graph {each.name!r} has interrupt_before or interrupt_after, which ask no "
                "question. Call interrupt() in a node instead."
            )
