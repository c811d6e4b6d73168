"""An error as JSON and back, so that a later pass can meet it again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from jitney.agents.blocks import Json
from jitney.graphs.workflows.values import to_stored


def describe(error: BaseException) -> Json:
    """Its types, its text, and those of its attributes that are plain JSON."""
    from pydantic_core import ValidationError

    fields = {}
    named = ("filename", "filename2") if isinstance(error, OSError) and error.filename else ()
    attributes = {**vars(error), **{name: getattr(error, name) for name in named}}
    for name, value in {**attributes, "args": error.args}.items():
        with suppress(ValueError):
            fields[name] = to_stored(value, Any)
    stored = {"types": [*map(_name, type(error).__mro__)], "text": str(error), "fields": fields}
    if isinstance(error, BaseExceptionGroup):
        return stored | {"message": error.message, "group": [*map(describe, error.exceptions)]}
    if isinstance(error, ValidationError):
        problems = [[p["type"], p["loc"], p["msg"]] for p in error.errors()]
        return stored | {"title": error.title, "problems": problems}
    return stored


class Rebuilder:
    """Makes errors of the nearest type that is loaded. Stored data never has anything imported."""

    def __init__(self) -> None:
        self._found: dict[str, type[Exception] | None] = {}
        self._twins: dict[type[Exception], type[Exception]] = {}

    def rebuild(self, stored: Json) -> Exception:
        if "group" in stored:
            return ExceptionGroup(stored["message"], [*map(self.rebuild, stored["group"])])
        if "problems" in stored:
            return _validation_error(stored)
        for kind in filter(None, map(self._find, stored["types"])):
            with suppress(Exception):  # its __new__ or __str__ may need what was not stored
                if str(error := _make(kind, stored)) == stored["text"]:
                    return error
            with suppress(TypeError):  # a type may allow no subclass
                error = _make(self._twin(kind), stored)
                vars(error)["_stored_text"] = stored["text"]
                return error
        return Exception(stored["text"])

    def _find(self, name: str) -> type[Exception] | None:
        """Of several classes with one name, as a function makes on each call, the latest."""
        if name not in self._found:
            same = [kind for kind in _subclasses(Exception) if _name(kind) == _unmoved(name)]
            self._found[name] = same[-1] if same else None
        return self._found[name]

    def _twin(self, kind: type[Exception]) -> type[Exception]:
        """A subclass that gives the stored text."""
        if kind not in self._twins:
            members = {"__str__": lambda error: error._stored_text, "__module__": kind.__module__}
            self._twins[kind] = type(kind.__name__, (kind,), members)
        return self._twins[kind]


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that it was raised from or groups together."""
    yield error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    for cause in inner:
        if cause and cause is not error:
            yield from causes(cause)


def _make(kind: type[Exception], stored: Json) -> Exception:
    """Its `__init__` is not called, as that may take other arguments than it keeps."""
    args = stored["fields"].get("args", [stored["text"]])
    error = kind.__new__(kind, *args)
    for name, value in {**stored["fields"], "args": args}.items():
        with suppress(AttributeError):
            setattr(error, name, value)
    return error


def _validation_error(stored: Json) -> Exception:
    """pydantic's error allows no subclass, and is made only from its problems."""
    from pydantic_core import PydanticCustomError, ValidationError

    problems: Any = [
        {"type": PydanticCustomError(kind, message), "loc": tuple(place), "input": None}
        for kind, place, message in stored["problems"]
    ]
    return ValidationError.from_exception_data(stored["title"], problems, hide_input=True)


def _name(kind: type) -> str:
    return _unmoved(f"{kind.__module__}.{kind.__qualname__}")


def _unmoved(name: str) -> str:
    """jitney's own errors go by their names alone, so that their modules are free to move."""
    return f"jitney.{name.rpartition('.')[2]}" if name.startswith("jitney.") else name


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for kind in type.__subclasses__(base):
        yield from _subclasses(kind)
