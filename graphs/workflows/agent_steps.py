"""The agents that a workflow starts, with `ctx.run` and `ctx.map`."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.context.events import Ended
from jitney.agents.preflight import check_agent
from jitney.errors import UsageError
from jitney.graphs.finding import Finding, finding_of, read_findings, value_of
from jitney.graphs.runner import Runner
from jitney.graphs.waiting import Batch, Siblings, Wait, side_by_side
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.inputs import as_references
from jitney.graphs.workflows.values import fingerprint, stale_result
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState, NewAgent
from jitney.memory_store.run.record import KeyedAgent
from jitney.memory_store.run.steps import Ending, Step


class _Task(NamedTuple):
    """One brief. `label` is the key of its own row, and `arguments` what that row must hold."""

    origin: str
    label: str
    name: str
    brief: str
    arguments: str


@dataclass(frozen=True)
class _Request:
    key: str
    agent: Agent
    tasks: list[_Task]
    folder: str
    retries: int
    at_once: int

    def has_work(self, state: AgentState) -> bool:
        return not state.ended or (state.status == "failed" and state.attempts <= self.retries)


class AgentSteps:
    """A workflow's agents, as one pass knows them. Making it reads the store, and blocks."""

    def __init__(self, runner: Runner, history: History) -> None:
        self._runner, self._history = runner, history
        self._execution, self._record = runner.execution, runner.execution.record
        self._states: dict[str, AgentState] = {}  # by the digest of the origin
        self._texts: dict[str, str] = {}
        self._remember(self._record.agents.children(""))

    def work(
        self,
        key: str,
        agent: Agent,
        briefs: Mapping[str, str] | str,
        inputs: object,
        retries: int,
        concurrency: int | None = None,
    ) -> Work:
        """The work of one brief, or of a map of them."""
        history, folder = self._history, "" if isinstance(briefs, str) else key
        tasks = [
            task._replace(arguments=history.kept_arguments(task.label, task.arguments))
            for task in _tasks(key, agent, briefs, inputs)
        ]
        request = _Request(key, agent, tasks, folder, retries, concurrency or len(tasks))
        arguments = digest(sorted((task.label, task.arguments) for task in tasks))
        new, redone, states, generation = [], [], [], 0
        for task in tasks:
            step, state = (
                history.matching_step(task.label, task.arguments),
                self._state(task.origin),
            )
            if not (step and state) or (
                step.generation < history.generation and _misfits(state, agent)
            ):
                new.append(task)
                continue
            self._execution.roots[state.id] = agent
            states.append(state)
            generation = max(generation, step.generation)
            if request.has_work(state) and step.generation < history.generation:
                redone.append(task)

        ending = history.ending(key, arguments) or history.format_1_ending(key, fingerprint(briefs))
        if ending and ending.outcome != "value":
            return Work(key, arguments, ending.generation, ending)
        if not (new or any(map(request.has_work, states))):
            if not (ending and ending.generation >= generation):  # they ended while no pass ran
                ending = Ending(arguments, generation, "value", is_loose=True)
            ended = max((state.ended or 0 for state in states), default=None)
            return Work(key, arguments, generation, ending, ended=ended)
        do = partial(self._do, request, self._to_enrol(request, new, inputs), redone)
        generation = history.generation if new or redone else generation
        withdraw = partial(self._record.agents.withdraw_approvals, [task.origin for task in tasks])
        return Work(key, arguments, generation, None, do, withdraw=withdraw)

    def finding(self, key: str, name: str | None, agent: Agent) -> Finding:
        state = self._states[digest(_origin(key, name))]
        try:
            _check_has_value(state, agent)
            return finding_of(self._record, state, self._texts[state.id], agent.output)
        except ValueError as error:
            raise stale_result(_label(key, name), error) from error

    def _to_enrol(self, request: _Request, new: list[_Task], inputs: object) -> list[KeyedAgent]:
        try:
            index, notes = as_references(inputs if new else None)
        except ValueError as error:
            raise UsageError(
                f"The inputs of {request.key!r} must be findings, text or JSON: {error}"
            ) from error
        given = {"agent": request.agent.name, "inputs": index}
        return [
            KeyedAgent(
                task.label,
                Step(task.arguments, self._history.generation),
                NewAgent(task.origin, task.name, {"brief": task.brief, **given}),
                notes,
            )
            for task in new
        ]

    async def _do(
        self, request: _Request, new: list[KeyedAgent], redone: list[_Task]
    ) -> Done | Wait:
        execution, record = self._execution, self._record
        has_cap = execution.run.max_tokens is not None
        check = partial(check_agent, execution.equipment, request.agent, "", has_token_cap=has_cap)
        await asyncio.to_thread(check)
        states = await record.off_loop(self._enrol, request, new, redone)
        execution.roots.update(dict.fromkeys((state.id for state in states), request.agent))
        ids = [state.id for state in states if request.has_work(state)]
        if ids and execution.is_spread:  # the whole of a map is named, so that one pass serves it
            batch = Batch(ids, min(request.at_once, len(ids)))
            return Wait(batches={digest(request.key)[:12]: batch})
        siblings, slots = Siblings(execution.waiter, len(ids)), asyncio.Semaphore(request.at_once)
        results = await side_by_side(
            siblings.see_through(partial(self._advance, request, id, slots)) for id in ids
        )
        if waits := [result for result in results if isinstance(result, Wait)]:
            return Wait.merge(waits)
        await record.off_loop(lambda: self._remember(self._read(request)))
        return Done()

    async def _advance(self, request: _Request, id: str, slots: asyncio.Semaphore) -> Ended | Wait:
        """One that waits leaves its slot to the others."""
        async with slots:
            while True:
                result = await self._runner.advance(id)
                has_failed = isinstance(result, Ended) and result.status == "failed"
                if not (has_failed and await self._record.off_loop(self._restart, request, id)):
                    return result

    def _enrol(
        self, request: _Request, new: list[KeyedAgent], redone: list[_Task]
    ) -> list[AgentState]:
        """Store what is new to this pass, the first time that it is called."""
        record, generation = self._record, self._history.generation
        if new:
            record.enrol_keyed(new, request.folder)
        if redone:
            record.steps.record({task.label: Step(task.arguments, generation) for task in redone})
        new.clear()
        redone.clear()
        for state in self._read(request):
            if state.ended and request.has_work(state):
                record.agents.restart(state)
        return self._read(request)

    def _restart(self, request: _Request, id: str) -> bool:
        if has_work := request.has_work(state := self._record.agents.get(id)):
            self._record.agents.restart(state)
        return has_work

    def _read(self, request: _Request) -> list[AgentState]:
        found = self._record.agents.from_origins([task.origin for task in request.tasks])
        return [state for state in found if state]

    def _remember(self, states: Sequence[AgentState]) -> None:
        self._texts.update(read_findings(self._record, [s for s in states if s.ended]))
        self._states.update({state.origin: state for state in states})

    def _state(self, origin: str) -> AgentState | None:
        return self._states.get(digest(origin))


def _tasks(key: str, agent: Agent, briefs: Mapping[str, str] | str, inputs: object) -> list[_Task]:
    def task(name: str | None, brief: str) -> _Task:
        label, arguments = _label(key, name), fingerprint([agent.name, brief, inputs])
        return _Task(_origin(key, name), label, key if name is None else name, brief, arguments)

    if isinstance(briefs, str):
        return [task(None, briefs)]
    return [task(name, brief) for name, brief in briefs.items()]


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


def _label(key: str, name: str | None) -> str:
    return key if name is None else f"{key}[{name}]"


def _origin(key: str, name: str | None) -> str:
    return json.dumps([key, name])
