"""One execution of a workflow's function, from the top."""

import asyncio
from contextvars import Context as Variables
from contextvars import copy_context
from typing import Any

from jitney.graphs.workflows.calls.agents import AgentSteps
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.context import Context, RunAccess, Workflow
from jitney.graphs.workflows.event_loop import WorkflowLoop
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.run_values import restored_arguments, stored_answer
from jitney.graphs.workflows.work import Claim
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState


class Pass:
    """The function, on a loop of its own, and all that it has been given.

    Making one reads the store, and blocks. It holds nothing of the owner that works on it, so it
    can stay in memory while the run is paused.
    """

    def __init__(
        self, target: Workflow[..., Any], record: Record, run: RunState, hooks: list[str]
    ) -> None:
        """`hooks` names the runtime's."""
        self.target = target
        self.history = History(record, run.generation, keeps=target.on_change == "keep")
        self.claims = Claims(WorkflowLoop(self.history.clock), self.history)  # type: ignore[abstract]
        self.agents = AgentSteps(record, self.history, hooks)
        self.access = RunAccess(run.id)
        self.main: asyncio.Task[Any] | None = None
        self._arguments = run.spec.arguments
        self._first_variables = Variables()

    def begin(self) -> None:
        """Start the function. Call it on the pass's own loop."""
        self._first_variables = copy_context()
        self.main = self.claims.loop.create_task(self._body())

    def variables_for(self, claim: Claim, of_owner: Variables) -> Variables:
        """The context variables of some work: the owner's, and those that the function has set."""
        variables = of_owner.copy()
        for variable, value in (claim.context or {}).items():
            if self._first_variables.get(variable, self) is not value:
                variables.run(variable.set, value)
        return variables

    async def _body(self) -> tuple[Any, Any]:
        function = self.target.function
        arguments = restored_arguments(function, self._arguments)
        context = Context(self.claims, self.agents, self.access)
        return stored_answer(function, await function(context, *arguments))
