"""Python functions as tools."""

import inspect
import re
import typing
from collections.abc import AsyncIterable, Callable, Generator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, TypeVar, overload

from jitney.agents.blocks import Json
from jitney.agents.checks import check_duration, check_positive
from jitney.agents.tool_output import Output
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.results import as_output, collected
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError, UsageError

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "__jitney_tool__"
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *, read_only: bool = ..., idempotent: bool = ..., approval: bool = ..., timeout: float = ...
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    read_only: bool = False,
    idempotent: bool = False,
    approval: bool = False,
    timeout: float | None = None,
) -> F | Callable[[F], F]:
    """Say how a function behaves as a tool. It stays a plain function.

    An unmarked tool is taken to have side effects: it runs alone, and never twice. A `read_only`
    tool runs beside others, and again after a crash. An `idempotent` one runs again after a
    crash, with the same idempotency key. One with `approval` waits for a person.
    """
    check_positive(SimpleNamespace(timeout=timeout), "timeout")
    check_duration("timeout", timeout)
    traits = {"read_only": read_only, "idempotent": idempotent, "approval": approval}

    def mark(function: F) -> F:
        setattr(function, _MARK, traits | {"timeout": timeout})
        return function

    return mark(function) if function else mark


def as_tool(source: object) -> Tool:
    """Whatever `Agent(tools=...)` takes."""
    if isinstance(source, Tool):
        return source
    if hasattr(source, "ainvoke"):
        from jitney.agents.tools.langchain import from_langchain

        return from_langchain(source)
    if not callable(source):
        raise UsageError(f"A tool is a typed function or a LangChain tool, not {source!r:.80}.")
    return replace(_from_function(source), **getattr(source, _MARK, {}))


def name_and_approval(source: Any) -> tuple[str, bool]:
    """A tool's name and whether it is marked for approval, without the cost of its schema."""
    if isinstance(source, Tool):
        return source.name, source.approval
    if hasattr(source, "ainvoke"):
        return getattr(source, "name", None) or type(source).__name__, False
    return _name(source), getattr(source, _MARK, {}).get("approval", False)


def type_hints(function: Callable[..., Any], *, strict: bool = False) -> dict[str, Any]:
    """Unless `strict`, an annotation that cannot be resolved is left out."""
    inner = _unwrapped(function)
    inner = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
    hints: dict[str, Any] = {}
    for name, annotation in getattr(inner, "__annotations__", {}).items():
        holder = SimpleNamespace(__annotations__={name: annotation})
        try:
            hints |= typing.get_type_hints(holder, inner.__globals__, include_extras=True)
        except NameError as error:
            if strict and name != "return":
                raise UsageError(
                    f"The annotations of {_name(function)} cannot be read: {error}. "
                    "Define or import that name at the top level of its module."
                ) from error
    return hints


def context_arguments(hints: dict[str, Any], context: ToolContext) -> dict[str, ToolContext]:
    return {name: context for name, hint in hints.items() if hint is ToolContext}


def validation_problems(error: Any) -> str:
    """A pydantic ValidationError in one line."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'the value'}: {problem['msg']}"
        for problem in error.errors()[:8]
    )


def _from_function(function: Callable[..., Any]) -> Tool:
    import docstring_parser
    import pydantic
    from pydantic.fields import FieldInfo

    name = _name(function)
    hints = type_hints(function, strict=True)
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot be a tool's name. Use a function with a plain name.")
    doc = docstring_parser.parse(inspect.getdoc(_unwrapped(function)) or "")
    described = {parameter.arg_name: parameter.description for parameter in doc.params}
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if hints.get(parameter.name) is not ToolContext and parameter.name not in bound
    ]
    if any(p.kind not in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters):
        raise UsageError(f"The tool {name} must take its arguments by name, with no * or **.")
    # Aliases let a parameter have a name that pydantic keeps for itself, such as `schema`.
    fields: dict[str, Any] = {}
    for parameter in parameters:
        options: dict[str, Any] = {"alias": parameter.name}
        hint = hints.get(parameter.name, Any)
        if isinstance(parameter.default, FieldInfo):
            hint = Annotated[hint, parameter.default]
        elif parameter.default is not parameter.empty:
            options["default"] = parameter.default
        if described.get(parameter.name):
            options["description"] = described[parameter.name]
        fields[f"field_{parameter.name}"] = (hint, pydantic.Field(**options))
    try:
        model = pydantic.create_model(name, **fields)
        schema = _without_titles(model.model_json_schema())
    except pydantic.PydanticUserError as error:
        raise UsageError(
            f"The tool {name} has a parameter that JSON cannot fill. For your own objects, "
            "take a ToolContext and use its deps."
        ) from error

    async def run(arguments: Json, context: ToolContext) -> Output:
        try:
            values = {k.removeprefix("field_"): v for k, v in model.model_validate(arguments)}
        except pydantic.ValidationError as error:
            raise ToolError(f"Invalid arguments. {validation_problems(error)}") from error
        values |= context_arguments(hints, context)
        return await _output_of(partial(function, **values), context.idempotency_key)

    description = (doc.description or name).strip()
    return Tool(name, description, schema, run, sees_key=ToolContext in hints.values())


async def _output_of(function: Callable[[], Any], key: str) -> Output:
    def in_thread() -> object:
        # A cursor can be read only in the thread that made it.
        result = function()
        is_async = inspect.isawaitable(result) or isinstance(result, AsyncIterable)
        return result if is_async else as_output(result)

    result = await invoke(function if inspect.iscoroutinefunction(function) else in_thread, key)
    if isinstance(result, AsyncIterable):
        result = await invoke(partial(collected, result), key)
    if isinstance(result, Generator):
        result = await invoke(partial(as_output, result), key)
    return result if isinstance(result, Output) else as_output(result)


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, partial) else function


def _name(function: Callable[..., Any]) -> str:
    inner = _unwrapped(function)
    return str(getattr(inner, "__name__", type(inner).__name__))


def _without_titles(schema: Json) -> Json:
    """pydantic's titles only repeat the names, and each costs tokens in every request."""
    for part in (schema, *schema.get("$defs", {}).values()):
        for holder in (part, *part.get("properties", {}).values()):
            holder.pop("title", None)
    return schema
