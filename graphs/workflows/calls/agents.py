"""The agents that a workflow starts, with `ctx.run` and `ctx.map`."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

from jitney.agents.agent import Agent
from jitney.agents.context.events import Ended
from jitney.agents.preflight import check_approvals, check_can_start
from jitney.errors import UsageError
from jitney.graphs.agent.finding import Finding, finding_of, read_findings, value_of
from jitney.graphs.agent.runner import Runner
from jitney.graphs.execution import LIVE_PER_SLOT, Execution
from jitney.graphs.faults import Halt
from jitney.graphs.values.stored import stale_result
from jitney.graphs.waiting import Batch, Siblings, Wait, side_by_side
from jitney.graphs.workflows.calls.agent_definitions import (
    Definition,
    definition_for,
    definition_key,
    note_if_changed,
)
from jitney.graphs.workflows.calls.agent_inputs import as_references
from jitney.graphs.workflows.calls.agent_tasks import (
    AgentCall,
    AgentTask,
    label_of,
    origin_of,
    tasks_of,
)
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState, NewAgent
from jitney.memory_store.run.history import Ending, KeyedAgent, Start
from jitney.memory_store.run.record import Record

ENROL_PAGE = 1_000
"""Agents stored in one transaction. A deadline or a cancel can act between two."""


@dataclass
class _Enrolment:
    """The rows that a pass has yet to store before the agents of a call can work."""

    new: list[KeyedAgent]
    notes: Mapping[str, str]
    redone: list[AgentTask]
    definition: Definition


class AgentSteps:
    """A workflow's agents, as one pass knows them. Making it reads the store, and blocks."""

    def __init__(self, record: Record, history: History, hooks: list[str]) -> None:
        """`hooks` names the runtime's."""
        self._hooks = hooks
        self.definitions: dict[str, Agent] = {}
        """Of the agents that the function has come to and that the store has, by id."""
        self._history = history
        self._files = record.findings
        self._states: dict[str, AgentState] = {}  # by the digest of the origin
        self._texts: dict[str, str] = {}
        self._remember(record, record.agents.children(""))

    def work(self, call: AgentCall) -> Work:
        """The work of one brief, or of a map of them. Its ending holds the call's `on_failure`."""
        history = self._history
        key = call.key
        tasks = tasks_of(call, history)
        arguments = digest(sorted((task.label, task.arguments) for task in tasks))
        known = {task: found for task in tasks if (found := self._known(task, call.agent))}
        ending = history.ending("agents", key, arguments)
        has_work = len(known) < len(tasks) or any(call.has_work(s) for _, s in known.values())
        new_work = cache(partial(self._new_work, call, tasks, known, arguments))
        is_cut_short = ending is not None and ending.outcome != "value"
        if has_work and not is_cut_short:
            return new_work()
        self.definitions.update((state.id, call.agent) for _, state in known.values())
        if ending and is_cut_short:  # it is done after all if new code no longer cancels it
            generation = ending.generation
            return Work("agents", key, arguments, generation, ending, lambda r: new_work().do(r))
        note_if_changed(history, key, call.agent)
        generation = max((row.generation for row, _ in known.values()), default=0)
        if not (ending and ending.generation >= generation):  # they ended while no pass ran
            on_failure = call.on_failure if history.start(definition_key(key)) else None
            ended = max((state.ended or 0 for _, state in known.values()), default=0)
            ending = Ending("agents", arguments, generation, "value", on_failure, ended)
        return Work("agents", key, arguments, generation, ending)

    def finding(self, key: str, name: str | None, agent: Agent) -> Finding:
        state = self._states[digest(origin_of(key, name))]
        try:
            _check_has_value(state, agent)
            return finding_of(self._files, state, self._texts[state.id], agent.output)
        except ValueError as error:
            raise stale_result(label_of(key, name), error) from error

    def _new_work(
        self,
        call: AgentCall,
        tasks: list[AgentTask],
        known: dict[AgentTask, tuple[Start, AgentState]],
        arguments: str,
    ) -> Work:
        history = self._history
        done = sum(state.status == "done" for _, state in known.values())
        definition = definition_for(history, call.key, call.agent, done, self._hooks)
        if definition.redoes_all:
            known = {task: (row, state) for task, (row, state) in known.items() if not state.ended}
        self.definitions.update((state.id, definition.agent) for _, state in known.values())
        new = [task for task in tasks if task not in known]
        redone = [
            task
            for task, (row, state) in known.items()
            if call.has_work(state) and row.generation < history.generation
        ]
        latest = max((row.generation for row, _ in known.values()), default=0)
        generation = history.generation if new or redone else latest
        do = partial(self._do, call, tasks, self._enrolment(call, new, redone, definition))

        def withdraw(record: Record) -> None:
            record.agents.withdraw_approvals([task.origin for task in tasks])

        return Work("agents", call.key, arguments, generation, None, do, withdraw=withdraw)

    def _known(self, task: AgentTask, agent: Agent) -> tuple[Start, AgentState] | None:
        """A task's row and its agent, unless the task is to be begun afresh."""
        row = self._history.matching_start(task.label, task.arguments)
        if not (row and (state := self._states.get(digest(task.origin)))):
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
                self._history.new_start(task.arguments),
                NewAgent(task.origin, task.name, {"brief": task.brief, **given}),
            )
            for task in new
        ]
        return _Enrolment(keyed, notes, redone, definition)

    async def _do(
        self, call: AgentCall, tasks: list[AgentTask], enrolment: _Enrolment, runner: Runner
    ) -> Done | Wait:
        execution = runner.execution
        record = execution.record
        agent = enrolment.definition.agent
        await asyncio.to_thread(_check, execution, call.agent, agent)
        await self._enrol(record, call, enrolment)
        states = await record.off_loop(_restart_failed, record, call, tasks)
        execution.roots.update(dict.fromkeys((state.id for state in states), agent))
        ids = [state.id for state in states if call.has_work(state)]
        at_once = min(call.concurrency or len(ids), len(ids))
        if ids and execution.is_spread:  # the whole of a map is named, so that one pass serves it
            return Wait(batches={digest(call.key)[:12]: Batch(ids, at_once)})
        results = await _advance_all(runner, call, ids, at_once)
        if waits := [result for result in results if isinstance(result, Wait)]:
            return Wait.merge(waits)
        await record.off_loop(lambda: self._remember(record, _read(record, tasks)))
        return Done(call.on_failure)

    async def _enrol(self, record: Record, call: AgentCall, enrolment: _Enrolment) -> None:
        """Store what is left of an enrolment, and take that out of it."""
        folder = "" if isinstance(call.briefs, str) else call.key
        while page := enrolment.new[:ENROL_PAGE]:
            await record.off_loop(record.history.start_agents, page, folder, enrolment.notes)
            del enrolment.new[:ENROL_PAGE]
        if enrolment.redone:
            starts = {t.label: self._history.new_start(t.arguments) for t in enrolment.redone}
            await record.off_loop(record.history.start, starts)
            enrolment.redone = []
        if row := enrolment.definition.row:
            await record.off_loop(record.history.note, definition_key(call.key), row)
            enrolment.definition = enrolment.definition._replace(row=None)

    def _remember(self, record: Record, states: Sequence[AgentState]) -> None:
        self._texts.update(read_findings(record, [state for state in states if state.ended]))
        self._states.update({state.origin: state for state in states})


