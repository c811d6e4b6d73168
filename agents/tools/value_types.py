"""The types that a tool's value loses in JSON, so that a program can be given them back.

They are kept beside the text and not in it, as the text is what hooks and the model see.
"""

import base64
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

Types = Any
"""It has its value's shape: None where JSON keeps all, the name of a type, a list of Types, or
the `keys` and `values` of a dict as two such lists. A name may have a detail after a colon."""

_KINDS = (Decimal, Fraction, datetime, date, time, timedelta, UUID)


def name_of(value: object) -> str | None:
    """For a value, or a dict's key, that JSON makes a string of."""
    if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key:
        return f"datetime:{value.tzinfo.key}"
    if type(value) in (int, float):
        return type(value).__name__
    return next((kind.__name__ for kind in _KINDS if isinstance(value, kind)), None)


def of_bytes(data: bytes) -> tuple[str, Types]:
    """The text that stands for bytes: themselves if they are text, or else their size."""
    try:
        return data.decode(), "bytes"
    except UnicodeDecodeError:
        return _label(data), f"bytes:{base64.b64encode(data).decode()}"


def restore(value: Any, types: Types) -> Any:
    """The parsed JSON with its types. What a hook has made unfit for its type stays as it is."""
    with suppress(ValueError, ArithmeticError):
        match value, types:
            case str(), str():
                name, _, detail = types.partition(":")
                return _PARSERS[name](value, detail)
            case list(), list():
                return [restore(*pair) for pair in zip(value, types, strict=True)]
            case dict(), dict():
                keys = restore(list(value), types["keys"])
                return dict(zip(keys, restore(list(value.values()), types["values"]), strict=True))
    return value


def _label(data: bytes) -> str:
    return f"[{len(data):,} bytes that are not text; a program that calls this tool gets them]"


def _bytes(text: str, encoded: str) -> bytes | str:
    if not encoded:
        return text.encode()
    data = base64.b64decode(encoded)
    return data if text == _label(data) else text


def _datetime(text: str, zone: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _timedelta(text: str, _: str) -> timedelta:
    from pydantic_core import SchemaValidator, core_schema

    span: timedelta = SchemaValidator(core_schema.timedelta_schema()).validate_python(text)
    return span


_PARSERS: dict[str, Callable[[str, str], object]] = {
    "int": lambda text, _: int(text),
    "float": lambda text, _: float(text),
    "Decimal": lambda text, _: Decimal(text),
    "Fraction": lambda text, _: Fraction(text),
    "date": lambda text, _: date.fromisoformat(text),
    "time": lambda text, _: time.fromisoformat(text),
    "timedelta": _timedelta,
    "UUID": lambda text, _: UUID(text),
    "datetime": _datetime,
    "bytes": _bytes,
}
