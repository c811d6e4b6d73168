"""A workflow's arguments, results and answer as the JSON that is stored, and back again.

A value that its annotation restores exactly from ordinary JSON is stored as that JSON. Any other
is stored as a tree of `codec.py`, which keeps its types.
"""

import json
import threading
from contextlib import suppress
from typing import Any

from cachetools import LRUCache, cached

from jitney.agents.redaction import without_secrets
from jitney.errors import UsageError
from jitney.graphs.values import objects
from jitney.graphs.values.classes import Classes, MissingClass
from jitney.graphs.values.codec import Codec

_EXACT = "\0exact"
"""The key of the tree, in a value that is stored as one."""


class WrongType(ValueError):
    """The error for a value that is not what its annotation says."""


def to_stored(value: object, hint: Any) -> Any:
    """JSON from which `from_stored` gives the same value back. Raises ValueError if none does."""
    adapter = _adapter(hint)
    if not _is_as_annotated(value, adapter):
        raise WrongType(f"it is a {type(value).__name__} that does not fit its annotation")
    try:
        codec = _ValueCodec(Classes(hint))
        tree = codec.encode(value)
        text = json.dumps(tree)
        with suppress(Exception):  # the user's serializers and validators may raise anything
            plain = _to_json(value, adapter)
            if json.dumps(codec.encode(from_stored(plain, hint))) == text:
                return plain
        is_valid = _is_valid(tree, adapter)
        # A class that an annotation names is loaded with it. If it is missing, it has a new name.
        is_renamable = is_valid and all(k in codec.classes.annotated for k in codec.classes.named)
        stored = {_EXACT: tree, "is_valid": is_valid, "is_renamable": is_renamable}
        if json.dumps(codec.encode(from_stored(stored, hint))) != text:
            raise ValueError("it would come back changed")
    except (ValueError, RecursionError) as error:
        raise ValueError(without_secrets(str(error)).partition("\n")[0]) from error
    return stored


def from_stored(stored: Any, hint: Any) -> Any:
    """The value that was stored. Raises ValueError if new code has a type that it does not fit."""
    if type(stored) is hint and hint in (str, int, float, bool):
        return stored
    adapter = _adapter(hint)
    if not _is_exact(stored):
        return _from_json(stored, adapter)
    tree = stored[_EXACT]
    try:
        value = _ValueCodec(Classes(hint)).decode(tree)
    except MissingClass:
        if not stored["is_renamable"]:
            raise
        return _validated(tree, adapter)
    if not _is_as_annotated(value, adapter):
        return _validated(tree, adapter)
    if stored["is_valid"]:
        _validated(tree, adapter)
    return value


def as_json(stored: Any) -> Any:
    """A stored value as ordinary JSON, to show to people. It needs none of the user's classes."""
    return tree_as_json(stored[_EXACT]) if _is_exact(stored) else stored


def tree_as_json(tree: Any) -> Any:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(_InputCodec().decode(tree), bytes_mode="base64", fallback=str)


def fits(stored: Any, hint: Any) -> bool:
    try:
        from_stored(stored, hint)
    except ValueError:
        return False
    return True


def stale_result(key: str, error: ValueError) -> UsageError:
    """The error for a result that was stored before new code changed its type."""
    from pydantic import ValidationError

    from jitney.agents.tools.function import validation_problems

    if isinstance(error, MissingClass):
        return UsageError(f"The stored result of {key!r} cannot be loaded: {error}.")
    cause = validation_problems(error) if isinstance(error, ValidationError) else str(error)
    return UsageError(
        f"The stored result of {key!r} does not fit its type any more ({cause:.300}). Give new "
        "fields a default, or retry the run to have that key done again."
    )


class _ValueCodec(Codec):
    """A codec that also keeps the types that an annotation names and pydantic knows, as a URL."""

    def is_data(self, kind: type) -> bool:
        return super().is_data(kind) and not self._may_vanish(kind)

    def decode_object(self, name: str, base: Any, contents: Any, attributes: Any) -> Any:
        if self._may_vanish(self.classes.find(name)):
            raise MissingClass(name)
        return super().decode_object(name, base, contents, attributes)

    def encode_other(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in self.classes.annotated and (adapter := _adapter(kind)):
            with suppress(ValueError):
                if _from_json(plain := _to_json(value, adapter), adapter) == value:
                    return [self.classes.name(kind), plain]
        if objects.is_data(kind):
            raise ValueError(f"no annotation names its class {kind.__name__}, which is local")
        return super().encode_other(value, depth)

    def decode_other(self, stored: Any) -> Any:
        name, plain = stored
        if (kind := self.classes.find(name)) not in self.classes.annotated:
            raise MissingClass(name)
        return _from_json(plain, _adapter(kind))

    def _may_vanish(self, kind: type) -> bool:
        """Whether a function made the class, so that a later pass may not have it."""
        return "<locals>" in kind.__qualname__ and kind not in self.classes.annotated


class _InputCodec(Codec):
    """A reader that gives, in place of each instance, what pydantic would make one from."""

    def decode_member(self, name: str, member: Any, value: Any) -> Any:
        return member if value is None else value

    def decode_object(self, name: str, base: Any, contents: Any, attributes: Any) -> Any:
        if base is object:
            return objects.as_input(attributes)
        return objects.with_contents(base, base, contents)

    def decode_other(self, stored: Any) -> Any:
        return stored[1]


def _is_exact(stored: Any) -> bool:
    return isinstance(stored, dict) and _EXACT in stored


def _is_as_annotated(value: object, adapter: Any) -> bool:
    try:
        if adapter:
            adapter.dump_python(value, warnings="error")
    except (ValueError, TypeError):
        return False
    return True


def _validated(tree: Any, adapter: Any) -> Any:
    """The value as today's annotation makes it of the stored parts."""
    given = _InputCodec().decode(tree)
    return adapter.validate_python(given, by_name=True) if adapter else given


def _is_valid(tree: Any, adapter: Any) -> bool:
    """Whether it passes its validators, so that a later failure tells of a change in the code."""
    try:
        _validated(tree, adapter)
    except Exception:
        return False
    return adapter is not None


def _to_json(value: object, adapter: Any) -> Any:
    if not adapter:
        return json.loads(json.dumps(value))
    return adapter.dump_python(value, mode="json", by_alias=True, round_trip=True, warnings="error")


def _from_json(stored: Any, adapter: Any) -> Any:
    if not adapter:
        return stored
    try:
        return adapter.validate_python(stored)
    except ValueError:  # a strict model takes a date from JSON text, but not from a str
        return adapter.validate_json(json.dumps(stored))


def _adapter(hint: Any) -> Any:
    """pydantic's adapter for an annotation. None for Any, and for what pydantic cannot read."""
    return None if hint is Any else _hint_and_adapter(hint)[1]


# By id, as a type need not be hashable. An entry keeps its hint alive, so the id is not reused.
@cached(LRUCache(256), key=id, lock=threading.Lock())
def _hint_and_adapter(hint: Any) -> tuple[Any, Any]:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return hint, TypeAdapter(hint)
    except PydanticUserError:
        return hint, None
