"""The values at the two ends of a workflow's run: its arguments and its answer."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from jitney.agents.tools.function import type_hints
from jitney.errors import JitneyError
from jitney.graphs.values.stored import WrongType, from_stored, to_stored
from jitney.memory_store.run.history import Ending
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState

_ANSWER_KEY = "\0answer"
"""The key of the row that holds the answer exactly, if the run's own JSON does not."""

Function = Callable[..., Any]


def stored_arguments(function: Function, given: Sequence[object], plain: list[Any]) -> list[Any]:
    """Arguments as they are stored. Raises ValueError for one that cannot be kept.

    One that is not yet what its annotation says, as a dict for a model, is stored as its `plain`
    JSON, and converted when it is loaded.
    """
    stored = []
    for value, json, hint in zip(given, plain, _hints(function, len(given)), strict=True):
        try:
            stored.append(to_stored(value, hint))
        except WrongType:
            from_stored(json, hint)
            stored.append(json)
    return stored


def restored_arguments(function: Function, stored: list[Any]) -> list[Any]:
    return [*map(from_stored, stored, _hints(function, len(stored)))]


def stored_answer(function: Function, answer: object) -> tuple[Any, Any]:
    """An answer as JSON for all to read, and as it is restored by the function's return type."""
    from pydantic_core import to_jsonable_python

    hint = type_hints(function).get("return", Any)
    try:
        plain = answer if isinstance(answer, str) else to_jsonable_python(answer)
        with suppress(WrongType):
            return plain, plain if hint is Any else to_stored(answer, hint)
    except ValueError as error:
        raise JitneyError(f"What {function.__name__} returned cannot be stored: {error}") from error
    return plain, plain


def store_exact_answer(record: Record, run: RunState, plain: Any, exact: Any) -> None:
    """It blocks."""
    if exact != plain or run.generation:  # a retry may have left an older one
        record.history.append({_ANSWER_KEY: Ending("answer", "", run.generation, "value", exact)})


def restored_answer(function: Function, record: Record, plain: Any) -> Any:
    """A done run's answer. It blocks."""
    return typed_answer(function, stored_answers(record, plain))


def stored_answers(record: Record, plain: Any) -> list[Any]:
    """A done run's answer as JSON, and then exactly, if that differs. It blocks."""
    exact = record.history.ending(_ANSWER_KEY)
    return [plain, exact.detail] if exact else [plain]


def typed_answer(function: Function, stored: list[Any]) -> Any:
    """The value of `stored_answers`. A return type that does not fit leaves it as JSON."""
    with suppress(ValueError, TypeError):
        return from_stored(stored[-1], type_hints(function).get("return", Any))
    return stored[0]


def _hints(function: Function, count: int) -> list[Any]:
    """The annotations of the first `count` arguments after `ctx`."""
    hints = type_hints(function)
    names = list(inspect.signature(function).parameters)[1:]
    names += names[-1:] * count  # *args
    return [hints.get(name, Any) for name in names[:count]]
