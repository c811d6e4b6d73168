"""The work behind `ctx.each`: one piece that opens it, and then one for each brief."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from jitney.agents.agent import family
from jitney.errors import UsageError
from jitney.graphs.agent.runner import Runner
from jitney.graphs.execution import LIVE_PER_SLOT, Execution
from jitney.graphs.model_calls.batches.gathering import MOST_CALLS
from jitney.graphs.waiting import Group, Wait
from jitney.graphs.workflows.calls.agent_definitions import (
    definition_key,
    note_if_changed,
    redone_since,
)
from jitney.graphs.workflows.calls.agent_tasks import AgentCall, AgentTask, task_maker
from jitney.graphs.workflows.calls.agents import (
    AgentSteps,
    advance_with_retries,
    check_can_work,
    withdraw_approvals,
)
from jitney.graphs.workflows.calls.enrolment import (
    ENROL_PAGE,
    Enrolment,
    read_states,
    restart_failed,
    unless_outdated,
)
from jitney.graphs.workflows.calls.known_agents import BegunTask
from jitney.graphs.workflows.calls.reading_order import ReadingOrder
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import fan_out_of
from jitney.memory_store.run.fan_outs import size_key
from jitney.memory_store.run.history import OPENING_ARGUMENTS
from jitney.memory_store.run.record import Record

SPREAD_WIDTH = 2_000
"""The briefs that are open at once on a fleet, where each new part of the window takes a pass."""


class _SharedTrips:
    """One trip to the store for all the tasks that need it at the same moment."""

    def __init__(self, trip: Callable[[list[AgentTask]], Awaitable[None]]) -> None:
        self._trip = trip
        self._tasks: list[AgentTask] = []
        self._under_way = asyncio.Lock()

    async def add(self, *tasks: AgentTask) -> None:
        """Returns once a trip has been made for the tasks."""
        self._tasks += tasks
        await asyncio.sleep(0)  # for the others to come
        async with self._under_way:
            while page := self._tasks[:ENROL_PAGE]:
                await self._trip(page)
                del self._tasks[: len(page)]


@dataclass
class _Crew:
    """The agents of one `ctx.each`, as one owner of the run works on them."""

    order: ReadingOrder
    enrolling: _SharedTrips
    remembering: _SharedTrips
    ids: dict[str, str]
    """Of the agents that have work left, by the digest of the origin."""
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)
    width: int = 0
    """Of the window. It is set once this process is known to have what the agents need."""
    named: int = 0
    """How many have been named to the fleet."""


class EachWork:
    """The maker of the work of one `ctx.each`. A piece ends with the width that the window has."""

    def __init__(self, agents: AgentSteps, history: History, call: AgentCall) -> None:
        self._agents = agents
        self._history = history
        self._call = call
        self._task = task_maker(call, history)
        _ = call.references  # as they are now, before the loop's body can change them
        self._statuses = agents.known.statuses(call.key)
        self._taken = 0
        self._met_again = 0
        self._has_worked = False
        self._added: set[str] = set()
        self._retried: dict[AgentTask, BegunTask | None] = {}
        """Those in the window that are enrolled together, so that a reader finds its author."""
        self._crews: WeakKeyDictionary[Runner, _Crew] = WeakKeyDictionary()
        # New instructions in a retry have all work again, so that is settled before any is given.
        is_redone = self._is_retried() and not self._was_whole()
        self._since = self._enrolment.since if is_redone else redone_since(history, call.key)

    def opening(self) -> Work:
        history = self._history
        key = self._call.key
        ending = history.ending("agents", key, OPENING_ARGUMENTS)
        generation = ending.generation if ending else history.generation
        if not ending:
            _ = self._enrolment  # a changed definition is refused before anything is stored
        return Work("agents", key, OPENING_ARGUMENTS, generation, ending, self._open)

    def of(self, name: str, brief: str) -> Work:
        call = self._call
        task = self._task(name, brief)
        self._taken += 1
        self._met_again += self._history.start(task.label) is not None
        known = unless_outdated(self._agents.known.find(task, call.agent), self._since)
        new_work = partial(self._new_work, task, known, self._taken)
        return self._agents.work_unless_done(call, task.label, task.arguments, [known], new_work)

    def check_none_is_missing(self) -> None:
        """Else an iterator that an earlier pass has used up would lose findings in silence."""
        history = self._history
        missing = self._statuses.total() - self._met_again
        if missing > 0 and not (history.keeps or history.generation):
            raise UsageError(
                f"The briefs of {self._call.key!r} lack {missing:,} that the last attempt had. "
                "Make them inside the workflow, the same in each pass, or retry the run to go on "
                "without those."
            )

    def note_if_changed(self) -> None:
        if not self._has_worked:
            note_if_changed(self._history, self._call.key, self._call.agent)

    @cached_property
    def _enrolment(self) -> Enrolment:
        self._has_worked = True
        return self._agents.enrolment(self._call, self._statuses["done"])

    def _is_retried(self) -> bool:
        noted = self._history.start(definition_key(self._call.key))
        return noted is not None and noted.generation < self._history.generation

    def _was_whole(self) -> bool:
        """Whether every brief had been taken, and its agent had ended, when the pass began."""
        size = self._history.start(size_key(fan_out_of(self._call.key)))
        ended = self._statuses.total() - self._statuses["pending"] - self._statuses["running"]
        return size is not None and size.arguments == str(ended)

    def _new_work(self, task: AgentTask, known: BegunTask | None, number: int) -> Work:
        enrolment = self._enrolment
        if known:
            self._agents.definitions[known.state.id] = enrolment.agent
            if self._history.generation and not known.state.ended:
                self._retried[task] = known
        do = partial(self._do, task, known, number)
        withdraw = partial(withdraw_approvals, [task])
        generation = enrolment.generation_of(known)
        return Work("agents", task.label, task.arguments, generation, None, do, withdraw=withdraw)

    async def _open(self, runner: Runner) -> Done:
        return Done((await self._crew(runner)).width)

    async def _do(
        self, task: AgentTask, known: BegunTask | None, number: int, runner: Runner
    ) -> Done | Wait:
        execution = runner.execution
        if execution.draining.is_set():
            return Wait()
        crew = await self._crew(runner)
        origin = digest(task.origin)
        if origin not in crew.ids:
            await crew.enrolling.add(*self._add_with_retried(task, known))
        if id := crew.ids.get(origin):
            if execution.is_spread:
                return self._name_to_fleet(crew, id, number) if crew.order.is_due(id) else Wait()
            result = await crew.order.advance(id)
            if isinstance(result, Wait):
                return result
            del crew.ids[origin]
        self._added.remove(task.label)
        await crew.remembering.add(task)
        return Done(crew.width)

    def _add_with_retried(self, task: AgentTask, known: BegunTask | None) -> list[AgentTask]:
        tasks = self._retried | {task: known}
        self._retried.clear()
        for each, begun in tasks.items():
            if each.label not in self._added:
                self._added.add(each.label)
                self._enrolment.add(each, begun)
        return [*tasks]

    async def _crew(self, runner: Runner) -> _Crew:
        execution = runner.execution
        call = self._call
        most_live = LIVE_PER_SLOT * execution.run.max_parallel
        live = min(call.concurrency or most_live, most_live)
        if not (crew := self._crews.get(runner)):
            ids: dict[str, str] = {}
            slots = asyncio.Semaphore(live)
            order = ReadingOrder(partial(advance_with_retries, runner, call, slots))
            enrolling = _SharedTrips(partial(self._enrol, execution, ids, order))
            remembering = _SharedTrips(partial(self._remember, execution.record))
            crew = self._crews[runner] = _Crew(order, enrolling, remembering, ids)
        if not crew.width:
            async with crew.checking:
                crew.width = crew.width or await asyncio.to_thread(self._width, execution, live)
        return crew

    def _width(self, execution: Execution, live: int) -> int:
        """Wide enough to fill every slot, or a batch. It blocks."""
        if execution.halted:  # else each task that has queued would make the same check
            raise execution.halted
        agent = self._enrolment.agent
        check_can_work(execution, self._call.agent, agent)
        endpoints = [execution.equipment.endpoints.of(member.model) for member in family(agent)]
        if any(endpoint.is_batched for endpoint in endpoints):
            return max(MOST_CALLS, self._call.concurrency or 0)
        return SPREAD_WIDTH if execution.is_spread else 2 * live

    async def _enrol(
        self, execution: Execution, ids: dict[str, str], order: ReadingOrder, tasks: list[AgentTask]
    ) -> None:
        record = execution.record
        await self._enrolment.store(record)
        states = await record.off_loop(restart_failed, record, self._call, tasks)
        order.add(states)
        for state in states:
            execution.roots[state.id] = self._enrolment.agent
            if not state.ended:
                ids[state.origin] = state.id

    async def _remember(self, record: Record, tasks: list[AgentTask]) -> None:
        await record.off_loop(
            lambda: self._agents.known.remember(record, read_states(record, tasks))
        )

    def _name_to_fleet(self, crew: _Crew, id: str, number: int) -> Wait:
        """The fleet makes a pass when a group has ended, so later agents go in larger ones."""
        call = self._call
        name = digest(call.key)[:12]
        crew.named += 1
        if call.concurrency:
            return Wait(groups={name: Group([id], int(crew.named <= call.concurrency))})
        size = min(2 ** max(number.bit_length() - 5, 0), SPREAD_WIDTH // 2)
        return Wait(groups={f"{name}-{number - number % size}": Group([id], 1)})
