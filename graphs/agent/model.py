"""An agent's way to its model: the calls, their share of the window, and the time they take."""

import asyncio
import time
from collections.abc import Sequence

from jitney.agents.agent import Agent
from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.models.protocol import Reply
from jitney.graphs.execution import Execution
from jitney.graphs.model_calls.batches.agent_calls import BatchAnswer
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.gateway import Gateway
from jitney.graphs.model_calls.prompt_cache import KeepAlive, SharedPrefixes


class AgentModel:
    """One agent's model, with its prompt cache. `last_reply` is the time of that reply."""

    def __init__(
        self,
        execution: Execution,
        gateway: Gateway,
        prefixes: SharedPrefixes,
        definition: Agent,
        last_reply: float | None,
        answers: Sequence[BatchAnswer] = (),
    ) -> None:
        self._execution = execution
        self._gateway = gateway
        self._definition = definition
        self.endpoint = execution.equipment.endpoints.of(definition.model)
        self.prefixes = prefixes
        self.answers = answers
        """What batches have answered at the point where the agent's journal was loaded."""
        self.keep_alive = KeepAlive(last_reply or time.time())
        self.clock = Clock(definition.limits.timeout)

    @property
    def budget(self) -> int:
        return self._execution.equipment.budget(self._definition)

    async def call(self, call: ModelCall) -> Reply:
        return await self._gateway.call(self._execution, call, self.answers)

    def new_budget(self, view: View, *, overflowed: bool = False) -> list[events.Budgeted]:
        """The event that brings the view's budget in line with the window, if one is needed."""
        event = events.Budgeted(self.budget, self.endpoint.window if overflowed else None)
        return [event] if event.tokens != view.budget.tokens else []


class Clock:
    """An agent's time limit, which does not count the time that it queues for a model call."""

    def __init__(self, seconds: float | None) -> None:
        self.timeout = asyncio.timeout(seconds)
        self._left: float | None = None

    def pause(self) -> None:
        if (when := self.timeout.when()) is not None and not self.timeout.expired():
            self._left = when - asyncio.get_running_loop().time()
            self.timeout.reschedule(None)

    def go_on(self) -> None:
        if self._left is not None:
            self.timeout.reschedule(asyncio.get_running_loop().time() + self._left)
            self._left = None
