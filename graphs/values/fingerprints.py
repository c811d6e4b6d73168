"""Fingerprints, by which a pass knows that a key has the arguments that it had before."""

import json
from collections.abc import Mapping
from typing import Any

from jitney.graphs.agent.finding import Finding
from jitney.memory_store.codec import digest


def fingerprint(value: object) -> str:
    """Equal for equal values in any process. A live object counts by its type alone."""
    return digest(_canonical(value))


def _canonical(value: object) -> Any:
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, (list, tuple)):
        return [*map(_canonical, value)]
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, Finding):
        return [value.path, value.status, digest(value.text + value.diff)]
    if isinstance(value, Mapping):
        return {json.dumps(_canonical(key)): _canonical(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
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
    from pydantic_core import to_jsonable_python

    plain = to_jsonable_python(value, bytes_mode="base64", fallback=lambda _: None)
    return [type(value).__name__, plain]
