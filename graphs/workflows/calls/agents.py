"""The agents that a workflow starts, with `ctx.run` and `ctx.map`."""

import asyncio
from collections.abc import Callable, Collection
from functools import cache, partial

from jitney.agents.agent import Agent
from jitney.agents.context.events import Ended
from jitney.agents.preflight import check_approvals, check_can_start
from jitney.errors import UsageError
from jitney.graphs.agent.finding import Finding
from jitney.graphs.agent.runner import Runner
from jitney.graphs.execution import LIVE_PER_SLOT, Execution
from jitney.graphs.faults import Halt
from jitney.graphs.waiting import Group, Siblings, Wait, side_by_side
from jitney.graphs.workflows.calls.agent_definitions import (
    definition_for,
    definition_key,
    note_if_changed,
)
from jitney.graphs.workflows.calls.agent_tasks import AgentCall, AgentTask, tasks_of
from jitney.graphs.workflows.calls.enrolment import (
    Enrolment,
    read_states,
    restart_failed,
    unless_outdated,
)
from jitney.graphs.workflows.calls.known_agents import BegunTask, KnownAgents
from jitney.graphs.workflows.calls.reading_order import ReadingOrder
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.history import Ending
from jitney.memory_store.run.record import Record


class AgentSteps:
    """A workflow's agents, as one pass knows them. Making it reads the store, and blocks."""

    def __init__(self, record: Record, history: History, hooks: list[str]) -> None:
        """`hooks` names the runtime's."""
        self._hooks = hooks
        self.definitions: dict[str, Agent] = {}
        """Of the agents that the function has come to and that the store has, by id."""
        self._history = history
        self.known = KnownAgents(record, history)

    def work(self, call: AgentCall) -> Work:
        """The work of one brief, or of a map of them. Its ending holds the call's `on_failure`."""
        history = self._history
        key = call.key
        tasks = tasks_of(call, history)
        arguments = digest(sorted((task.label, task.arguments) for task in tasks))
        known = {task: found for task in tasks if (found := self.known.find(task, call.agent))}
        new_work = cache(partial(self._new_work, call, tasks, known, arguments))
        on_failure = call.on_failure if history.start(definition_key(key)) else None
        begun = [known.get(task) for task in tasks]
        work = self.work_unless_done(call, key, arguments, begun, new_work, on_failure)
        if not work.may_run:
            note_if_changed(history, key, call.agent)
        return work

    def work_unless_done(
        self,
        call: AgentCall,
        key: str,
        arguments: str,
        found: Collection[BegunTask | None],
        new_work: Callable[[], Work],
        detail: object = None,
    ) -> Work:
        """The new work, or the ending that these agents have already come to.

        `detail` is that of the ending, if they came to it while no pass ran.
        """
        ending = self._history.ending("agents", key, arguments)
        has_work = any(not each or call.has_work(each.state) for each in found)
        is_cut_short = ending is not None and ending.outcome != "value"
        if has_work and not is_cut_short:
            return new_work()
        known = [each for each in found if each]
        self.definitions.update((state.id, call.agent) for _, state in known)
        if ending and is_cut_short:  # it is done after all if new code no longer cancels it
            generation = ending.generation
            return Work("agents", key, arguments, generation, ending, lambda r: new_work().do(r))
        generation = max((row.generation for row, _ in known), default=0)
        if not (ending and ending.generation >= generation):
            ended = max((state.ended or 0 for _, state in known), default=0)
            ending = Ending("agents", arguments, generation, "value", detail, ended)
        return Work("agents", key, arguments, generation, ending)

    def finding(self, key: str, name: str | None, agent: Agent) -> Finding:
        return self.known.take_finding(key, name, agent)

    def enrolment(self, call: AgentCall, done: int) -> Enrolment:
        """For a call that has work left, and `done` agents that have none."""
        definition = definition_for(self._history, call.key, call.agent, done, self._hooks)
        return Enrolment(self._history, call, definition)

    def _new_work(
        self,
        call: AgentCall,
        tasks: list[AgentTask],
        known: dict[AgentTask, BegunTask],
        arguments: str,
    ) -> Work:
        enrolment = self.enrolment(call, sum(state.status == "done" for _, state in known.values()))
        generation = 0
        for task in tasks:
            found = unless_outdated(known.get(task), enrolment.since)
            enrolment.add(task, found)
            generation = max(generation, enrolment.generation_of(found))
            if found:
                self.definitions[found.state.id] = enrolment.agent
        do = partial(self._do, call, tasks, enrolment)
        withdraw = partial(withdraw_approvals, tasks)
        return Work("agents", call.key, arguments, generation, None, do, withdraw=withdraw)

    async def _do(
        self, call: AgentCall, tasks: list[AgentTask], enrolment: Enrolment, runner: Runner
    ) -> Done | Wait:
        execution = runner.execution
        record = execution.record
        await asyncio.to_thread(check_can_work, execution, call.agent, enrolment.agent)
        await enrolment.store(record)
        states = await record.off_loop(restart_failed, record, call, tasks)
        execution.roots.update(dict.fromkeys((state.id for state in states), enrolment.agent))
        ids = [state.id for state in states if call.has_work(state)]
        at_once = min(call.concurrency or len(ids), len(ids))
        slots = asyncio.Semaphore(min(at_once, LIVE_PER_SLOT * execution.run.max_parallel))
        order = ReadingOrder(partial(advance_with_retries, runner, call, slots))
        order.add(states)
        if ids and execution.is_spread:  # all that are due are named, so that one pass serves them
            due = [*filter(order.is_due, ids)]
            return Wait(groups={digest(call.key)[:12]: Group(due, min(at_once, len(due)))})
        results = await _advance_all(execution, order, ids, slots)
        if waits := [result for result in results if isinstance(result, Wait)]:
            return Wait.merge(waits)
        await record.off_loop(lambda: self.known.remember(record, read_states(record, tasks)))
        return Done(call.on_failure)


