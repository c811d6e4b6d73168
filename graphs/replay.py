"""One pass through a workflow's function, from the top to its end or to where it must wait."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, nullcontext
from typing import Any, NoReturn, TypeVar

from langgraph.func import entrypoint

from jitney.agents.agent import Agent
from jitney.graphs.execution import Batch
from jitney.graphs.finding import Finding, finding_of
from jitney.graphs.inputs import as_references
from jitney.graphs.retry import restart
from jitney.graphs.runner import Runner
from jitney.graphs.values import fingerprint
from jitney.memory_store.codec import digest
from jitney.memory_store.errors import StoreError, UsageError
from jitney.memory_store.roster import Member
from jitney.memory_store.steps import Step

T = TypeVar("T")
QUIET_SECONDS = 0.05
"""How long the workflow's own code gets to start more work, once all else is parked."""
REHEARSAL_SECONDS = 10.0
"""How long it gets to come to an agent that it is known to have started."""


class Parked(Exception):
    """Each branch of the workflow that has not ended waits for something outside this process."""


class Replay:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.execution = runner, runner.execution
        self.keys: set[str] = set()
        self._working = self._parked = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()
        self._fault: StoreError | None = None

    async def play(self, body: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run `body` as a LangGraph entrypoint. Raises Parked if it cannot end yet."""
        results: list[T] = []

        # The result goes around the checkpoint, which holds only ids.
        @entrypoint(checkpointer=self.runner.checkpointer)
        async def workflow(run: str) -> None:
            results.append(await self._supervise(asyncio.create_task(body())))

        await workflow.ainvoke(self.execution.run.id, self.runner.config(""), durability="sync")
        return results[0]

    def recorded(self, key: str, arguments: str) -> Step | None:
        step = self.execution.record.steps.get(key)
        if step and step.arguments != arguments and not step.outdated:
            raise UsageError(
                f"The arguments of {key!r} differ from those of the last attempt. Compute them "
                "in a step, so that they are recorded, or use a new key or run id."
            )
        return step if step and step.arguments == arguments else None

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Work that must be let finish before the workflow is put aside."""
        if self.execution.halted:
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
        self._count(parked=1)
        try:
            while True:
                await asyncio.Future()
        finally:
            self._count(parked=-1)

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
        if execution.is_spread and _has_work(member, retries):
            await self._leave_to_others(key, member, slots)
        async with nullcontext() if slots is None or execution.is_spread else slots:
            while _has_work(member, retries):
                if member.ended:
                    restart(record, member)
                if member.id in execution.parked:
                    await self.park()
                async with self.working():
                    await asyncio.create_task(self.runner.advance(member.id))
                member = record.roster.get(member.id)
        return finding_of(record, member, agent.output)

    async def _leave_to_others(
        self, key: str, member: Member, slots: asyncio.Semaphore | None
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
    ) -> Member:
        record, origin, label = self.execution.record, _origin(key, name), _label(key, name)
        arguments = fingerprint([agent.name, brief, inputs])
        member = record.roster.from_origin(origin)
        if self.recorded(label, arguments) and member:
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
            member = record.roster.enrol(origin, key if name is None else name, task, folder=folder)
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

    async def _supervise(self, main: asyncio.Task[T]) -> T:
        main.add_done_callback(lambda _: self._changed.set())
        try:
            # Work that is in flight when a branch raises is let finish, as it is being paid for.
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
            tasks = [main, *self._tasks]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class Rehearsal(Replay):
    """A pass that runs and records nothing. It is made to learn how the agents are defined."""

    def __init__(self, runner: Runner, wanted: str) -> None:
        super().__init__(runner)
        self._wanted = wanted

    async def play(self, body: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._supervise(asyncio.create_task(body()))

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        await self.park()
        yield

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
        record = self.execution.record
        try:
            if member := record.roster.from_origin(_origin(key, name)):
                self.execution.roots[member.id] = agent
                if not _has_work(member, retries) and self.recorded(
                    _label(key, name), fingerprint([agent.name, brief, inputs])
                ):
                    return finding_of(record, member, agent.output)
        except StoreError as error:
            self._fault = error
        await self.park()

    def _patience(self) -> float | None:
        return 0 if self._wanted in self.execution.roots else REHEARSAL_SECONDS


def _origin(key: str, name: str | None) -> str:
    return json.dumps([key, name])


def _label(key: str, name: str | None) -> str:
    return key if name is None else f"{key}[{name}]"


def _has_work(member: Member, retries: int) -> bool:
    return not member.ended or (member.status == "failed" and member.attempts <= retries)
