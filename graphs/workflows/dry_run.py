"""How a worker learns the definition of an agent that a workflow made on another."""

import asyncio
from typing import Any

from jitney.graphs.execution import Execution
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.scheduler import Scheduler
from jitney.graphs.workflows.work import Claim

DRY_RUN_SECONDS = 10.0
"""How long the workflow's own code gets to come to an agent that it is known to have started."""


class DryRun(Scheduler):
    """A pass that replays the history until the agent `wanted` is defined, and does no work."""

    def __init__(self, execution: Execution, history: History, wanted: str) -> None:
        super().__init__(execution, history)
        self._wanted = wanted

    def _is_over(self, main: asyncio.Task[Any]) -> bool:
        return main.done() or self._wanted in self.execution.roots

    def _start(self, claim: Claim) -> None:
        self._live.waits[claim] = Wait()

    def _quiet_seconds(self) -> float:
        return DRY_RUN_SECONDS
