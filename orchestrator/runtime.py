"""The runtime: where runs are started, submitted, found and served."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, Literal, Self, TypeAlias, TypeVar, TypeVarTuple, Unpack, overload

from jitney.agents.agent import DEFAULT_NAME, Agent
from jitney.agents.hooks import Hook
from jitney.agents.models.model import ModelLike
from jitney.errors import UsageError
from jitney.extras import require
from jitney.graphs.workflows.context import Context, Workflow
from jitney.memory_store.location import DEFAULT_STORE
from jitney.memory_store.run.waits import Approval, open_approvals
from jitney.orchestrator import erasure, schedules, tenants
from jitney.orchestrator.events import Event, aevents, events
from jitney.orchestrator.following import Place
from jitney.orchestrator.handle import AsyncRun, Run, find, start
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.hosting.signals import Signals
from jitney.orchestrator.hosting.targets import by_name
from jitney.orchestrator.options import Options, Target, new_run
from jitney.orchestrator.schedules import Schedule
from jitney.orchestrator.sync import run_sync
from jitney.orchestrator.temporal.host import TemporalHost
from jitney.orchestrator.upkeep import upkeep

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
WorkflowOf: TypeAlias = Callable[[Context, *Ts], Awaitable[T]]
"""A Workflow, by its positional arguments. Its ParamSpec would leave no room for options.

