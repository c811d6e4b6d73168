"""Workflows: ordinary async functions whose work is recorded by key."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextvars import ContextVar
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from jitney.agents.agent import Agent
from jitney.agents.tools.function import context_arguments, type_hints
from jitney.agents.tools.invoke import invoke
from jitney.errors import JitneyError, UsageError
from jitney.graphs.finding import Finding
from jitney.graphs.workflows.values import fingerprint, from_stored, to_stored

if TYPE_CHECKING:
    from jitney.graphs.workflows.scheduler import Replay

P = ParamSpec("P")
T = TypeVar("T")
OnFailure = Literal["raise", "keep"]
_inside_step: "ContextVar[tuple[Replay, str] | None]" = ContextVar("step", default=None)


class AgentFailed(JitneyError):
    """An agent of a workflow failed, under `on_failure="raise"`."""

    def __init__(self, key: str, findings: list[Finding]) -> None:
        more = f" (and {len(findings) - 1} more)" if findings[1:] else ""
        super().__init__(f"In {key!r}, {findings[0].agent} failed{more}: {findings[0].cause}")
        self.findings = findings


class Rejected(JitneyError):
    """A person rejected what `ctx.approve` asked."""


class Workflow(Generic[P, T]):
    def __init__(self, function: "Callable[Concatenate[Context, P], Awaitable[T]]") -> None:
        if not inspect.iscoroutinefunction(function):
            raise UsageError(
                f"@workflow takes an async function. Write `async def {function.__name__}`."
            )
        self.function, self.name = function, function.__name__
        update_wrapper(self, function)

    async def __call__(self, ctx: "Context", /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run inside another workflow, with keys of its own for these arguments."""
        within = ctx._within(f"{self.name}-{fingerprint([args, kwargs])[:12]}")
        return await self.function(within, *args, **kwargs)


def workflow(function: "Callable[Concatenate[Context, P], Awaitable[T]]") -> Workflow[P, T]:
    """Make a workflow of `async def name(ctx, ...)`.

    After a crash it runs again from the top, and each key that was recorded gives its result at
    once. So whatever has an effect, or may differ next time, belongs in a step.
    """
    return Workflow(function)


class Context:
    """What a workflow does its work through. A key may be used once in a run."""

    def __init__(self, replay: "Replay", prefix: str = "") -> None:
        self._replay, self._prefix = replay, prefix

    @property
    def run_id(self) -> str:
        return self._replay.execution.run.id

    @property
    def deps(self) -> Any:
        """What the runtime's `deps` factory made for this run."""
        return self._replay.execution.deps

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
    async def step(
        self, key: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Call a function once. Its result is stored as JSON, and restored by its return type."""
        replay, full = self._replay, self._claim(key)
        if isinstance(function, Workflow):
            return await function.function(self._within(key), *args, **kwargs)
        hints, arguments = type_hints(function), fingerprint([args, kwargs])
        hint = hints.pop("return", Any)
        if recorded := replay.recorded(full, arguments):
            return from_stored(recorded.value, hint)
        context = replay.execution.tool_context("", f"step:{full}:{arguments}")
        call = partial(function, *args, **kwargs, **context_arguments(hints, context))
        async with replay.remembering(full, arguments, Exception), replay.working():
            token = _inside_step.set((replay, full))
            try:
                result = await invoke(call, context.idempotency_key)
            finally:
                _inside_step.reset(token)
            stored = _storable(full, result, hint)
            replay.execution.record.steps.record(full, arguments, stored)
        return from_stored(stored, hint)

    async def run(
        self,
        key: str,
        agent: Agent,
        task: str,
        *,
        inputs: object = None,
        retries: int = 0,
        on_failure: OnFailure = "raise",
    ) -> Finding:
        """Have an agent do a task. `inputs` are findings or values, which it gets as paths."""
        full = self._claim(key)
        self._replay.check(full, agent, [task], on_failure)
        async with self._replay.remembering(full, fingerprint(task)):
            finding = await self._replay.run_agent(full, None, agent, task, inputs, retries)
        _judge(full, [finding], on_failure)
        return finding

    async def map(
        self,
        key: str,
        agent: Agent,
        briefs: Mapping[str, str],
        *,
        inputs: object = None,
        concurrency: int | None = None,
        retries: int = 0,
        on_failure: OnFailure = "keep",
    ) -> dict[str, Finding]:
        """Run the agent on each brief, side by side. One's failure never stops the others."""
        replay, full = self._replay, self._claim(key)
        if not (isinstance(briefs, Mapping) and all(isinstance(name, str) for name in briefs)):
            raise UsageError(f"The briefs of {full!r} are a dict, from a name to its brief.")
        if concurrency is not None and concurrency < 1:
            raise UsageError(f"The concurrency of {full!r} must be 1 or more.")
        replay.check(full, agent, list(briefs.values()), on_failure)
        slots = asyncio.Semaphore(concurrency or len(briefs))
        async with replay.remembering(full, fingerprint(briefs)):
            findings = await replay.gather(
                replay.run_agent(full, name, agent, brief, inputs, retries, slots)
                for name, brief in briefs.items()
            )
        _judge(full, findings, on_failure)
        return dict(zip(briefs, findings, strict=True))

    async def approve(self, key: str, question: str) -> Any:
        """Wait, with no process alive, for a person. Returns their edit, or raises Rejected."""
        full = self._claim(key)
        decision = await self._replay.ask(full, question)
        if not decision.approved:
            raise Rejected(
                f"{full!r} was rejected" + (f": {decision.reason}" if decision.reason else ".")
            )
        return decision.edit

    def _claim(self, key: str) -> str:
        if not isinstance(key, str) or not key.strip():
            raise UsageError(f"The first argument is a key, such as 'review', not {key!r:.60}.")
        full = self._prefix + key
        if (inside := _inside_step.get()) and inside[0] is self._replay:
            raise UsageError(
                f"{full!r} is used inside the step {inside[1]!r}. A function that takes ctx is a "
                "workflow: mark it with @workflow."
            )
        self._replay.claim(full)
        return full

    def _within(self, name: str) -> "Context":
        return Context(self._replay, f"{self._prefix}{name}/")


def restored_arguments(target: Workflow[..., Any], stored: list[Any]) -> list[Any]:
    """A run's JSON arguments, as the workflow's annotations would have them."""
    hints = type_hints(target.function)
    names = list(inspect.signature(target.function).parameters)[1:]
    names += names[-1:] * len(stored)  # *args
    return [from_stored(v, hints.get(name, Any)) for v, name in zip(stored, names, strict=False)]


def _storable(key: str, result: object, hint: Any) -> Any:
    try:
        return to_stored(result, hint)
    except ValueError as error:
        raise UsageError(
            f"The result of step {key!r} cannot be stored: {error}. Return JSON, or give the "
            "function a return type that pydantic can restore."
        ) from error


def _judge(key: str, findings: list[Finding], on_failure: OnFailure) -> None:
    failed = [finding for finding in findings if finding.status == "failed"]
    if failed and on_failure == "raise":
        raise AgentFailed(key, failed)
