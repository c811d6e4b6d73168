"""One pass through a workflow's function, from the top to its end or to where it must wait."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from typing import Any, NoReturn, TypeVar

from langgraph.func import entrypoint

from jitney.agents.agent import Agent
from jitney.errors import StoreError, UsageError
from jitney.graphs.execution import DECISION_SECONDS, Batch, Halt, leave_graph
from jitney.graphs.finding import Finding, finding_of
from jitney.graphs.retry import restart
from jitney.graphs.runner import Runner
from jitney.graphs.workflows.inputs import as_references
from jitney.graphs.workflows.stored_errors import Setbacks
from jitney.graphs.workflows.values import fingerprint
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.steps import Step
from jitney.memory_store.run.waits import Decision

T = TypeVar("T")
QUIET_SECONDS = 0.05
"""How long the workflow's own code gets to start more work, once all else is parked."""


class Parked(Exception):
    """Each branch of the workflow that has not ended waits for something outside this process."""


class Replay:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.execution = runner, runner.execution
        self._keys: set[str] = set()
        self._working = self._parked = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()
        self._fault: StoreError | None = None
        self._is_closing = False
        self._setbacks = Setbacks(self.execution.record.steps)
        self._newest = 0
        """The latest generation of all that this pass has come through."""

    async def play(self, body: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `body` as a LangGraph entrypoint. Raises Parked if it cannot end yet."""
        results: list[T] = []

        # The result goes around the checkpoint, which holds only ids.
        @entrypoint(checkpointer=self.runner.checkpointer)
        async def workflow(run: str) -> None:
            results.append(await self._supervise(body))

        try:
            await workflow.ainvoke(self.execution.run.id, self.runner.config(""), durability="sync")
        except (Parked, StoreError):
            raise
        except Exception as error:
            self._setbacks.forgive(error)
            raise
        self._setbacks.save()
        return results[0]

    def claim(self, key: str) -> None:
        """The workflow is about to use a key."""
        self._refuse_if_closing()
        if key in self._keys:
            raise UsageError(
                f"The key {key!r} is used twice. In a loop, put the item in the key; "
                "to call a workflow again, give it a key with ctx.step(key, workflow, ...)."
            )
        self._keys.add(key)
        self._setbacks.save()

    @asynccontextmanager
    async def remembering(
        self, key: str, arguments: str, *kinds: type[BaseException]
    ) -> AsyncIterator[None]:
        """A body that the workflow cancels, or that raises one of `kinds`, does so each pass."""
        if found := self._setbacks.find(key, arguments):
            self._count(working=1)
            try:
                await self._setbacks.repeat(key, found)
            finally:
                self._count(working=-1)
        try:
            yield
        except BaseException as error:
            is_ours = self._is_closing or isinstance(error, StoreError | Halt)
            if isinstance(error, (asyncio.CancelledError, *kinds)) and not is_ours:
                self._setbacks.note(key, arguments, error)
            raise

    async def ask(self, key: str, question: str) -> Decision:
        """A decision holds until the question changes, or work before it is done again."""
        record, arguments, newest = self.execution.record, fingerprint(question), self._newest
        step = self.recorded(key, arguments)
        if step and step.generation >= newest:
            generation = step.generation
        else:
            generation = self.execution.run.generation
            async with self.working():
                if old := record.steps.get(key):
                    record.inbox.forget(json.dumps([key, old.generation]))
                record.steps.record(key, arguments)
        origin = json.dumps([key, generation])
        while True:
            decisions = self.execution.decisions()
            if decision := record.inbox.ask(origin, "", question):
                return decision
            await self._park_until_decision(decisions)

    def recorded(self, key: str, arguments: str) -> Step | None:
        step = self.execution.record.steps.get(key)
        if step and step.arguments != arguments and not step.outdated:
            raise UsageError(
                f"The arguments of {key!r} differ from those of the last attempt. Compute them "
                "in a step, so that they are recorded, or use a new key or run id."
            )
        step = step if step and step.arguments == arguments else None
        self._newest = max(self._newest, step.generation if step else self.execution.run.generation)
        return step

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Work that must be let finish before the workflow is put aside."""
        if self.execution.halted or self._is_closing:
            await self.park()
        self._count(working=1)
        try:
            yield
        except StoreError as error:
            self._fault = error  # the workflow's own `except` must not hide it
            raise
        finally:
            self._count(working=-1)

    async def park(self) -> NoReturn:
        """Leave this branch for a later pass. No exception is raised for the workflow to catch."""
        with self._parking():
            while True:
                await asyncio.Future()

    async def gather(self, work: Iterable[Awaitable[T]]) -> list[T]:
        tasks = [asyncio.ensure_future(item) for item in work]
        self._tasks.update(tasks)
        return list(await asyncio.gather(*tasks))

    def check(self, key: str, agent: Agent, briefs: list[str], on_failure: str) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(
                f"{key!r} takes an Agent. Call a function or a workflow with ctx.step."
            )
        if not all(isinstance(brief, str) and brief.strip() for brief in briefs):
            raise UsageError(f"{key!r} has an empty task. Say what the agent is to do.")
        if on_failure not in ("raise", "keep"):
            raise UsageError(f"on_failure is 'raise' or 'keep', not {on_failure!r}.")
        has_token_cap = self.execution.run.max_tokens is not None
        self.execution.equipment.check(agent, "", has_token_cap=has_token_cap)

    async def run_agent(
        self,
        key: str,
        name: str | None,
        agent: Agent,
        brief: str,
        inputs: object,
        retries: int,
        slots: asyncio.Semaphore | None = None,
    ) -> Finding:
        execution, record = self.execution, self.execution.record
        member = self._enrol(key, name, agent, brief, inputs)
        execution.roots[member.id] = agent
        if execution.is_spread and has_work(member, retries):
            await self._leave_to_others(key, member, slots)
        while has_work(member, retries):
            if member.ended:
                restart(record, member)
            decisions = execution.decisions()
            async with slots or nullcontext(), self.working():
                await asyncio.create_task(self.runner.advance(member.id))
            if member.id in execution.parked:
                await self._park_until_decision(decisions)
                execution.unpark(member.id)
            member = record.agents.get(member.id)
        return finding_of(record, member, agent.output)

    async def _leave_to_others(
        self, key: str, member: AgentState, slots: asyncio.Semaphore | None
    ) -> NoReturn:
        """Name the whole of a map, and how many it has room for, so that one pass serves it."""
        if member.ended:
            restart(self.execution.record, member)
        batch = self.execution.needed.setdefault(digest(key)[:12], Batch())
        batch.agents.append(member.id)
        async with slots or nullcontext():
            batch.at_once += 1
            await self.park()

    def _enrol(
        self, key: str, name: str | None, agent: Agent, brief: str, inputs: object
    ) -> AgentState:
        record, origin, label = self.execution.record, origin_of(key, name), label_of(key, name)
        arguments = arguments_of(agent, brief, inputs)
        member = record.agents.from_origin(origin)
        if (step := self.recorded(label, arguments)) and member:
            if step.outdated and member.status == "pending":  # a retry has it begin again
                record.steps.record(label, arguments)
                self._newest = self.execution.run.generation
            return member
        try:
            index, files = as_references(inputs)
        except ValueError as error:
            raise UsageError(
                f"The inputs of {label!r} must be findings, text or JSON: {error}"
            ) from error
        task = {"brief": brief, "agent": agent.name, "inputs": index}
        with record.scope.write():
            if member:
                restart(record, member, task)
            folder = "" if name is None else key
            member = record.agents.enrol(origin, key if name is None else name, task, folder=folder)
            for path, text in files.items():
                record.notes(member.id).write(path, text)
            record.steps.record(label, arguments)
        return member

    def _count(self, working: int = 0, parked: int = 0) -> None:
        if task := asyncio.current_task():
            self._tasks.add(task)
        self._working, self._parked = self._working + working, self._parked + parked
        self._changed.set()

    def _patience(self) -> float | None:
        return QUIET_SECONDS if self._parked and not self._working else None

    @contextmanager
    def _parking(self) -> Iterator[None]:
        self._refuse_if_closing()
        self._count(parked=1)
        try:
            yield
        finally:
            self._count(parked=-1)

    async def _park_until_decision(self, decisions: int) -> None:
        with self._parking():
            while self.execution.decisions() == decisions:
                await asyncio.sleep(DECISION_SECONDS)

    def _refuse_if_closing(self) -> None:
        """A `finally` block that runs at a pause must leave its keys for the real end."""
        if self._is_closing:
            raise asyncio.CancelledError

    async def _supervise(self, body: Callable[[], Coroutine[Any, Any, T]]) -> T:
        execution, ended = self.execution, Halt("The workflow has ended.")

        async def run() -> T:
            leave_graph()
            try:
                return await body()
            finally:  # other branches start nothing more, but what is in flight is recorded
                execution.halt(ended)
                self._changed.set()

        main = asyncio.create_task(run())
        try:
            while not self._fault and (self._working or not main.done()):
                self._changed.clear()
                try:
                    await asyncio.wait_for(self._changed.wait(), self._patience())
                except TimeoutError:
                    if not self._changed.is_set():
                        raise Parked from None
            if self._fault:
                raise self._fault
            return main.result()
        finally:
            self._is_closing, tasks = True, [main, *self._tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            execution.lift(ended)


def origin_of(key: str, name: str | None) -> str:
    return json.dumps([key, name])


def label_of(key: str, name: str | None) -> str:
    return key if name is None else f"{key}[{name}]"


def arguments_of(agent: Agent, brief: str, inputs: object) -> str:
    return fingerprint([agent.name, brief, inputs])


def has_work(member: AgentState, retries: int) -> bool:
    return not member.ended or (member.status == "failed" and member.attempts <= retries)
