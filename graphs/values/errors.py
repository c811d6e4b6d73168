"""An error as JSON and back. Every pass, the first too, is given the error that is made from it."""

from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.redaction import MASK, without_secrets
from jitney.errors import UsageError
from jitney.graphs.values.classes import loaded_classes
from jitney.graphs.values.codec import TAG, Codec
from jitney.graphs.values.objects import set_attributes

MAX_CHAIN = 20
"""The longest line of causes that is kept."""


class Remnant:
    """The numbers that are left of a live object, such as a response, that an error held."""

    def __init__(self, key: str, kind: str, numbers: dict[str, float]) -> None:
        vars(self).update(numbers)
        self._key = key
        self._kind = kind

    def __repr__(self) -> str:
        return f"<{self._kind}, not kept>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(
            f"The error of {self._key!r} held a {self._kind}, whose `{name}` cannot be stored. "
            "Catch the error inside the step, and return or raise what the workflow needs."
        )


def stored_and_rebuilt(error: Exception, key: str) -> tuple[Json, BaseException]:
    """An error as it is stored, and as a later pass will meet it, but with its tracebacks."""
    rebuilder = Rebuilder()
    stored = rebuilder.describe(error, key)
    rebuilt = rebuilder.rebuild(stored)
    _copy_tracebacks(error, rebuilt)
    return stored, rebuilt


