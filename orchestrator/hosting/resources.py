"""What a runtime lends to each run that it works on."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jitney.agents.access import Access
from jitney.agents.agent import Agent
from jitney.agents.equipment import Equipment
from jitney.agents.models.model import ModelLike
from jitney.agents.search.searcher import Searcher
from jitney.errors import UsageError
from jitney.graphs.execution import Execution
from jitney.log import log, log_traceback
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.options import Order, Target

if TYPE_CHECKING:
    from jitney.graphs.runner import Runner


@dataclass(frozen=True)
class Resources:
    store: Store
    searcher: Searcher
    model: ModelLike | None
    deps: Callable[[Any], Any] | None

    def equip(self, id: str, spec: dict[str, Any]) -> Equipment:
        return Equipment(
            Access(**spec["access"]),
            self.searcher,
            default_model=self.model,
            store=self.store.folder,
            scratch=self.store.run_folder(id) / "scratch",
        )

    def checked_equipment(self, target: Target, order: Order) -> Equipment:
        """Raise UsageError, with nothing written or spent, if the run could not start."""
        equipment = self.equip(order.id, order.spec)
        if isinstance(target, Agent):
            has_token_cap = order.caps.get("max_tokens") is not None
            equipment.check(target, order.spec["arguments"][0], has_token_cap=has_token_cap)
        return equipment

    @asynccontextmanager
    async def runner(self, record: Record, equipment: Equipment) -> AsyncIterator["Runner"]:
        from jitney.graphs.checkpoints import checkpointer
        from jitney.graphs.runner import Runner

        run = record.state()
        async with self.opened(equipment, run.spec["deps"]) as deps:
            with checkpointer(self.store, run.id, record.scope.lease) as saver:
                yield Runner(Execution(self.store, record, run, equipment, deps), saver)

    @asynccontextmanager
    async def opened(self, equipment: Equipment, data: Any) -> AsyncIterator[Any]:
        """Yields a run's live deps, and afterwards closes them and its equipment.

        No error is thrown into the factory: a rollback would undo calls that are recorded as done.
        """
        stack = AsyncExitStack()
        stack.push_async_callback(equipment.aclose)
        try:
            yield await self._make_deps(data, stack)
        finally:
            try:
                await stack.aclose()
            except Exception as error:
                log_traceback()
                log.warning("cleaning up failed", cause=str(error))

    async def _make_deps(self, data: Any, stack: AsyncExitStack) -> Any:
        """A factory that yields is resumed, to clean up, when this process is done with the run."""
        if self.deps is None:
            return data
        factory = inspect.unwrap(self.deps)
        try:
            if inspect.isasyncgenfunction(factory):
                return await stack.enter_async_context(asynccontextmanager(factory)(data))
            if inspect.isgeneratorfunction(factory):
                return stack.enter_context(contextmanager(factory)(data))
            made = self.deps(data)
            return await made if inspect.iscoroutine(made) else made
        except Exception as error:
            log_traceback()
            raise UsageError(f"The deps factory raised {type(error).__name__}: {error}") from error
