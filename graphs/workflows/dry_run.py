"""How a worker learns the definition of an agent that a workflow made on another."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from jitney.agents.agent import Agent
from jitney.errors import StoreError
from jitney.graphs.finding import Finding, finding_of
from jitney.graphs.runner import Runner
from jitney.graphs.workflows.scheduler import Replay, arguments_of, has_work, label_of, origin_of

T = TypeVar("T")
REHEARSAL_SECONDS = 10.0
"""How long the workflow's own code gets to come to an agent that it is known to have started."""


class Rehearsal(Replay):
    """A pass that runs and records nothing. It is made to learn how the agents are defined."""

    def __init__(self, runner: Runner, wanted: str) -> None:
        super().__init__(runner)
        self._wanted = wanted

    async def play(self, body: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return await self._supervise(body)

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
            if member := record.agents.from_origin(origin_of(key, name)):
                self.execution.roots[member.id] = agent
                if not has_work(member, retries) and self.recorded(
                    label_of(key, name), arguments_of(agent, brief, inputs)
                ):
                    return finding_of(record, member, agent.output)
        except StoreError as error:
            self._fault = error
        await self.park()

    def _patience(self) -> float | None:
        return 0 if self._wanted in self.execution.roots else REHEARSAL_SECONDS