class Rebuilder(Codec):
    """The maker of errors, each of the nearest type that is loaded. It imports nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._found: dict[str, type[BaseException] | None] = {}
        self._twins: dict[type, type[BaseException]] = {}
        self._key = ""
        self._chain: list[BaseException] = []

    def describe(self, error: BaseException, key: str) -> Json:
        """Its types, text, attributes and causes, with their secrets masked."""
        self._key = key
        self._chain.append(error)
        try:
            return self._describe(error) | self._describe_causes(error)
        finally:
            self._chain.pop()

    def rebuild(self, stored: Json) -> BaseException:
        error = self._validation_error(stored) if "problems" in stored else self._error(stored)
        for link in ("cause", "context"):
            if link in stored:
                setattr(error, f"__{link}__", self.rebuild(stored[link]))
        error.__suppress_context__ = stored.get("hides_context", False)
        return error

    def encode_other(self, value: Any, depth: int) -> Any:
        if isinstance(value, BaseException) and self._may_follow(value):
            return self.describe(value, self._key)
        attributes = getattr(value, "__dict__", {}).items()
        numbers = {n: v for n, v in attributes if type(v) in (int, float, bool) and n[:1] != "_"}
        return [self._key, type(value).__name__, numbers]

    def decode_other(self, stored: Any) -> Any:
        return self.rebuild(stored) if isinstance(stored, dict) else Remnant(*stored)

    def _describe(self, error: BaseException) -> Json:
        from pydantic_core import ValidationError

        kinds = {
            _name(kind): kind for kind in type(error).__mro__ if issubclass(kind, BaseException)
        }
        self._found.update(kinds)
        stored: Json = {"types": list(kinds), "text": _text(error), "key": self._key}
        stored["fields"] = self._fields(_attributes(error))
        if isinstance(error, BaseExceptionGroup):
            stored["message"] = without_secrets(error.message)
            stored["group"] = [self.describe(each, self._key) for each in error.exceptions]
        if isinstance(error, ValidationError):
            stored["title"] = error.title
            stored["problems"] = [
                [each["type"], each["loc"], without_secrets(each["msg"]), self._fields(dict(each))]
                for each in error.errors(include_url=False)
            ]
        return stored

    def _describe_causes(self, error: BaseException) -> Json:
        links = {"cause": error.__cause__}
        if error.__context__ is not error.__cause__:
            links["context"] = error.__context__
        stored: Json = {"hides_context": error.__suppress_context__}
        for link, inner in links.items():
            if inner is not None and self._may_follow(inner):
                stored[link] = self.describe(inner, self._key)
        return stored

    def _may_follow(self, error: BaseException) -> bool:
        return len(self._chain) < MAX_CHAIN and all(error is not each for each in self._chain)

    def _fields(self, attributes: dict[str, Any]) -> Json:
        fields = {}
        for name, value in attributes.items():
            try:
                fields[name] = self.encode(value)
            except (ValueError, RecursionError):
                fields[name] = {TAG: ["other", [self._key, type(value).__name__, {}]]}
        masked: Json = _masked(fields)
        return masked

    def _values(self, fields: Json, key: str) -> dict[str, Any]:
        values = {}
        for name, tree in fields.items():
            try:
                values[name] = self.decode(tree)
            except ValueError:
                values[name] = Remnant(key, "value whose class is not loaded", {})
        return values

    def _error(self, stored: Json) -> BaseException:
        attributes = self._values(stored["fields"], stored.get("key", ""))
        args = attributes.pop("args", None)
        args = args if isinstance(args, list | tuple) else [stored["text"]]
        if "group" in stored:
            args = [stored["message"], [*map(self.rebuild, stored["group"])]]
        for kind in filter(None, map(self._find, stored["types"])):
            with suppress(Exception):  # its __str__ may need what was not stored
                if str(error := _make(kind, args, attributes)) == stored["text"]:
                    return error
            with suppress(TypeError):  # a type may allow no subclass
                return _make(self._twin(kind), args, attributes | {"_stored_text": stored["text"]})
        return Exception(stored["text"])

    def _validation_error(self, stored: Json) -> BaseException:
        """pydantic's error allows no subclass, and is made only from its problems."""
        from pydantic_core import PydanticCustomError, ValidationError

        problems: Any = []
        for kind, place, message, *more in stored["problems"]:
            details = self._values(more[0], stored["key"]) if more else {"input": None}
            problem: Any = details | {"type": kind, "loc": tuple(place)}
            try:
                is_own = (
                    ValidationError.from_exception_data("", [problem]).errors()[0]["msg"] == message
                )
            except (KeyError, TypeError):
                is_own = False
            if not is_own:
                problem["type"] = PydanticCustomError(kind, message, details.get("ctx"))
            problems.append(problem)
        return ValidationError.from_exception_data(stored["title"], problems, hide_input=True)

    def _find(self, name: str) -> type[BaseException] | None:
        """Of several classes with one name, as a function makes on each call, the latest."""
        if name not in self._found:
            kinds = [k for k in loaded_classes(BaseException) if "_stored_text" not in vars(k)]
            same = [kind for kind in kinds if _name(kind) == _unmoved(name)]
            self._found[name] = same[-1] if same else None
        return self._found[name]

    def _twin(self, kind: type[BaseException]) -> type[BaseException]:
        """A subclass that gives the stored text."""
        if kind not in self._twins:
            members = {"__str__": lambda error: error._stored_text, "_stored_text": ""}
            members["__module__"] = kind.__module__
            self._twins[kind] = type(kind.__name__, (kind,), members)
        return self._twins[kind]


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and all that it was raised from or groups together."""
    yield error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__cause__]
    for cause in inner:
        if cause and cause is not error:
            yield from causes(cause)


def _text(error: BaseException) -> str:
    try:
        return without_secrets(str(error))
    except Exception:
        return type(error).__name__


def _attributes(error: BaseException) -> dict[str, Any]:
    """Those in its `__dict__`, its `args`, and those of built-in types, such as `errno`."""
    slots = [
        name
        for kind in type(error).__mro__
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType) and not name.startswith("__")
    ]
    found = {name: value for name in slots if (value := getattr(error, name, None)) is not None}
    found |= {**vars(error), "args": error.args}
    if isinstance(error, AttributeError):
        found.pop("obj", None)
    if isinstance(error, BaseExceptionGroup):
        return {n: v for n, v in found.items() if n not in ("args", "message", "exceptions")}
    return found


def _masked(fields: Json) -> Any:
    """Some secrets show only beside their names, as in `["--password", "x"]`."""
    whole = repr(fields)
    masked_whole = without_secrets(whole)

    def masked(tree: Any) -> Any:
        if isinstance(tree, list | tuple):
            return [*map(masked, tree)]
        if isinstance(tree, dict):
            return {name: masked(item) for name, item in tree.items()}
        if not isinstance(tree, str):
            return tree
        text = without_secrets(tree)
        return MASK if text == tree and text in whole and text not in masked_whole else text

    return fields if masked_whole == whole else masked(fields)


def _make(kind: type[BaseException], args: Any, attributes: dict[str, Any]) -> BaseException:
    """None of the class's own code is called, as that may take other arguments than it keeps."""
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    make = next(each for each in makers if isinstance(each, BuiltinFunctionType))
    error: BaseException = make(kind, *args)
    error.args = tuple(args)
    set_attributes(error, attributes)
    return error


def _copy_tracebacks(original: BaseException | None, rebuilt: BaseException | None) -> None:
    if original is None or rebuilt is None:
        return
    rebuilt.__traceback__ = original.__traceback__
    _copy_tracebacks(original.__cause__, rebuilt.__cause__)
    _copy_tracebacks(original.__context__, rebuilt.__context__)
    if isinstance(original, BaseExceptionGroup) and isinstance(rebuilt, BaseExceptionGroup):
        for pair in zip(original.exceptions, rebuilt.exceptions, strict=True):
            _copy_tracebacks(*pair)


def _name(kind: type) -> str:
    return _unmoved(f"{kind.__module__}.{kind.__qualname__}")


def _unmoved(name: str) -> str:
    """jitney's own errors go by their names alone, so that their modules are free to move."""
    return f"jitney.{name.rpartition('.')[2]}" if name.startswith("jitney.") else name
