"""The guest's one way out: a request to its host."""

import base64
import dataclasses
import json
import pickle
from typing import Any

import wit_world  # type: ignore[import-not-found]


def ask(kind: str, **details: Any) -> Any:
    """The host's answer. One that is an exception is raised."""
    request = json.dumps({"kind": kind, **details})
    answer = pickle.loads(base64.b64decode(wit_world.host(request)))
    if isinstance(answer, Exception):
        try:
            raise answer
        finally:
            del answer  # a cycle through this frame would keep the callers' files open
    return answer


def plain(value: Any) -> object:
    """One step towards JSON, for an argument of a tool."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)  # a set's own order differs from machine to machine
    if isinstance(value, bytes | bytearray):
        return value.decode()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    kind: Any = type(value)
    if kind.__str__ is not object.__str__:
        return str(value)
    if hasattr(value, "__iter__"):
        return list(value)
    return vars(value) if hasattr(value, "__dict__") else str(value)
