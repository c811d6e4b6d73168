"""The agents that a workflow starts, with `ctx.run` and `ctx.map`."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from jitney.agents.agent import Agent
from jitney.agents.context.events import Ended
from jitney.agents.hooks import Hooks
from jitney.agents.preflight import check_approvals, check_can_start
from jitney.errors import UsageError
from jitney.graphs.faults import Halt
from jitney.graphs.finding import Finding, finding_of, read_findings, value_of
from jitney.graphs.runner import Runner
from jitney.graphs.waiting import Batch, Siblings, Wait, side_by_side
from jitney.graphs.workflows.agent_tasks import (
    AgentCall,
    AgentTask,
    label_of,
    origin_of,
    tasks_of,
)
from jitney.graphs.workflows.definitions import (
    Definition,
    definition_for,
    definition_key,
    note_if_changed,
)
from jitney.graphs.workflows.fingerprints import fingerprint
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.inputs import as_references
from jitney.graphs.workflows.values import stale_result
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState, NewAgent
from jitney.memory_store.run.record import KeyedAgent
from jitney.memory_store.run.steps import Ending, Step

ENROL_PAGE = 1_000
"""Agents stored in one transaction. A deadline or a cancel can act between two."""


@dataclass
class _Enrolment:
    """What a pass has yet to store before the agents of a call can work."""

    new: list[KeyedAgent]
    notes: Mapping[str, str]
    redone: list[AgentTask]
    definition: Definition


class AgentSteps:
    """A workflow's agents, as one pass knows them. Making it reads the store, and blocks."""

    def __init__(self, runner: Runner, history: History) -> None:
        self._runner, self._history = runner, history
        self._execution, self._record = runner.execution, runner.execution.record
        self._states: dict[str, AgentState] = {}  # by the digest of the origin
        self._texts: dict[str, str] = {}
        self._remember(self._record.agents.children(""))

    def work(self, call: AgentCall) -> Work:
        """The work of one brief, or of a map of them. Its ending holds the call's `on_failure`."""
        history = self._history
        key = call.key
        tasks = tasks_of(call, history)
        arguments = digest(sorted((task.label, task.arguments) for task in tasks))
        known = {task: found for task in tasks if (found := self._known(task, call.agent))}
        ending = history.ending(key, arguments)
        ending = ending or history.format_1_ending(key, fingerprint(call.briefs))
        has_work = len(known) < len(tasks) or any(call.has_work(s) for _, s in known.values())
        is_cut_short = ending is not None and ending.outcome != "value"
        if has_work and not is_cut_short:
            return self._new_work(call, tasks, known, arguments)
        self._execution.roots.update((state.id, call.agent) for _, state in known.values())
        if ending and is_cut_short:
            return Work(key, arguments, ending.generation, ending)
        note_if_changed(history, key, call.agent)
        generation = max((row.generation for row, _ in known.values()), default=0)
        if not (ending and ending.generation >= generation):  # they ended while no pass ran
            on_failure = call.on_failure if history.step(definition_key(key)) else None
            ending = Ending(arguments, generation, "value", on_failure, is_loose=True)
        ended = max((state.ended or 0 for _, state in known.values()), default=None)
        return Work(key, arguments, generation, ending, ended=ended)

    def finding(self, key: str, name: str | None, agent: Agent) -> Finding:
        state = self._states[digest(origin_of(key, name))]
        try:
            _check_has_value(state, agent)
            return finding_of(self._record, state, self._texts[state.id], agent.output)
        except ValueError as error:
            raise stale_result(label_of(key, name), error) from error

    def _new_work(
        self,
        call: AgentCall,
        tasks: list[AgentTask],
        known: dict[AgentTask, tuple[Step, AgentState]],
        arguments: str,
    ) -> Work:
        history = self._history
        done = sum(state.status == "done" for _, state in known.values())
        hooks = list(Hooks(self._execution.equipment.runtime_hooks).names)
        definition = definition_for(history, call.key, call.agent, done, hooks)
        if definition.redoes_all:
            known = {task: (row, state) for task, (row, state) in known.items() if not state.ended}
        self._execution.roots.update((state.id, definition.agent) for _, state in known.values())
        new = [task for task in tasks if task not in known]
        redone = [
            task
            for task, (row, state) in known.items()
            if call.has_work(state) and row.generation < history.generation
        ]
        latest = max((row.generation for row, _ in known.values()), default=0)
        generation = history.generation if new or redone else latest
        do = partial(self._do, call, tasks, self._enrolment(call, new, redone, definition))
        withdraw = partial(self._record.agents.withdraw_approvals, [task.origin for task in tasks])
        return Work(call.key, arguments, generation, None, do, withdraw=withdraw)

    def _known(self, task: AgentTask, agent: Agent) -> tuple[Step, AgentState] | None:
        """A task's row and its agent, unless the task is to be begun afresh."""
        row = self._history.matching_step(task.label, task.arguments)
        state = self._states.get(digest(task.origin))
        if not (row and state):
            return None
        is_retried = row.generation < self._history.generation
        return None if is_retried and _misfits(state, agent) else (row, state)

    def _enrolment(
        self,
        call: AgentCall,
        new: list[AgentTask],
        redone: list[AgentTask],
        definition: Definition,
    ) -> _Enrolment:
        try:
            index, notes = as_references(call.inputs if new else None)
        except ValueError as error:
            raise UsageError(
                f"The inputs of {call.key!r} must be findings, text or JSON: {error}"
            ) from error
        given = {"agent": call.agent.name, "inputs": index}
        keyed = [
            KeyedAgent(
                task.label,
                Step(task.arguments, self._history.generation),
                NewAgent(task.origin, task.name, {"brief": task.brief, **given}),
            )
            for task in new
        ]
        return _Enrolment(keyed, notes, redone, definition)

    async def _do(
        self, call: AgentCall, tasks: list[AgentTask], enrolment: _Enrolment
    ) -> Done | Wait:
        execution = self._execution
        record = self._record
        agent = enrolment.definition.agent
        await asyncio.to_thread(self._check, call.agent, agent)
        await self._enrol(call, enrolment)
        states = await record.off_loop(self._restart_failed, call, tasks)
        execution.roots.update(dict.fromkeys((state.id for state in states), agent))
        ids = [state.id for state in states if call.has_work(state)]
        at_once = min(call.concurrency or len(ids), len(ids))
        if ids and execution.is_spread:  # the whole of a map is named, so that one pass serves it
            return Wait(batches={digest(call.key)[:12]: Batch(ids, at_once)})
        siblings = Siblings(execution.waiter, len(ids))
        slots = asyncio.Semaphore(at_once)
        results = await side_by_side(
            siblings.see_through(partial(self._advance, call, id, slots)) for id in ids
        )
        if waits := [result for result in results if isinstance(result, Wait)]:
            return Wait.merge(waits)
        await record.off_loop(lambda: self._remember(self._read(tasks)))
        return Done(call.on_failure)

    def _check(self, given: Agent, kept: Agent) -> None:
        """What this process lacks, such as a key, stops the run: no `except` may record it."""
        has_cap = self._execution.run.max_tokens is not None
        check_approvals(given)
        try:
            check_can_start(self._execution.equipment, kept, "", has_token_cap=has_cap)
        except UsageError as error:
            raise Halt(str(error)) from error

    async def _advance(self, call: AgentCall, id: str, slots: asyncio.Semaphore) -> Ended | Wait:
        """One that waits leaves its slot to the others."""
        async with slots:
            while True:
                result = await self._runner.advance(id)
                has_failed = isinstance(result, Ended) and result.status == "failed"
                if not (has_failed and await self._record.off_loop(self._restart, call, id)):
                    return result

    async def _enrol(self, call: AgentCall, enrolment: _Enrolment) -> None:
        """Store what is left of an enrolment, and take that out of it."""
        record = self._record
        folder = "" if isinstance(call.briefs, str) else call.key
        while page := enrolment.new[:ENROL_PAGE]:
            await record.off_loop(record.enrol_keyed, page, folder, enrolment.notes)
            del enrolment.new[:ENROL_PAGE]
        if enrolment.redone:
            generation = self._history.generation
            rows = {task.label: Step(task.arguments, generation) for task in enrolment.redone}
            await record.off_loop(record.steps.record, rows)
            enrolment.redone = []
        if row := enrolment.definition.row:
            await record.off_loop(record.steps.note, definition_key(call.key), row)
            enrolment.definition = enrolment.definition._replace(row=None)

    def _restart_failed(self, call: AgentCall, tasks: list[AgentTask]) -> list[AgentState]:
        """The agents of these tasks, once those with an attempt left have been restarted."""
        states = self._read(tasks)
        failed = [state for state in states if state.ended and call.has_work(state)]
        for state in failed:
            self._record.agents.restart(state)
        return self._read(tasks) if failed else states

    def _restart(self, call: AgentCall, id: str) -> bool:
        if has_work := call.has_work(state := self._record.agents.get(id)):
            self._record.agents.restart(state)
        return has_work

    def _read(self, tasks: list[AgentTask]) -> list[AgentState]:
        found = self._record.agents.from_origins([task.origin for task in tasks])
        return [state for state in found if state]

    def _remember(self, states: Sequence[AgentState]) -> None:
        self._texts.update(read_findings(self._record, [s for s in states if s.ended]))
        self._states.update({state.origin: state for state in states})


def _check_has_value(state: AgentState, agent: Agent) -> None:
    if agent.output and state.status == "done" and state.result.get("value") is None:
        raise ValueError("it is plain text")


def _misfits(state: AgentState, agent: Agent) -> bool:
    """Whether new code has given the agent an output type that its result does not fit."""
    try:
        _check_has_value(state, agent)
        value_of(state, agent.output)
    except ValueError:
        return True
    return False
