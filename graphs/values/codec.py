"""A value as a tree of JSON that says each part's type, and back.

Plain JSON is its own tree. Any other part is `{TAG: [form, ...]}`.
"""

import json
from datetime import timezone, tzinfo
from enum import Enum, Flag
from typing import Any

from jitney.graphs.values import objects
from jitney.graphs.values.classes import Classes
from jitney.graphs.values.scalars import SCALARS, SCALARS_BY_NAME

TAG = "\0"
MAX_DEPTH = 200
_PLAIN = (str, int, float, bool, type(None))


class Codec:
    """The writer and reader of trees. Both raise ValueError for what they cannot do.

    A subclass may keep more types, with `is_data`, `encode_other` and `decode_other`.
    """

    def __init__(self, classes: Classes | None = None) -> None:
        self.classes = classes or Classes()

    def encode(self, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if depth >= MAX_DEPTH:
            raise ValueError(f"it holds itself, or is nested more than {MAX_DEPTH} deep")
        if kind is list:
            return [self.encode(item, depth + 1) for item in value]
        if kind is dict and TAG not in value and all(type(key) is str for key in value):
            return {key: self.encode(item, depth + 1) for key, item in value.items()}
        return {TAG: self._tagged(value, depth + 2)}

    def decode(self, tree: Any) -> Any:
        if isinstance(tree, list):
            return [self.decode(item) for item in tree]
        if not isinstance(tree, dict):
            return tree
        if TAG not in tree:
            return {key: self.decode(item) for key, item in tree.items()}
        try:
            return self._untagged(*tree[TAG])
        except (TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise ValueError(f"it cannot be put together again: {error}") from error

    def is_data(self, kind: type) -> bool:
        return objects.is_data(kind)

    def encode_other(self, value: Any, depth: int) -> Any:
        """JSON for a value of a type that the codec does not know."""
        raise ValueError(f"it holds a {type(value).__name__}, which is not data")

    def decode_other(self, stored: Any) -> Any:
        raise ValueError("it holds a value of an unknown kind")

    def decode_member(self, name: str, member: Any, value: Any) -> Any:
        kind = self.classes.find(name)
        if not issubclass(kind, Enum):
            raise ValueError(f"{name} is no enum")
        return kind(int(value)) if issubclass(kind, Flag) else kind.__members__[member]

    def decode_object(self, name: str, base: Any, contents: Any, attributes: Any) -> Any:
        kind = self.classes.find(name)
        if not (self.is_data(kind) and objects.base_of(kind) is base):
            raise ValueError(f"{name} is not data")
        value = objects.with_contents(kind, base, contents)
        attributes = objects.as_declared(kind, attributes, lambda: kind in self.classes.annotated)
        objects.set_attributes(value, attributes)
        return value

    def _tagged(self, value: Any, depth: int) -> list[Any]:
        kind = type(value)
        if kind.__name__ == "TzInfo" and kind.__module__.startswith("pydantic_core"):
            return ["TzInfo", value.utcoffset(None).total_seconds()]
        if isinstance(value, tzinfo) and kind not in SCALARS:
            return self._tagged(_fixed_zone(value), depth)
        if scalar := SCALARS.get(kind):
            return [kind.__name__, *self.encode(scalar.parts(value), depth)]
        if isinstance(value, Enum):
            plain = value.value if type(value.value) in _PLAIN else None
            return ["enum", self.classes.name(kind), value.name, plain]
        if kind.__module__ == "numpy" and _is_number(value):
            return ["numpy", value.dtype.str, value.item()]
        if not self.is_data(kind):
            return ["other", self.encode_other(value, depth)]
        base = objects.base_of(kind)
        contents = self.encode(objects.contents_of(value, base), depth)
        if base in (set, frozenset):
            contents.sort(key=json.dumps)
        if kind is base:
            return [base.__name__, *contents]
        attributes = self.encode(objects.attributes_of(value), depth)
        return ["instance", self.classes.name(kind), base.__name__, contents, attributes]

    def _untagged(self, form: str, *parts: Any) -> Any:
        if form == "other":
            return self.decode_other(*parts)
        given = self.decode(list(parts))
        if form == "enum":
            return self.decode_member(*given)
        if form == "instance":
            name, base, contents, attributes = given
            return self.decode_object(name, objects.BASES[base], contents, attributes)
        if form == "TzInfo":
            return _pydantic_zone(*given)
        if form == "numpy":
            return _numpy_number(*given)
        if form in objects.BASES:
            return objects.with_contents(objects.BASES[form], objects.BASES[form], given)
        return SCALARS_BY_NAME[form].make(*given)


def _fixed_zone(zone: tzinfo) -> timezone:
    """Another library's zone as the standard one that tells the same times."""
    if (offset := zone.utcoffset(None)) is None:
        raise ValueError(f"its time zone is a {type(zone).__name__}; use zoneinfo.ZoneInfo")
    return timezone(offset)


def _pydantic_zone(seconds: float) -> tzinfo:
    from pydantic_core import TzInfo

    return TzInfo(seconds)


def _is_number(value: Any) -> bool:
    import numpy

    return isinstance(value, numpy.generic) and type(value.item()) in (bool, int, float)


def _numpy_number(dtype: str, number: float) -> Any:
    import numpy

    return numpy.dtype(dtype).type(number)
