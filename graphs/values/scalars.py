"""The standard types that JSON lacks, each as the plain parts from which it is made again."""

import ipaddress
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo


class Scalar(NamedTuple):
    """The functions that take one type apart, and put it together."""

    parts: Callable[[Any], list[Any]]
    make: Callable[..., Any]


def _as_text(kind: type) -> Scalar:
    return Scalar(lambda value: [str(value)], kind)


def _on_the_clock(kind: Any) -> Scalar:
    return Scalar(
        lambda value: [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold],
        lambda text, zone, fold: kind.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    )


def _binary(kind: type) -> Scalar:
    """Bytes stay readable where they are text, so that a secret in them can be found."""
    return Scalar(
        lambda value: [value.decode(errors="surrogateescape")],
        lambda text: kind(text.encode(errors="surrogateescape")),
    )


def _zone_parts(zone: timezone) -> list[Any]:
    offset = zone.utcoffset(None)
    name = zone.tzname(None)
    return [offset] if name == timezone(offset).tzname(None) else [offset, name]


_TEXTS = (
    *(Decimal, Fraction, UUID, PosixPath, PurePosixPath, PureWindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)
SCALARS: dict[type, Scalar] = {
    **{kind: _as_text(kind) for kind in _TEXTS},
    bytes: _binary(bytes),
    bytearray: _binary(bytearray),
    complex: Scalar(lambda value: [value.real, value.imag], complex),
    range: Scalar(lambda value: [value.start, value.stop, value.step], range),
    re.Pattern: Scalar(lambda value: [value.pattern, value.flags], re.compile),
    date: Scalar(lambda value: [value.isoformat()], date.fromisoformat),
    datetime: _on_the_clock(datetime),
    time: _on_the_clock(time),
    timedelta: Scalar(lambda value: [value.days, value.seconds, value.microseconds], timedelta),
    timezone: Scalar(_zone_parts, timezone),
    ZoneInfo: Scalar(lambda value: [value.key], ZoneInfo),
}
SCALARS_BY_NAME = {kind.__name__: scalar for kind, scalar in SCALARS.items()}
