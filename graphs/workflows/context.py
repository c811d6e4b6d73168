"""Workflows: ordinary async functions whose work is recorded by key."""

import asyncio
import inspect
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from copy import copy
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from jitney.agents.agent import Agent
from jitney.agents.compiled import CompiledGraph, is_graph
from jitney.errors import Rejected, UsageError
from jitney.graphs.agent.finding import Finding
from jitney.graphs.child_runs import ChildCall
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.workflows.calls.agent_tasks import AgentCall
from jitney.graphs.workflows.calls.approvals import approval_work
from jitney.graphs.workflows.calls.children import child_step
from jitney.graphs.workflows.calls.functions import function_step
from jitney.graphs.workflows.calls.signals import signal_work
from jitney.graphs.workflows.calls.timers import When, time_limit, timer_work
from jitney.graphs.workflows.calls.unfinished import (
    RAISE_BY_DEFAULT,
    OnFailure,
    raise_if_unfinished,
)
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.source_checks import check_approvals_are_not_conditions
from jitney.memory_store.run.waits import Decision

if TYPE_CHECKING:
    from jitney.graphs.workflows.calls.agents import AgentSteps

P = ParamSpec("P")
T = TypeVar("T")
OnChange = Literal["fail", "keep"]


class Workflow(Generic[P, T]):
    """An async function that `@workflow` has made runnable by a runtime."""

    def __init__(
        self,
        function: "Callable[Concatenate[Context, P], Awaitable[T]]",
        on_change: OnChange = "fail",
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise UsageError(
                f"@workflow takes an async function. Write `async def {function.__name__}`."
            )
        if on_change not in ("fail", "keep"):
            raise UsageError(f"on_change is 'fail' or 'keep', not {on_change!r}.")
        check_approvals_are_not_conditions(function)
        self.function = function
        self.name = function.__name__
        self.on_change = on_change
        update_wrapper(self, function)

    async def __call__(self, ctx: "Context", /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run inside another workflow, with keys of its own for these arguments."""
        within = ctx._within_call(self.name, fingerprint([args, kwargs])[:12])
        return await self.function(within, *args, **kwargs)


@overload
def workflow(
    function: "Callable[Concatenate[Context, P], Awaitable[T]]", *, on_change: OnChange = "fail"
) -> Workflow[P, T]: ...
@overload
def workflow(
    *, on_change: OnChange = "fail"
) -> "Callable[[Callable[Concatenate[Context, P], Awaitable[T]]], Workflow[P, T]]": ...
def workflow(function: Any = None, *, on_change: OnChange = "fail") -> Any:
    """Make a workflow of `async def name(ctx, ...)`.

    After a crash it runs again from the top, and each key that was recorded gives its result at
    once. So whatever has an effect, or may differ next time, belongs in a step.

    A key that is given other arguments than before fails the run. With `on_change="keep"` it keeps
    what it did with the old ones, so that a deploy may reword it.
    """
    if function is None:
        return partial(Workflow, on_change=on_change)
    return Workflow(function, on_change)


@dataclass
class RunAccess:
    """The part of its run that a workflow's function may see.

    Each owner gives it its own `deps`.
    """

    run_id: str
    deps: Any = None
    has_lent_deps: bool = False
    """The function has had `deps`, and may still hold them."""


class Context:
    """The object through which a workflow does its work. A key may be used once in a run."""

    def __init__(self, claims: Claims, agents: "AgentSteps", run: RunAccess) -> None:
        self._claims = claims
        self._agents = agents
        self._run = run
        self._prefix = ""
        self._waits_given_up: Counter[str] = Counter()
        """How often the wait for each signal has been cancelled. Inner workflows share it."""
        self._calls: Counter[str] = Counter()
        """How often each inner workflow has been called with no key."""

    @property
    def run_id(self) -> str:
        return self._run.run_id

    @property
    def deps(self) -> Any:
        """What the runtime's `deps` factory made for this run."""
        self._run.has_lent_deps |= self._run.deps is not None
        return self._run.deps

    @overload
    async def step(
        self,
        key: str,
        function: Callable[..., Coroutine[Any, Any, T]],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> T: ...
    @overload
    async def step(
        self, key: str, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> T: ...
    @overload
    async def step(
        self, key: str, function: CompiledGraph, input: Any, /, *, context: Any = None
    ) -> Any: ...
    async def step(self, key: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a function once, on a copy of its arguments. Every pass gets the same result.

        A compiled LangGraph graph is run on its input, and resumes at its last node.
        """
        full = self._claim(key)
        if isinstance(function, Workflow):
            return await function.function(self._within(key), *args, **kwargs)
        if is_graph(function):
            from jitney.graphs.workflows.calls.graphs import graph_step  # it imports LangGraph

            return await graph_step(self._claims, full, function, args, kwargs, self._run.deps)
        return await function_step(self._claims, full, function, args, kwargs, self._run.deps)

    async def run(
        self,
        key: str,
        agent: Agent[T],
        task: str,
        *,
        inputs: object = None,
        retries: int = 0,
        on_failure: OnFailure = "raise",
    ) -> Finding[T]:
        """Have an agent do a task. `inputs` are findings or values, which it gets as paths.

        Raises AgentFailed if it ends as failed or partial, unless `on_failure` is "keep".
        """
        full = self._claim(key)
        if not isinstance(task, str):
            raise UsageError(f"The task of {full!r} is one string, not {task!r:.60}.")
        call = AgentCall(full, agent, task, inputs, retries, on_failure)
        recorded = await self._claims.perform(self._agents.work(call))
        finding = self._agents.finding(full, None, agent)
        raise_if_unfinished(full, [finding], on_failure, recorded)
        return finding

    async def map(
        self,
        key: str,
        agent: Agent[T],
        briefs: Mapping[str, str],
        *,
        inputs: object = None,
        concurrency: int | None = None,
        retries: int = 0,
        on_failure: OnFailure = RAISE_BY_DEFAULT,
    ) -> dict[str, Finding[T]]:
        """Run the agent on each brief, side by side. One's failure never stops the others.

        Once all have ended, it raises AgentFailed for those that are failed or partial, unless
        `on_failure` is "keep".
        """
        full = self._claim(key)
        if not isinstance(briefs, Mapping):
            raise UsageError(f"The briefs of {full!r} are a dict, from a name to its brief.")
        briefs = dict(briefs)
        call = AgentCall(full, agent, briefs, inputs, retries, on_failure, concurrency)
        recorded = await self._claims.perform(self._agents.work(call))
        findings = {name: self._agents.finding(full, name, agent) for name in briefs}
        raise_if_unfinished(full, list(findings.values()), on_failure, recorded)
        return findings

    def each(
        self,
        key: str,
        agent: Agent[T],
        briefs: Mapping[str, str] | Iterable[tuple[str, str]],
        *,
        inputs: object = None,
        concurrency: int | None = None,
        retries: int = 0,
        on_failure: OnFailure = "raise",
    ) -> AsyncGenerator[tuple[str, Finding[T]], None]:
        """As `map`, but for `async for`: it gives each name and finding as the agent ends.

        It takes the briefs as it needs them. Leaving the loop cancels the agents that are left.
        """
        from jitney.graphs.workflows.calls.each import each  # it imports LangGraph

        call = AgentCall(self._claim(key), agent, {}, inputs, retries, on_failure, concurrency)
        return each(self._claims, self._agents, call, briefs)

    @overload
    async def child(self, key: str, target: Agent[T], task: str, /, **options: Any) -> T: ...
    @overload
    async def child(
        self, key: str, target: Workflow[..., T], /, *arguments: Any, **options: Any
    ) -> T: ...
    async def child(self, key: str, target: Any, /, *arguments: Any, **options: Any) -> Any:
        """Have an agent or a workflow done as a run of its own, under our caps. Returns its answer.

        `options` are those of `Runtime.run`. Raises JitneyError if it fails or is cancelled.
        """
        full = self._claim(key)
        if not isinstance(target, Agent | Workflow):
            raise UsageError(
                f"The child {full!r} takes an Agent or a @workflow function, not {target!r:.60}."
            )
        call = ChildCall(full, target, arguments, options)
        return await child_step(self._claims, self.run_id, call)

    async def apply(self, key: str, finding: Finding[Any]) -> list[str]:
        """Merge the draft of an agent that is done into the workspace. Returns the changed paths.

        Raises Conflict, and changes nothing, if others have since changed the same lines.
        """
        from jitney.graphs.workflows.calls.drafts import apply_work  # few workflows need it

        work = apply_work(self._claims.history, self._agents, self._claim(key), finding)
        return list(await self._claims.perform(work))

    async def approve(self, key: str, question: str) -> Any:
        """Wait, with no process alive, for a person. Returns their edit, or raises Rejected."""
        full = self._claim(key)
        work = approval_work(self._claims.history, full, question)
        decision = Decision(**await self._claims.perform(work))
        if not decision.approved:
            raise Rejected(
                f"{full!r} was rejected" + (f": {decision.reason}" if decision.reason else ".")
            )
        return decision.edit

    async def sleep(self, key: str, when: When) -> None:
        """Wait, with no process alive, for some seconds or a timedelta, or until a datetime."""
        await self._claims.perform(timer_work(self._claims.history, self._claim(key), when))

    def timeout(self, key: str, when: When) -> AbstractAsyncContextManager[None]:
        """As `asyncio.timeout`, but its time runs on while the run is paused or no process lives.

        When the time is up, the block is cancelled and raises TimeoutError.
        """
        return time_limit(self._claims, self._claim(key), when)

    async def receive(self, key: str) -> Any:
        """Wait, with no process alive, for `run.signal(key, value)`. Returns the value, as JSON.

        If a timeout or a cancel ends the wait, the same key may be waited for again.
        """
        signal = self._full(key)
        earlier = self._waits_given_up[signal]
        claimed = self._claim(f"{key} (wait {earlier + 1})" if earlier else key)
        work = signal_work(self._claims.history, signal, claimed)
        try:
            return await self._claims.perform(work)
        except asyncio.CancelledError:
            self._waits_given_up[signal] += 1
            raise

    def _full(self, key: str) -> str:
        if not isinstance(key, str) or not key.strip():
            raise UsageError(f"The first argument is a key, such as 'review', not {key!r:.60}.")
        return self._prefix + key

    def _claim(self, key: str) -> str:
        full = self._full(key)
        self._claims.use_key(full)
        return full

    def _within_call(self, name: str, arguments: str) -> "Context":
        """Raises UsageError for new arguments in the place of others: all would be done again."""
        history = self._claims.history
        called = f"{self._prefix}{name}"
        self._calls[called] += 1
        place = f"{called}\0call {self._calls[called]}"
        if not history.start(mark := f"{called}-{arguments}\0call"):
            before = history.start(place)
            if before and before.generation == history.generation and not history.keeps:
                raise UsageError(
                    f"The arguments of the workflow {called!r} differ from those of the last "
                    "attempt, so all its steps would run again. Compute them in a step. For a call "
                    f"that new code adds, give it a key: ctx.step(key, {name}, ...)."
                )
            history.add_note(mark, arguments)
            history.add_note(place, arguments)
        return self._within(f"{name}-{arguments}")

    def _within(self, name: str) -> "Context":
        inner = copy(self)
        inner._prefix = f"{self._prefix}{name}/"
        return inner
