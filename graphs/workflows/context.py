"""Workflows: ordinary async functions whose work is recorded by key."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from copy import copy
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from jitney.agents.agent import Agent
from jitney.agents.compiled import CompiledGraph, is_graph
from jitney.agents.tools.function import context_arguments, type_hints
from jitney.agents.tools.invoke import invoke
from jitney.errors import Rejected, UsageError
from jitney.graphs.finding import Finding
from jitney.graphs.workflows.agent_tasks import AgentCall
from jitney.graphs.workflows.approval_steps import approval_work
from jitney.graphs.workflows.fingerprints import fingerprint
from jitney.graphs.workflows.signal_steps import signal_work
from jitney.graphs.workflows.step_arguments import StepArguments
from jitney.graphs.workflows.timers import When, time_limit, timer_work
from jitney.graphs.workflows.unfinished import OnFailure, raise_if_unfinished
from jitney.graphs.workflows.values import fits, from_stored, stale_result, to_stored
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.steps import Ending, Step
from jitney.memory_store.run.waits import Decision

if TYPE_CHECKING:
    from jitney.graphs.workflows.agent_steps import AgentSteps
    from jitney.graphs.workflows.scheduler import Scheduler

P = ParamSpec("P")
T = TypeVar("T")
OnChange = Literal["fail", "keep"]
_inside_step: "ContextVar[tuple[Scheduler, str] | None]" = ContextVar("step", default=None)


class Workflow(Generic[P, T]):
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
        self.function, self.name, self.on_change = function, function.__name__, on_change
        update_wrapper(self, function)

    async def __call__(self, ctx: "Context", /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run inside another workflow, with keys of its own for these arguments."""
        within = ctx._within(f"{self.name}-{fingerprint([args, kwargs])[:12]}")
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


