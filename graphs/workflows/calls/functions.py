"""A function as a step of a workflow."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from jitney.agents.tools.function import context_arguments, type_hints
from jitney.agents.tools.invoke import invoke
from jitney.errors import UsageError
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.values.step_arguments import StepArguments
from jitney.graphs.values.stored import fits, from_stored, stale_result, to_stored
from jitney.graphs.workflows.claims import Claims
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.codec import digest
from jitney.memory_store.run.history import Start, begun_key

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner


async def function_step(
    claims: Claims,
    key: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    deps: object,
) -> Any:
    """The function's result, as every pass gets it."""
    _check_is_function(key, function)
    history = claims.history
    is_plain = isinstance(function, FunctionType) and not function.__closure__
    hints, hint = (_annotations_of_plain if is_plain else _annotations)(function)
    arguments = history.kept_arguments(key, fingerprint([args, kwargs]))
    ending = history.ending("step", key, arguments)
    is_retried = ending and ending.outcome == "value" and ending.generation < history.generation
    if ending and is_retried and not fits(ending.detail, hint):
        ending = None
    generation = ending.generation if ending else history.generation
    work = Work("step", key, arguments, generation, ending)
    if work.may_run:
        origin = history.origin(key, arguments)
        begun = history.start(begun_key(key))
        given = StepArguments(args, kwargs, deps)
        work.do = partial(_call, key, origin, begun, function, given, hints, hint)
    stored = await claims.perform(work)
    try:
        return from_stored(stored, hint)
    except ValueError as error:
        raise stale_result(key, error) from error


async def _call(
    key: str,
    origin: str,
    begun: Start | None,
    function: Callable[..., Any],
    given: StepArguments,
    hints: dict[str, Any],
    hint: Any,
    runner: "Runner",
) -> Done:
    execution = runner.execution
    context = execution.tool_context("", origin)
    if begun:
        context = replace(context, idempotency_key=digest([*begun.detail, origin]))
    elif context_arguments(hints, context):  # it can see its key, which a fork must then keep
        own = Start("", 0, [execution.run.id, execution.run.created])
        await execution.record.off_loop(execution.record.history.note, begun_key(key), own)
    call = partial(function, *given.args, **given.kwargs, **context_arguments(hints, context))
    result = await invoke(call, context.idempotency_key)
    given.check_unchanged(key, result)
    return Done(_storable(key, result, hint))


def _annotations(function: Callable[..., Any]) -> tuple[dict[str, Any], Any]:
    """Those of its parameters, and that of its result."""
    hints = type_hints(function)
    return hints, hints.pop("return", Any)


_annotations_of_plain = lru_cache(maxsize=256)(_annotations)
"""For a function with no closure. Another may hold objects that should not be kept."""


def _check_is_function(key: str, function: object) -> None:
    if callable(function):
        return
    if hasattr(function, "ainvoke"):
        raise UsageError(
            f"The step {key!r} takes a function or a compiled graph, not a "
            f"{type(function).__name__}. Make it a graph's node, so that its calls are billed."
        )
    raise UsageError(
        f"The step {key!r} takes a function, not {function!r:.60}. Do not call it: "
        "write ctx.step(key, function, argument), not ctx.step(key, function(argument))."
    )


def _storable(key: str, result: object, hint: Any) -> Any:
    try:
        return to_stored(result, hint)
    except ValueError as error:
        raise UsageError(
            f"The result of step {key!r} cannot be stored: {error}. Return data, such as JSON, a "
            "dataclass or a pydantic model, and name its type in the function's annotation."
        ) from error
