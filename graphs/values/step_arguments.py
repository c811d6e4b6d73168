"""The arguments of a step. A later pass does not call the step, so it may not change them."""

from copy import deepcopy
from typing import Any

from jitney.errors import UsageError
from jitney.graphs.values.codec import Codec
from jitney.graphs.values.fingerprints import fingerprint


class StepArguments:
    """The step's own copy of its arguments, as they were when the workflow called it."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], deps: object) -> None:
        self.args = [own_copy(value, deps) for value in args]
        self.kwargs = {name: own_copy(value, deps) for name, value in kwargs.items()}
        given = [*enumerate(self.args, 1), *self.kwargs.items()]
        self._before = [(name, v, fingerprint(v)) for name, v in given if v is not deps]

    def check_unchanged(self, key: str, result: object) -> None:
        """Raise UsageError for an argument that was changed, and is not in the result."""
        returned = [result]
        if isinstance(result, dict | list | tuple):
            returned += result.values() if isinstance(result, dict) else result
        for name, value, before in self._before:
            if all(value is not each for each in returned) and fingerprint(value) != before:
                raise UsageError(
                    f"The step {key!r} changed its argument {name}. Only its result is stored, so "
                    "the change would be lost. Return the changed value, or change a copy."
                )


def own_copy(value: Any, deps: object) -> Any:
    """A copy of data. A live object is itself, wherever it lies."""
    if value is deps:
        return value
    codec = _LiveObjects()
    try:
        codec.encode(value)
        if codec.found and not isinstance(value, dict | list | tuple | set):
            return value  # a model or a dataclass that holds a client is a client itself
        return deepcopy(value, {**codec.found, id(deps): deps})
    except (ValueError, TypeError, RecursionError):
        return value  # it has no copy, and a change to it is still refused


class _LiveObjects(Codec):
    """A codec that notes, by their ids, the objects that are not data."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[int, Any] = {}

    def encode_other(self, value: Any, depth: int) -> Any:
        self.found[id(value)] = value
