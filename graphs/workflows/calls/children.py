"""The runs that a workflow starts, with `ctx.child`."""

import json
from copy import deepcopy
from typing import TYPE_CHECKING, Any

from jitney.agents.agent import Agent
from jitney.agents.output import output_type
from jitney.errors import JitneyError
from jitney.graphs.child_runs import ChildCall, ChildHost
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.values.stored import stale_result
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.known_children import answer_of, name_in, start_detail
from jitney.graphs.workflows.run_values import typed_answer
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.family import child_id
from jitney.memory_store.run.family_caps import CAPS
from jitney.memory_store.run.history import Ending
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import AT_REST, RunState
from jitney.memory_store.run.summary import OwnerRequest

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner


async def child_step(claims: Claims, parent: str, call: ChildCall) -> Any:
    """The child's answer, as every pass gets it."""
    target = call.target
    stored = await claims.perform(_ChildKey(claims.history, parent, call).work())
    if not isinstance(target, Agent):
        return typed_answer(target.function, stored)
    try:
        return output_type(target.output).parse(json.dumps(stored)) if target.output else stored
    except ValueError as error:
        raise stale_result(call.key, error) from error


class _ChildKey:
    """One key of `ctx.child`, in one pass."""

    def __init__(self, history: History, parent: str, call: ChildCall) -> None:
        self._history = history
        self._known = history.children
        self._parent = parent
        self._call = call
        options = {name: value for name, value in call.options.items() if name not in CAPS}
        given = fingerprint([call.target.name, call.arguments, options])
        self._arguments = history.kept_arguments(call.key, given)
        self._start = history.matching_start(call.key, self._arguments)
        self._was_cancelled = False
        """An earlier pass cancelled it. If its work is done after all, the child is resumed."""

    @property
    def _id(self) -> str | None:
        name = name_in(self._start)
        return name and child_id(self._parent, name)

    def work(self) -> Work:
        history = self._history
        call = self._call
        start = self._start
        ending = history.ending("child", call.key, self._arguments)
        is_outdated = start and ending and start.generation > ending.generation
        recorded = None if is_outdated else ending
        self._was_cancelled = bool(recorded)
        if not recorded or recorded.outcome == "cancelled":  # another branch may change them
            self._call = call._replace(arguments=deepcopy(call.arguments))
        if self._id:
            self._known.calls[self._id] = self._call
        seen = self._known.seen.get(self._id or "")
        goes_on = start if not (seen and seen.status == "failed") else None
        generation = origin.generation if (origin := recorded or goes_on) else history.generation

        def arrived() -> Ending | None:
            answer = self._known.answers.get(self._id or "")
            return answer and Ending(
                "child", self._arguments, generation, "value", answer.value, answer.time
            )

        return Work(
            "child",
            call.key,
            self._arguments,
            generation,
            recorded,
            self._do,
            arrived,
            self._cancel,
        )

    async def _do(self, runner: "Runner") -> Done | Wait:
        execution = runner.execution
        host = execution.children
        assert host
        if execution.draining.is_set():
            return Wait()
        if not self._is_under_way():
            record = execution.record
            found = await record.off_loop(record.children.states, [self._id] if self._id else [])
            if not found:
                await host.start(self._call, lambda name: self._note_start(record, name))
            elif found[0].status == "done":
                return Done(await record.off_loop(answer_of, record, found[0]))
            elif found[0].status in AT_REST:
                await self._resume_or_raise(record, host, found[0])
        assert self._id
        host.remember(self._id, self._call)
        execution.waiter.forget(self._id)
        return Wait(children=frozenset([self._id]))

    def _is_under_way(self) -> bool:
        """By the look that the pass took at all its children. That serves once."""
        seen = self._known.seen.pop(self._id or "", None)
        return seen is not None and seen.status not in AT_REST

    async def _resume_or_raise(self, record: Record, host: ChildHost, child: RunState) -> None:
        """A child that is stopped is waited for, and its parent stops once nothing else goes on."""
        assert self._start
        if child.cancelling == OwnerRequest.RESUME or self._was_cancelled:
            self._was_cancelled = False
            retries = child.status == "failed" and self._start.generation < self._history.generation
            await host.resume(self._call, child, retries=retries)
            if retries:
                await record.off_loop(self._note_start, record, name_in(self._start))
        elif child.status == "failed":
            raise JitneyError(f"The child run {child.id} failed. {child.reason}")
        elif child.status == "cancelled":
            raise JitneyError(f"The child run {child.id} was cancelled.")

    def _note_start(self, record: Record, name: str | None) -> None:
        """Store the key's start. A child that the key had before is of no more use."""
        assert name
        key = self._call.key
        if (old := name_in(self._history.start(key))) and old != name:
            record.children.cancel(child_id(self._parent, old))
        self._start = self._history.new_start(self._arguments, start_detail(name))
        record.history.start({key: self._start})
        self._history.note_started(key, self._start)

    def _cancel(self, record: Record) -> None:
        if self._id:
            record.children.cancel(self._id)
