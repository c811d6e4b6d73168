"""Python values as the JSON that is stored, and back again by their annotations."""

import json
from collections.abc import Mapping
from typing import Any

from jitney.agents.tools.function import validation_problems
from jitney.errors import UsageError
from jitney.graphs.finding import Finding
from jitney.memory_store.codec import digest


def to_stored(value: object, hint: Any) -> Any:
    """JSON from which `from_stored` gives the value back. Raises ValueError if there is none."""
    try:
        if hint is not Any:
            adapter = _adapter(hint)
            stored = adapter.dump_python(
                value, mode="json", by_alias=True, round_trip=True, warnings="error"
            )
        else:
            stored = json.loads(json.dumps(value))
        back = from_stored(stored, hint)
    except Exception as error:
        raise ValueError(str(error).partition("\n")[0]) from error
    if fingerprint(back) != fingerprint(value) if hint is Any else back != value:
        raise ValueError("it would come back changed")
    return stored


def from_stored(stored: Any, hint: Any) -> Any:
    if hint is Any:
        return stored
    try:
        return _adapter(hint).validate_python(stored)
    except ValueError:  # a strict model takes a date from JSON text, but not from a str
        return _adapter(hint).validate_json(json.dumps(stored))


def fits(stored: Any, hint: Any) -> bool:
    try:
        from_stored(stored, hint)
    except ValueError:
        return False
    return True


def stale_result(key: str, error: ValueError) -> UsageError:
    """The error for a result that was stored before new code changed its type."""
    from pydantic import ValidationError

    cause = validation_problems(error) if isinstance(error, ValidationError) else str(error)
    return UsageError(
        f"The stored result of {key!r} does not fit its type any more ({cause:.300}). Give new "
        "fields a default, or retry the run to have that key done again."
    )


def fingerprint(value: object) -> str:
    """Equal for equal values in any process. A live object counts by its type alone."""
    return digest(_canonical(value))


def _canonical(value: object) -> Any:
    from pydantic_core import to_jsonable_python

    if isinstance(value, str | int | bool | None):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, Finding):
        return [value.path, value.status, digest(value.text)]
    if isinstance(value, Mapping):
        return {json.dumps(_canonical(key)): _canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if hasattr(value, "model_dump") or hasattr(value, "__dataclass_fields__"):
        names = getattr(type(value), "model_fields", None) or getattr(
            value, "__dataclass_fields__", ()
        )
        return [
            type(value).__name__,
            {name: _canonical(getattr(value, name, None)) for name in names},
        ]
    if hasattr(value, "__next__"):  # looking inside would use it up
        return type(value).__name__
    plain = to_jsonable_python(value, bytes_mode="base64", fallback=lambda _: None)
    return [type(value).__name__, plain]


def _adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(hint)