mypy does not see that `*arguments: Any` covers `*Ts`, hence the ignores below.
"""


def open_host(
    store: str,
    *,
    model: ModelLike | None = None,
    deps: Callable[[Any], Any] | None = None,
    embeddings: object | None = None,
    temporal: str | None = None,
    hooks: Sequence[Hook] = (),
) -> Host:
    """What a Runtime stands on. The command line works with it directly."""
    resources = Resources(store, model, deps, embeddings, hooks)
    return Host(resources) if temporal is None else TemporalHost(resources, temporal)


class Runtime:
    """The way to start, submit, find and serve the runs of one store.

    One may be shared by threads, tasks and forked processes. It opens nothing until used.

    `model` serves the agents that name none. `deps` turns a run's JSON `deps` into live objects
    for its tools; it may be async, and may yield, to clean up afterwards. `embeddings` lets search
    rank by meaning. With `temporal`, the address of a Temporal server, workers do all the work.
    `hooks` hold for every agent, before its own.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] = DEFAULT_STORE,
        *,
        model: ModelLike | None = None,
        deps: Callable[[Any], Any] | None = None,
        embeddings: object | None = None,
        temporal: str | None = None,
        hooks: Sequence[Hook] = (),
    ) -> None:
        self._host = open_host(
            os.fspath(store),
            model=model,
            deps=deps,
            embeddings=embeddings,
            temporal=temporal,
            hooks=hooks,
        )
        self._submitted: dict[str, Target] = {}

    @overload
    def run(self, target: Agent[T], task: str, /, **options: Unpack[Options]) -> Run[T]: ...
    @overload
    def run(
        self,
        target: WorkflowOf[*Ts, T],
        /,
        *arguments: *Ts,
        **options: Unpack[Options],
    ) -> Run[T]: ...
    def run(  # type: ignore[misc]
        self, target: Any, /, *arguments: Any, **options: Unpack[Options]
    ) -> Run:
        """Run an agent on a task, or a workflow on its arguments, as far as it can go.

        The same call with the same id resumes the run, or gives its stored answer at no cost.
        """
        run = run_sync(self.arun(target, *arguments, **options), instead="runtime.arun(...)")
        return Run(self._host, run.id, target, drives=True, first=run._first)

    @overload
    async def arun(
        self, target: Agent[T], task: str, /, **options: Unpack[Options]
    ) -> AsyncRun[T]: ...
    @overload
    async def arun(
        self,
        target: WorkflowOf[*Ts, T],
        /,
        *arguments: *Ts,
        **options: Unpack[Options],
    ) -> AsyncRun[T]: ...
    async def arun(  # type: ignore[misc]
        self, target: Any, /, *arguments: Any, **options: Unpack[Options]
    ) -> AsyncRun:
        describe = partial(new_run, target, arguments, options)
        new = await asyncio.to_thread(describe) if options.get("files") else describe()
        return await start(self._host, target, new)

    @overload
    def submit(self, target: Agent[T], task: str, /, **options: Unpack[Options]) -> Run[T]: ...
    @overload
    def submit(
        self,
        target: WorkflowOf[*Ts, T],
        /,
        *arguments: *Ts,
        **options: Unpack[Options],
    ) -> Run[T]: ...
    def submit(  # type: ignore[misc]
        self, target: Any, /, *arguments: Any, **options: Unpack[Options]
    ) -> Run:
        """Queue a run for a worker, and return at once. An id that exists is left as it is."""
        new = new_run(target, arguments, options)
        first = self._host.enqueue(target, new)
        self._submitted[target.name] = target
        return Run(self._host, new.id, target, first=first)

    @overload
    async def asubmit(
        self, target: Agent[T], task: str, /, **options: Unpack[Options]
    ) -> AsyncRun[T]: ...
    @overload
    async def asubmit(
        self,
        target: WorkflowOf[*Ts, T],
        /,
        *arguments: *Ts,
        **options: Unpack[Options],
    ) -> AsyncRun[T]: ...
    async def asubmit(  # type: ignore[misc]
        self, target: Any, /, *arguments: Any, **options: Unpack[Options]
    ) -> AsyncRun:
        run = await asyncio.to_thread(lambda: self.submit(target, *arguments, **options))
        return AsyncRun(self._host, run.id, target, first=run._first)

    @overload
    def get(self, id: str, target: Agent[T] | Workflow[..., T]) -> Run[T]: ...
    @overload
    def get(self, id: str, target: None = None) -> Run: ...
    def get(self, id: str, target: Target | None = None) -> Run:
        """A run's handle. With its agent or workflow, the answer has its type, and is not JSON."""
        return find(self._host, id, target)

    @overload
    async def aget(self, id: str, target: Agent[T] | Workflow[..., T]) -> AsyncRun[T]: ...
    @overload
    async def aget(self, id: str, target: None = None) -> AsyncRun: ...
    async def aget(self, id: str, target: Target | None = None) -> AsyncRun:
        run = await asyncio.to_thread(find, self._host, id, target)
        return AsyncRun(self._host, run.id, target)

    def runs(
        self,
        *,
        status: str | None = None,
        limit: int = 100,
        tenant: str | None = None,
        before: str | None = None,
    ) -> list[Run]:
        """Newest first. For the next page, give the id of the last as `before`."""
        found = self._host.store.runs(status, limit, tenant, before)
        return [Run(self._host, run.id) for run in found]

    def events(
        self, after: int = 0, *, tenant: str | None = None, follow: bool = True
    ) -> Iterator[Event]:
        """The events of all runs since a cursor, each once, and with `follow` all that come."""
        return events(self._host.store, Place(after, tenant=tenant), follow=follow)

    def aevents(
        self, after: int = 0, *, tenant: str | None = None, follow: bool = True
    ) -> AsyncIterator[Event]:
        return aevents(self._host.store, Place(after, tenant=tenant), follow=follow)

    def approvals(self, *, tenant: str | None = None) -> list[Approval]:
        """The inbox: what all runs wait for a person to decide or to answer, oldest first."""
        return open_approvals(self._host.store.db, tenant)

    async def aapprovals(self, *, tenant: str | None = None) -> list[Approval]:
        return await asyncio.to_thread(self.approvals, tenant=tenant)

    def schedule(
        self,
        name: str,
        target: Target,
        /,
        *arguments: Any,
        cron: str,
        timezone: str = "UTC",
        **options: Unpack[Options],
    ) -> Schedule:
        """Have workers start a run at each time of a cron line. The same name replaces it."""
        made = self._host.schedule(name, target, arguments, cron, timezone, options)
        self._submitted[target.name] = target
        return made

    def schedules(self, *, tenant: str | None = None) -> list[Schedule]:
        """By name."""
        return schedules.listed(self._host.store, tenant)

    def unschedule(self, name: str) -> None:
        """Remove a schedule. The runs that it has started stay."""
        schedules.remove(self._host.store, name)

    def set_budget(
        self, tenant: str, dollars: float | None, *, per: Literal["day", "month"] = "month"
    ) -> None:
        """Cap what all of a tenant's runs may cost in a day or a month, in UTC. None lifts it."""
        tenants.set_budget(self._host.store, tenant, dollars, per)

    def spent(self, tenant: str) -> float:
        """Dollars in the current period of the tenant's budget, or with none in this month."""
        return tenants.spent(self._host.store, tenant)

    def purge(self, tenant: str) -> None:
        """Cancel a tenant's runs, and remove all that it has but its budget and its spending."""
        erasure.purge(self._host.store, tenant)

    def work(
        self,
        *targets: Target | ModuleType,
        concurrency: int | None = None,
        until_idle: bool = False,
    ) -> None:
        """Serve the runs of these agents, workflows and modules.

        With none, serve those of the main module, and those submitted here. `concurrency` counts
        runs, 4 by default; with Temporal it counts agents, 16 by default. SIGTERM drains.
        """
        signals = Signals("queued")
        with signals.handled():
            run_sync(
                self._work(targets, concurrency, until_idle, signals), instead="runtime.awork()"
            )

    async def awork(
        self,
        *targets: Target | ModuleType,
        concurrency: int | None = None,
        until_idle: bool = False,
    ) -> None:
        """As `work`, but it leaves signals alone: cancel it, and its runs return to the queue."""
        await self._work(targets, concurrency, until_idle, Signals("queued"))

    def as_graph(self, target: Target, /, **options: Unpack[Options]) -> Any:
        """The agent or workflow as a compiled LangGraph graph, with `messages` in and out."""
        from jitney.orchestrator.serving.as_graph import as_graph

        return as_graph(self._host, target, options)

    def as_app(
        self, target: Target, /, *, authorize: Callable[[Any], Any], concurrency: int = 32
    ) -> Any:
        """The agent or workflow as an ASGI app that speaks AG-UI, for a chat window.

        `authorize` takes the Starlette request. It raises, or returns the run's options with `user`
        and `trusted`. The app works on up to `concurrency` runs itself, beside any workers.
        """
        for module in ("ag_ui", "sse_starlette"):
            require(module, "web")
        from jitney.orchestrator.serving.ag_ui.app import ChatApp

        return ChatApp(self._host, target, authorize, concurrency)

    def close(self) -> None:
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    async def _work(
        self,
        sources: tuple[object, ...],
        concurrency: int | None,
        until_idle: bool,
        signals: Signals,
    ) -> None:
        concurrency = self._host.concurrency if concurrency is None else concurrency
        if concurrency < 1:
            raise UsageError("A worker's concurrency must be 1 or more.")
        targets = by_name(sources or [sys.modules["__main__"], list(self._submitted.values())])
        async with upkeep(self._host.store, [DEFAULT_NAME, *targets]):
            await self._host.work(targets, concurrency, until_idle, signals)
