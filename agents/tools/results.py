"""What a user's function returns, as the text that the model gets: data, and never a cut repr."""

from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator
from dataclasses import fields as dataclass_fields
from dataclasses import is_dataclass
from itertools import islice
from typing import Any

from jitney.agents.tool_output import Output
from jitney.agents.tools import value_types
from jitney.agents.tools.value_types import Types
from jitney.errors import ToolError

MAX_ITEMS = 1_000_000
"""Of a generator or a cursor, which may have no end."""
_CONVERTERS = ("to_dicts", "to_pylist", "_asdict", "to_dict", "tolist")
"""The methods by which polars, Arrow, SQLAlchemy, pandas and NumPy give plain values."""


def as_output(result: object) -> Output:
    """It runs a generator to its end, so it may block."""
    from pydantic_core import PydanticSerializationError, to_json

    if isinstance(result, str):
        return Output(result)
    try:
        plain, types = _split(result)
        return Output(to_json(plain).decode(), is_json=True, types=types)
    except (PydanticSerializationError, RecursionError, UnicodeError) as error:
        raise ToolError(
            f"The tool ran, but its result cannot be sent ({error}). "
            "It should return text, or lists and dicts of plain values."
        ) from error


async def collected(stream: AsyncIterable[object]) -> list[object]:
    items = []
    async for item in stream:
        items.append(item)
        if len(items) > MAX_ITEMS:
            break
    return _items(items)


def _items(source: Iterable[object]) -> list[object]:
    items = list(islice(source, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise ToolError(f"The tool gave over {MAX_ITEMS:,} items. Ask it for fewer.")
    return items


def _split(value: Any) -> tuple[Any, Types]:
    """A value that JSON can hold, and the types that it will lose there."""
    if value is None or isinstance(value, str | int | float):
        return value, None
    if isinstance(value, bytes | bytearray | memoryview):
        return value_types.of_bytes(bytes(value))
    if name := value_types.name_of(value):
        return value, name
    if isinstance(value, dict):
        keys = [value_types.name_of(key) for key in value]
        items, types = _split(list(value.values()))
        has_types = types or any(keys)
        return dict(zip(value, items, strict=True)), {
            "keys": keys,
            "values": types,
        } if has_types else None
    if isinstance(value, list | tuple | set | frozenset | deque | Iterator):
        pairs = [_split(item) for item in (_items(value) if isinstance(value, Iterator) else value)]
        types = [pair[1] for pair in pairs]
        return [pair[0] for pair in pairs], types if any(types) else None
    return _split_object(value)


def _split_object(value: Any) -> tuple[Any, Types]:
    """A model is written by pydantic, which knows its serializers and its secrets."""
    from pydantic import BaseModel, TypeAdapter
    from pydantic.dataclasses import is_pydantic_dataclass
    from pydantic_core import to_jsonable_python

    types = None

    def unknown(other: object) -> object:
        nonlocal types
        plain, found = _split(_plain(other))
        types = found if other is value else types
        return plain

    if isinstance(value, BaseModel) or is_pydantic_dataclass(type(value)):
        fields = TypeAdapter(type(value)).dump_python(value, by_alias=True)
        try:
            return to_jsonable_python(value, fallback=unknown), _split(fields)[1]
        except ValueError:  # it holds bytes that are not text
            return _split(fields)
    if is_dataclass(value) and not isinstance(value, type):
        return _split({field.name: getattr(value, field.name) for field in dataclass_fields(value)})
    plain = to_jsonable_python(value, fallback=unknown)
    return plain, types


def _plain(value: Any) -> object:
    """One step towards JSON, for a value that pydantic does not know."""
    kind: Any = type(value)
    if hasattr(kind, "reset_index") and hasattr(kind, "columns"):  # a pandas DataFrame
        has_labels = any(value.index.names) or value.index.dtype.kind != "i"
        return (value.reset_index() if has_labels else value).to_dict("records")
    if method := next((name for name in _CONVERTERS if hasattr(kind, name)), None):
        return getattr(value, method)()
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):
        return dict(value)
    if kind.__str__ is not object.__str__:
        return str(value)
    if isinstance(value, Iterable):
        return _items(value)
    if kind.__repr__ is object.__repr__:  # which would give only an address
        return f"[a {kind.__name__}; to show its data, the tool should return a dict]"
    return repr(value)
