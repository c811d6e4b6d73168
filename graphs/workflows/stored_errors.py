"""Failures that a workflow caught. A later pass must meet them again, or it takes another path."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jitney.graphs.workflows.values import to_stored
from jitney.memory_store.run.steps import Steps

ABANDON_SECONDS = 0.5
"""For the workflow's own code to cancel again what it once cancelled, as a TaskGroup would."""


class Setbacks:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._unsaved: dict[str, tuple[str, BaseException]] = {}
        self._raised: dict[str, BaseException] = {}

    def note(self, key: str, arguments: str, error: BaseException) -> None:
        self._unsaved[key], self._raised[key] = (arguments, error), error

    def save(self) -> None:
        """The workflow has gone on, so it must have caught them."""
        while self._unsaved:
            key, (arguments, error) = self._unsaved.popitem()
            self._steps.record(_row(key), arguments, _describe(error), is_event=False)

    def find(self, key: str, arguments: str) -> Any:
        step = self._steps.get(_row(key))
        return step.value if step and step.arguments == arguments else None

    async def repeat(self, key: str, found: Any) -> None:
        if "types" not in found:
            await asyncio.sleep(ABANDON_SECONDS)
        error = self._raised[key] = _rebuild(found) if "types" in found else TimeoutError()
        raise error

    def forgive(self, failure: BaseException) -> None:
        """What ended the workflow was not caught after all, so it is tried again next time."""
        causes = list(_causes(failure))
        for key, error in self._raised.items():
            if any(error is cause for cause in causes):
                self._steps.forget(_row(key))


def _row(key: str) -> str:
    return f"{key}\0setback"


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _unmoved(name: str) -> str:
    return f"jitney.{name.rpartition('.')[2]}" if name.startswith("jitney.") else name


def _describe(error: BaseException) -> dict[str, Any]:
    if isinstance(error, asyncio.CancelledError):
        return {"cancelled": True}
    fields = {}
    for name, value in {**vars(error), "args": error.args}.items():
        with suppress(ValueError):
            fields[name] = to_stored(value, Any)
    return {"types": [*map(_name, type(error).__mro__)], "text": str(error), "fields": fields}


def _rebuild(found: dict[str, Any]) -> Exception:
    """Of the nearest type that is loaded already: stored data never has anything imported."""
    loaded = {_unmoved(_name(kind)): kind for kind in _kinds(Exception)}
    kinds = (loaded[name] for name in map(_unmoved, found["types"]) if name in loaded)
    kind = next((k for k in kinds if not issubclass(k, BaseExceptionGroup)), Exception)
    try:
        twin: Any = type(kind.__name__, (kind,), {"__str__": lambda _: found["text"]})
        error: Exception = twin.__new__(twin)
    except TypeError:  # a type that allows no subclass
        return Exception(found["text"])
    for name, value in found["fields"].items():
        with suppress(AttributeError):
            setattr(error, name, value)
    return error


def _kinds(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for kind in type.__subclasses__(base):
        yield from _kinds(kind)


def _causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    for cause in inner:
        if cause and cause is not error:
            yield from _causes(cause)
