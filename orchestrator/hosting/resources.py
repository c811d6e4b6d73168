"""What a runtime lends to each run that it works on."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from jitney.agents.agent import Agent
from jitney.agents.equipment import Equipment
from jitney.agents.files.run_files import RunFiles
from jitney.agents.hooks import Hook, Hooks, check_hooks
from jitney.agents.models.endpoints import Endpoints
from jitney.agents.models.model import ModelLike
from jitney.agents.preflight import check_can_start
from jitney.agents.redaction import without_secrets
from jitney.agents.search.searcher import Searcher
from jitney.agents.terms import Unserved
from jitney.agents.toolboxes import Toolboxes
from jitney.errors import UsageError
from jitney.graphs.model_calls.gateway import Gateway
from jitney.graphs.workflows.kept_passes import KeptPasses
from jitney.log import log, log_traceback
from jitney.memory_store.location import cache_folder
from jitney.memory_store.run.settling import settle_terms
from jitney.memory_store.run.spec import Access, RunSpec
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store
from jitney.orchestrator.hosting.child_targets import ChildTargets
from jitney.orchestrator.hosting.run_terms import Defaults
from jitney.orchestrator.hosting.watch import Watcher
from jitney.orchestrator.options import NewRun, Target


class Resources:
    """The store, gateway, deps and defaults that a runtime lends to its runs."""

    def __init__(
        self,
        location: str,
        model: ModelLike | None = None,
        deps: Callable[[Any], Any] | None = None,
        embeddings: object | None = None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        check_hooks(hooks)
        self.defaults = Defaults(
            model, Hooks(hooks).names, embeddings, has_deps_factory=deps is not None
        )
        self._hooks = list(hooks)
        self.store = Store(location)
        self.model = model
        self.deps = deps
        self._cache = cache_folder(location)
        self._has_embeddings = embeddings is not None
        self._searchers_by_embeddings: dict[str, Searcher] = {}
        self.searcher = Searcher(self._cache, embeddings)
        self.gateway = Gateway()
        self.watcher = Watcher(self.store)
        self.passes = KeptPasses()
        self.child_targets = ChildTargets()

    @property
    def closes_deps(self) -> bool:
        """Whether the factory yields, so that a run's deps are of no use once it has paused."""
        factory = self.deps and inspect.unwrap(self.deps)
        return inspect.isasyncgenfunction(factory) or inspect.isgeneratorfunction(factory)

    def accept(self, run: RunState, target: Target) -> tuple[RunState, Target]:
        """The run and its target, as this process is to work on them. It blocks.

        Raises Unserved, with nothing written, if this process cannot keep the run's terms.
        """
        self.defaults.check_usable(target, run.spec)
        self._searcher_for(run.spec.embeddings)
        if not run.spec.is_settled:
            run = settle_terms(self.store.record(run.id), self.defaults.settled(target, run.spec))
        return run, self.defaults.honoured(target, run.spec)

    def equip(
        self,
        id: str,
        access: Access,
        new_uploads: Mapping[str, bytes] = {},
        model: ModelLike | None = None,
        embeddings: str | None = None,
    ) -> Equipment:
        files = RunFiles(self.store, id, access, new_uploads)
        searcher = self._searcher_for(embeddings)
        toolboxes = Toolboxes(files, searcher, self.store.run_folder(id), self.store.folder)
        return Equipment(access, files, Endpoints(model or self.model), toolboxes, self._hooks)

    def checked_equipment(
        self,
        target: Target,
        id: str,
        spec: RunSpec,
        max_tokens: int | None,
        new_uploads: Mapping[str, bytes] = {},
    ) -> Equipment:
        """Raise UsageError, with nothing written or spent, if the run cannot start. It blocks."""
        model = self.defaults.model_for(target, spec)
        equipment = self.equip(id, spec.access, new_uploads, model, spec.embeddings)
        if isinstance(target, Agent):
            task = spec.arguments[0]
            check_can_start(equipment, target, task, has_token_cap=max_tokens is not None)
        return equipment

    def check(self, target: Target, new: NewRun, max_tokens: int | None = None) -> Equipment:
        self.defaults.check_usable(target, new.spec)
        target = self.defaults.honoured(target, new.spec)
        max_tokens = new.caps.get("max_tokens", max_tokens)
        return self.checked_equipment(target, new.id, new.spec, max_tokens, new.uploads)

    def close(self) -> None:
        self.passes.drop_old(leaving=0)
        for searcher in (self.searcher, *self._searchers_by_embeddings.values()):
            searcher.close()
        self.store.close()

    @asynccontextmanager
    async def opened(self, equipment: Equipment, run: RunState) -> AsyncIterator[Any]:
        """Yields a run's live deps, and afterwards closes them and its equipment.

        No error is thrown into the factory: a rollback would undo calls that are recorded as done.
        """
        stack = AsyncExitStack()
        stack.push_async_callback(equipment.aclose)
        try:
            if "shell" in run.spec.access.allow:
                await asyncio.to_thread(self.store.claim_folder, run)
            yield await self.make_deps(run.spec.deps, stack)
        finally:
            try:
                await stack.aclose()
            except Exception as error:
                log_traceback()
                log.warning("cleaning up failed", cause=str(error))

    def _searcher_for(self, embeddings: str | None) -> Searcher:
        """For a run that has kept these. Raises Unserved if their package is missing."""
        if embeddings is None or self._has_embeddings:
            return self.searcher
        if known := self._searchers_by_embeddings.get(embeddings):
            return known
        try:
            searcher = Searcher(self._cache, embeddings)
        except UsageError as error:
            raise Unserved(f"It was started with the embeddings {embeddings}. {error}") from error
        return self._searchers_by_embeddings.setdefault(embeddings, searcher)

    async def make_deps(self, data: Any, stack: AsyncExitStack) -> Any:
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
            cause = f"{type(error).__name__}: {without_secrets(str(error))}"
            raise UsageError(f"The deps factory raised {cause}") from error
