"""Workflows: ordinary async functions whose work is recorded by key."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar, overload

from jitney.agents.agent import Agent
from jitney.agents.tools.function import context_arguments, invoke, type_hints
from jitney.graphs.finding import Finding
from jitney.graphs.values import fingerprint, from_stored, to_stored
from jitney.memory_store.errors import JitneyError, UsageError

if TYPE_CHECKING:
    from jitney.graphs.replay import Replay

P = ParamSpec("P")
T = TypeVar("T")
OnFailure = Literal["raise", "keep"]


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
        within = ctx._within(f"{self.name}-{fingerprint([args, kwargs])[:6]}")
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
        async with replay.working():
            context = replay.execution.tool_context("", f"step:{full}:{arguments}")
            result = await invoke(function, *args, **kwargs, **context_arguments(hints, context))
            try:
                stored = to_stored(result, hint)
            except ValueError as error:
                raise UsageError(
                    f"The result of step {full!r} cannot be stored: {error}. Return JSON, or "
                    "give the function a return type that pydantic can restore."
                ) from error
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
        findings = await replay.gather(
            replay.run_agent(full, name, agent, brief, inputs, retries, slots)
            for name, brief in briefs.items()
        )
        _judge(full, findings, on_failure)
        return dict(zip(briefs, findings, strict=True))

    async def approve(self, key: str, question: str) -> Any:
        """Wait, with no process alive, for a person. Returns their edit, or raises Rejected."""
        replay, full = self._replay, self._claim(key)
        record, arguments = replay.execution.record, fingerprint(question)
        if not replay.recorded(full, arguments):
            async with replay.working():
                record.steps.record(full, arguments)
        decision = record.inbox.ask(json.dumps([full, arguments]), "", question)
        if decision is None:
            await replay.park()
        if not decision.approved:
            raise Rejected(
                f"{full!r} was rejected" + (f": {decision.reason}" if decision.reason else ".")
            )
        return decision.edit

    def _claim(self, key: str) -> str:
        if not isinstance(key, str) or not key.strip():
            raise UsageError(f"The first argument is a key, such as 'review', not {key!r:.60}.")
        full = self._prefix + key
        if full in self._replay.keys:
            raise UsageError(f"The key {full!r} is used twice. In a loop, put the item in the key.")
        self._replay.keys.add(full)
        return full

    def _within(self, name: str) -> "Context":
        return Context(self._replay, f"{self._prefix}{name}/")


def _judge(key: str, findings: list[Finding], on_failure: OnFailure) -> None:
    failed = [finding for finding in findings if finding.status == "failed"]
    if failed and on_failure == "raise":
        raise AgentFailed(key, failed)
