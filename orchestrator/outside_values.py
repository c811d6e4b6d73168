"""Values that come from outside a run, such as a signal or an edit, and the limits on them."""

import json
from collections.abc import Mapping
from typing import Any

from jitney.errors import UsageError
from jitney.memory_store.codec import encode

MAX_BYTES = 10_000_000
"""Of its JSON, in UTF-8."""
MAX_DEPTH = 200


def stored_json(value: object, what: str, advice: str = "") -> Any:
    """A value as the JSON that is stored. Raises UsageError, which calls the value `what`."""
    from pydantic_core import to_jsonable_python

    _check_shape(value, what)
    try:
        text = json.dumps(
            value, default=to_jsonable_python, ensure_ascii=False, separators=(",", ":")
        )
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(f"{what} must be JSON, to be stored: {error}.{advice}") from error
    if len(encode(text)) > MAX_BYTES:
        raise _too_large(what)
    return json.loads(text)


def _check_shape(value: object, what: str) -> None:
    """Refuse what is too deep, or sure to be too large, without writing it out."""
    level = [value]
    least_bytes = 0
    for _ in range(MAX_DEPTH + 1):
        below: list[object] = []
        for item in level:
            if isinstance(item, str):
                least_bytes += len(item)
            elif isinstance(item, Mapping | list | tuple):
                least_bytes += 2 * len(item)
                if least_bytes <= MAX_BYTES:
                    below += item.values() if isinstance(item, Mapping) else item
            if least_bytes > MAX_BYTES:
                raise _too_large(what)
        if not below:
            return
        level = below
    raise UsageError(f"{what} may be nested up to {MAX_DEPTH} deep. Make it flatter.")


def _too_large(what: str) -> UsageError:
    return UsageError(f"{what} may take up to 10 MB. Put the rest in the workspace.")
