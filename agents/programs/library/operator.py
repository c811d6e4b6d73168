"""The parts of `operator` that programs sort and reduce with."""

from typing import Any


def itemgetter(*keys: Any) -> Any:
    if len(keys) == 1:
        return lambda item: item[keys[0]]
    return lambda item: tuple(item[key] for key in keys)


def attrgetter(*names: str) -> Any:
    if len(names) == 1:
        return lambda item: getattr(item, names[0])
    return lambda item: tuple(getattr(item, name) for name in names)


def add(a: Any, b: Any) -> Any:
    return a + b


def mul(a: Any, b: Any) -> Any:
    return a * b
