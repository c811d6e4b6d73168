"""Python values as the JSON that is stored, and back again by their annotations."""

import json
from typing import Any

from jitney.agents.tools.function import validation_problems
from jitney.errors import UsageError
from jitney.graphs.workflows.fingerprints import fingerprint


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


def _adapter(hint: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(hint)
