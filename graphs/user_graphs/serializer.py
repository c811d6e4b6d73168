"""The serializer of a user's graph: of its checkpoints, and of its output."""

import base64
import json
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Send
from pydantic import SecretBytes, SecretStr

from jitney.agents.redaction import without_secrets
from jitney.errors import UsageError
from jitney.graphs.values.classes import Classes, is_model, loaded_classes
from jitney.graphs.values.codec import Codec
from jitney.memory_store.codec import encode

FORMAT = "exact"
_WRAPPED = "\0exact"


class StateSerializer(JsonPlusSerializer):
    """A serializer that keeps tuples, zones and unset fields, and imports nothing to load them.

    LangGraph's own does neither. `owner` is the key or the agent that an error names.
    """

    def __init__(self, owner: str, classes: Classes) -> None:
        super().__init__(allowed_msgpack_modules=None)
        self._owner = owner
        self._codec = _StateCodec(classes)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return FORMAT, encode(json.dumps(self._codec.encode(obj), ensure_ascii=False))
        except ValueError as error:
            raise UsageError(
                f"The state of the graph of {self._owner!r} cannot be stored: {error}. Keep only "
                "data in the state, and give live objects as the graph's context."
            ) from error

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        format, stored = data
        if format != FORMAT:
            return self._codec.msgpack.loads_typed(data)
        try:
            return self._codec.decode(json.loads(stored.decode(errors="surrogatepass")))
        except ValueError as error:
            raise UsageError(
                f"The stored state of the graph of {self._owner!r} cannot be loaded: {error}."
            ) from error


class ThroughOwnSerializer:
    """A StateSerializer whose bytes pass through one that the user chose, as for encryption.

    What is not data is left to that one alone, which may have a way to keep it, such as pickle.
    """

    def __init__(self, exact: StateSerializer, own: SerializerProtocol) -> None:
        self._exact = exact
        self._own = own

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        with suppress(UsageError):
            obj = {_WRAPPED: self._exact.dumps_typed(obj)[1].decode("latin-1")}
        return self._own.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        loaded = self._own.loads_typed(data)
        if isinstance(loaded, dict) and _WRAPPED in loaded:
            return self._exact.loads_typed((FORMAT, loaded[_WRAPPED].encode("latin-1")))
        return loaded


class _StateCodec(Codec):
    """A codec that leaves to LangGraph what only that knows, such as a NumPy array."""

    @cached_property
    def msgpack(self) -> JsonPlusSerializer:
        """LangGraph's serializer, which formats 1 and 2 used for the whole state.

        It calls the constructors of the classes that it is allowed. So it is allowed those that
        the graph's own annotations name, and those that have no code to run.
        """
        annotated = [kind for kind in self.classes.annotated if _is_record(kind)]
        inert = [kind for kind in loaded_classes() if _is_record(kind) and not _has_code(kind)]
        allowed = [*annotated, *inert, SecretStr, SecretBytes]
        return JsonPlusSerializer(allowed_msgpack_modules=allowed)

    def is_data(self, kind: type) -> bool:
        if kind.__module__.startswith("langgraph.") and "Transcript" in kind.__name__:
            return False  # it needs more than a serializer, so LangGraph's own refuses it
        return kind is Send or super().is_data(kind)

    def encode_other(self, value: Any, depth: int) -> Any:
        is_error = isinstance(value, BaseException)  # of a node that failed, and is to run again
        try:
            stored = self.msgpack.dumps_typed(without_secrets(repr(value)) if is_error else value)
        except TypeError as error:
            raise ValueError(f"it holds a {type(value).__name__} ({error})") from error
        if not is_error and type(self.msgpack.loads_typed(stored)) is not type(value):
            raise ValueError(f"a {type(value).__name__} would come back as another type")
        return [stored[0], base64.b64encode(stored[1]).decode()]

    def decode_other(self, stored: Any) -> Any:
        return self.msgpack.loads_typed((stored[0], base64.b64decode(stored[1])))


def _is_record(kind: type) -> bool:
    """It reads `vars`, as the metaclass of some loaded class may answer for any attribute."""
    marks = {"__pydantic_root_model__", "__dataclass_fields__", "_asdict"}
    return issubclass(kind, Enum) or any(not marks.isdisjoint(vars(base)) for base in kind.__mro__)


def _has_code(kind: Any) -> bool:
    """Whether making an instance runs anything that its author wrote."""
    if issubclass(kind, Enum):
        return False
    if is_model(kind):
        hooks = getattr(kind, "__pydantic_decorators__", None)
        if hooks is None or hooks.field_validators or hooks.model_validators:
            return True
        marks = ("__pydantic_custom_init__", "__pydantic_post_init__")
        return any(getattr(kind, mark, True) for mark in marks)
    if is_dataclass(kind):
        maker = getattr(kind, "__init__", None)
        source = getattr(getattr(maker, "__code__", None), "co_filename", "")
        return hasattr(kind, "__post_init__") or source != "<string>"
    return not issubclass(kind, tuple)
