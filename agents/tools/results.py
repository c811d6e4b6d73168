"""What a user's function returns, as the text that the model gets: data, and never a cut repr."""

from collections.abc import AsyncIterable, Iterable, Iterator
from itertools import islice
from typing import Any

from jitney.agents.tool_output import Output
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
    if isinstance(result, Iterator):
        result = _items(result)
    try:
        return Output(to_json(result, fallback=_plain).decode(), is_json=True)
    except PydanticSerializationError as error:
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
