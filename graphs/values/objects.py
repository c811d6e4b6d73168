"""Collections, models and dataclasses, taken apart and put together without their constructors.

No `__init__`, validator or property is called, so stored data cannot choose code to run.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from types import MemberDescriptorType
from typing import Any

from jitney.graphs.values.classes import is_model

_BASES = (OrderedDict, defaultdict, deque, dict, list, tuple, set, frozenset, str, int, float)
BASES: dict[str, Any] = {kind.__name__: kind for kind in (*_BASES, object)}
"""The types whose instances, and those of their subclasses, can be kept. Narrower ones first."""
_FACTORIES = {kind.__name__: kind for kind in (dict, list, set, int, float, str)}


def base_of(kind: type) -> Any:
    return next(base for base in BASES.values() if issubclass(kind, base))


def is_data(kind: type) -> bool:
    """Whether its instances are no more than their contents and attributes."""
    base = base_of(kind)
    if hasattr(kind, "__del__") or (base is object and not (is_model(kind) or is_dataclass(kind))):
        return False
    try:
        base.__new__(kind)
    except TypeError:  # it has a part that is written in C
        return False
    return True


def contents_of(value: Any, base: Any) -> list[Any]:
    """What a value holds as an instance of `base`. A mapping gives keys and values in turn."""
    if base is object:
        return []
    if base in (str, int, float):
        return list(base.__getnewargs__(value))
    if not issubclass(base, dict):
        return ([value.maxlen] if base is deque else []) + list(base.__iter__(value))
    items = [part for pair in base.items(value) for part in pair]
    if base is not defaultdict:
        return items
    factory = value.default_factory
    if factory is not None and factory not in _FACTORIES.values():
        raise ValueError("the factory of a defaultdict must be a built-in type, such as list")
    return [factory and factory.__name__, *items]


def with_contents(kind: Any, base: Any, contents: list[Any]) -> Any:
    """A new instance of `kind` that holds what `contents_of` gave."""
    if base in (str, int, float):
        return base.__new__(kind, *contents)
    if base in (tuple, frozenset):
        return base.__new__(kind, contents)
    value = base.__new__(kind)
    if base is deque:
        base.__init__(value, contents[1:], contents[0])
    elif base in (list, set):
        base.__init__(value, contents)
    elif base is not object:
        if base is defaultdict:
            base.__init__(value, _FACTORIES.get(contents[0]))
            contents = contents[1:]
        for key, item in zip(contents[::2], contents[1::2], strict=True):
            base.__setitem__(value, key, item)
    return value


def attributes_of(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots. What a model has only cached is left out."""
    state: Any = object.__getstate__(value)
    own, slots = state if isinstance(state, tuple) else (state, None)
    attributes = {**(own or {}), **(slots or {})}
    attributes.pop("__orig_class__", None)
    if is_model(kind := type(value)):
        return _of_model(kind, attributes)
    return attributes


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    for name, item in attributes.items():
        members = (vars(kind).get(name) for kind in type(value).__mro__)
        if slot := next((each for each in members if isinstance(each, MemberDescriptorType)), None):
            slot.__set__(value, item)
        elif hasattr(value, "__dict__"):
            vars(value)[name] = item


def as_declared(
    kind: Any, attributes: dict[str, Any], is_annotated: Callable[[], bool]
) -> dict[str, Any]:
    """Stored attributes, with a default for each field that new code has added.

    A default's factory is the class's own code, so it runs only if an annotation names the class.
    """
    if is_model(kind):
        attributes = _of_model(kind, attributes)
        for name, field in kind.model_fields.items():
            if name not in attributes:
                _check_default(kind, name, field.is_required(), field.default_factory, is_annotated)
                default = field.get_default(call_default_factory=True, validated_data=attributes)
                attributes[name] = default
    for field in fields(kind) if is_dataclass(kind) else ():
        if field.name not in attributes and field.init:
            factory = None if field.default_factory is MISSING else field.default_factory
            is_required = not factory and field.default is MISSING
            _check_default(kind, field.name, is_required, factory, is_annotated)
            attributes[field.name] = factory() if factory else field.default
    return attributes


def as_input(attributes: dict[str, Any]) -> Any:
    """The attributes of a model or a dataclass, as pydantic would be given them."""
    given = {name: item for name, item in attributes.items() if not name.startswith("__pydantic")}
    is_root_model = given.keys() == {"root"} and "__pydantic_fields_set__" in attributes
    return given["root"] if is_root_model else given | (attributes.get("__pydantic_extra__") or {})


def _of_model(kind: Any, attributes: dict[str, Any]) -> dict[str, Any]:
    declared = kind.model_fields
    return {
        n: item for n, item in attributes.items() if n in declared or n.startswith("__pydantic")
    }


def _check_default(
    kind: Any, name: str, is_required: bool, factory: object, is_annotated: Callable[[], bool]
) -> None:
    is_own_code = factory is not None and factory not in _FACTORIES.values()
    if is_required or (is_own_code and not is_annotated()):
        raise ValueError(f"{kind.__name__} has a new field, {name}")