class Context:
    """What a workflow does its work through. A key may be used once in a run."""

    def __init__(self, scheduler: "Scheduler", agents: "AgentSteps") -> None:
        self._scheduler = scheduler
        self._agents = agents
        self._prefix = ""
        self._waits_given_up: Counter[str] = Counter()
        """How often the wait for each signal has been cancelled. Inner workflows share it."""

    @property
    def run_id(self) -> str:
        return self._scheduler.execution.run.id

    @property
    def deps(self) -> Any:
        """What the runtime's `deps` factory made for this run."""
        return self._scheduler.execution.deps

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
        scheduler, history, full = self._scheduler, self._scheduler.history, self._claim(key)
        if isinstance(function, Workflow):
            return await function.function(self._within(key), *args, **kwargs)
        if is_graph(function):
            from jitney.graphs.workflows.graph_steps import graph_step  # it imports LangGraph

            enter = partial(_inside_step.set, (scheduler, full))
            return await graph_step(scheduler, full, function, args, kwargs, enter)
        if not callable(function) and hasattr(function, "ainvoke"):
            raise UsageError(
                f"The step {full!r} takes a function or a compiled graph, not a "
                f"{type(function).__name__}. Make it a graph's node, so that its calls are billed."
            )
        if not callable(function):
            raise UsageError(
                f"The step {full!r} takes a function, not {function!r:.60}. Do not call it: "
                "write ctx.step(key, function, argument), not ctx.step(key, function(argument))."
            )
        hints = type_hints(function)
        arguments = history.kept_arguments(full, fingerprint([args, kwargs]), or_ending=True)
        hint = hints.pop("return", Any)
        ending = history.ending(full, arguments)
        if (step := history.matching_step(full, arguments)) and not ending:  # of format 1
            ending = Ending(arguments, step.generation, "value", is_loose=True)
        ending = ending or history.format_1_ending(full, arguments)
        if step and step.generation < history.generation and not fits(step.value, hint):
            ending = None
        # Work that was cancelled is done after all if new code no longer cancels it.
        may_run = not ending or ending.outcome == "cancelled"
        given = StepArguments(args, kwargs, self.deps) if may_run else None

        async def do() -> Done:
            assert given
            _inside_step.set((scheduler, full))
            context = scheduler.execution.tool_context("", f"step:{full}:{arguments}")
            call = partial(
                function, *given.args, **given.kwargs, **context_arguments(hints, context)
            )
            result = await invoke(call, context.idempotency_key)
            given.check_unchanged(full, result)
            return Done(step=Step(arguments, history.generation, _storable(full, result, hint)))

        generation = ending.generation if ending else history.generation
        await scheduler.perform(Work(full, arguments, generation, ending, do))
        step = history.step(full)
        try:
            return from_stored(step and step.value, hint)
        except ValueError as error:
            raise stale_result(full, error) from error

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
        recorded = await self._scheduler.perform(self._agents.work(call))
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
        on_failure: OnFailure | None = None,
    ) -> dict[str, Finding[T]]:
        """Run the agent on each brief, side by side. One's failure never stops the others.

        Once all have ended, it raises AgentFailed for those that are failed or partial, unless
        `on_failure` is "keep".
        """
        full = self._claim(key)
        if not isinstance(briefs, Mapping):
            raise UsageError(f"The briefs of {full!r} are a dict, from a name to its brief.")
        briefs = dict(briefs)
        policy: OnFailure = "raise" if on_failure is None else on_failure
        call = AgentCall(full, agent, briefs, inputs, retries, policy, concurrency)
        recorded = await self._scheduler.perform(self._agents.work(call))
        findings = {name: self._agents.finding(full, name, agent) for name in briefs}
        raise_if_unfinished(full, list(findings.values()), on_failure, recorded)
        return findings

    async def approve(self, key: str, question: str) -> Any:
        """Wait, with no process alive, for a person. Returns their edit, or raises Rejected."""
        full = self._claim(key)
        work = approval_work(self._scheduler, full, question)
        decision = Decision(**await self._scheduler.perform(work))
        if not decision.approved:
            raise Rejected(
                f"{full!r} was rejected" + (f": {decision.reason}" if decision.reason else ".")
            )
        return decision.edit

    async def sleep(self, key: str, when: When) -> None:
        """Wait, with no process alive, for some seconds or a timedelta, or until a datetime."""
        await self._scheduler.perform(timer_work(self._scheduler.history, self._claim(key), when))

    def timeout(self, key: str, when: When) -> AbstractAsyncContextManager[None]:
        """As `asyncio.timeout`, but its time runs on while the run is paused or no process lives.

        When the time is up, the block is cancelled and raises TimeoutError.
        """
        return time_limit(self._scheduler, self._claim(key), when)

    async def receive(self, key: str) -> Any:
        """Wait, with no process alive, for `run.signal(key, value)`. Returns the value, as JSON.

        If a timeout or a cancel ends the wait, the same key may be waited for again.
        """
        scheduler = self._scheduler
        signal = self._full(key)
        earlier = self._waits_given_up[signal]
        claimed = self._claim(f"{key} (wait {earlier + 1})" if earlier else key)
        work = signal_work(scheduler.execution.record, scheduler.history, signal, claimed)
        try:
            return await scheduler.perform(work)
        except asyncio.CancelledError:
            self._waits_given_up[signal] += 1
            raise

    def _full(self, key: str) -> str:
        if not isinstance(key, str) or not key.strip():
            raise UsageError(f"The first argument is a key, such as 'review', not {key!r:.60}.")
        return self._prefix + key

    def _claim(self, key: str) -> str:
        full = self._full(key)
        if (inside := _inside_step.get()) and inside[0] is self._scheduler:
            raise UsageError(
                f"{full!r} is used inside the step {inside[1]!r}. A function that takes ctx is a "
                "workflow: mark it with @workflow."
            )
        self._scheduler.use_key(full)
        return full

    def _within(self, name: str) -> "Context":
        inner = copy(self)
        inner._prefix = f"{self._prefix}{name}/"
        return inner


def _storable(key: str, result: object, hint: Any) -> Any:
    try:
        return to_stored(result, hint)
    except ValueError as error:
        raise UsageError(
            f"The result of step {key!r} cannot be stored: {error}. Return data, such as JSON, a "
            "dataclass or a pydantic model, and name its type in the function's annotation."
        ) from error