def withdraw_approvals(tasks: list[AgentTask], record: Record) -> None:
    record.agents.withdraw_approvals([task.origin for task in tasks])


def check_can_work(execution: Execution, given: Agent, kept: Agent) -> None:
    """What this process lacks, such as a key, stops the run: no `except` may record it."""
    has_cap = execution.run.max_tokens is not None
    check_approvals(given)
    try:
        check_can_start(execution.equipment, kept, "", has_token_cap=has_cap)
    except UsageError as error:
        raise Halt(str(error)) from error


async def advance_with_retries(
    runner: Runner, call: AgentCall, slots: asyncio.Semaphore, id: str
) -> Ended | Wait:
    """An agent that waits leaves its slot to the others."""
    record = runner.execution.record
    async with slots:
        while True:
            result = await runner.advance(id)
            has_failed = isinstance(result, Ended) and result.status == "failed"
            if not (has_failed and await record.off_loop(_restart, record, call, id)):
                return result


async def _advance_all(
    execution: Execution, order: ReadingOrder, ids: list[str], slots: asyncio.Semaphore
) -> list[Ended | Wait]:
    """An agent gets its task only when there is room, so that a large map can stop at once."""
    siblings = Siblings(execution.waiter, len(ids))
    tasks: list[asyncio.Task[Ended | Wait]] = []
    try:
        for id in ids:
            async with slots:
                if execution.draining.is_set():
                    siblings.leave(len(ids) - len(tasks))
                    return [Wait(), *await side_by_side(tasks)]
                work = siblings.see_through(partial(order.advance, id))
                tasks.append(asyncio.create_task(work))
            await asyncio.sleep(0)  # for it to take the slot
        return await side_by_side(tasks)
    except asyncio.CancelledError:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


def _restart(record: Record, call: AgentCall, id: str) -> bool:
    if has_work := call.has_work(state := record.agents.get(id)):
        record.agents.restart(state)
    return has_work