async def _advance_all(
    runner: Runner, call: AgentCall, ids: list[str], at_once: int
) -> list[Ended | Wait]:
    """An agent gets its task only when there is room, so that a large map can stop at once."""
    execution = runner.execution
    siblings = Siblings(execution.waiter, len(ids))
    slots = asyncio.Semaphore(min(at_once, LIVE_PER_SLOT * execution.run.max_parallel))
    tasks: list[asyncio.Task[Ended | Wait]] = []
    try:
        for id in ids:
            async with slots:
                if execution.draining.is_set():
                    siblings.leave(len(ids) - len(tasks))
                    return [Wait(), *await side_by_side(tasks)]
                work = siblings.see_through(partial(_advance, runner, call, id, slots))
                tasks.append(asyncio.create_task(work))
            await asyncio.sleep(0)  # for it to take the slot
        return await side_by_side(tasks)
    except asyncio.CancelledError:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


async def _advance(
    runner: Runner, call: AgentCall, id: str, slots: asyncio.Semaphore
) -> Ended | Wait:
    """An agent that waits leaves its slot to the others."""
    record = runner.execution.record
    async with slots:
        while True:
            result = await runner.advance(id)
            has_failed = isinstance(result, Ended) and result.status == "failed"
            if not (has_failed and await record.off_loop(_restart, record, call, id)):
                return result


def _restart_failed(record: Record, call: AgentCall, tasks: list[AgentTask]) -> list[AgentState]:
    """The agents of these tasks, once those with an attempt left have been restarted."""
    states = _read(record, tasks)
    failed = [state for state in states if state.ended and call.has_work(state)]
    for state in failed:
        record.agents.restart(state)
    return _read(record, tasks) if failed else states


def _restart(record: Record, call: AgentCall, id: str) -> bool:
    if has_work := call.has_work(state := record.agents.get(id)):
        record.agents.restart(state)
    return has_work


def _read(record: Record, tasks: list[AgentTask]) -> list[AgentState]:
    return [state for state in record.agents.from_origins([t.origin for t in tasks]) if state]


def _check(execution: Execution, given: Agent, kept: Agent) -> None:
    """What this process lacks, such as a key, stops the run: no `except` may record it."""
    has_cap = execution.run.max_tokens is not None
    check_approvals(given)
    try:
        check_can_start(execution.equipment, kept, "", has_token_cap=has_cap)
    except UsageError as error:
        raise Halt(str(error)) from error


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
