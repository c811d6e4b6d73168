"""Finding the class that a stored value names, among those that are loaded already."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict


class MissingClass(ValueError):
    """The error for a stored value whose class this process has not loaded."""

    def __init__(self, name: str) -> None:
        super().__init__(f"its class {name} is not loaded; import it at the top of your module")


class Classes:
    """The classes that stored values may have. Those that `hints` name are looked at first."""

    def __init__(self, *hints: Any) -> None:
        self._hints = hints
        self._found: dict[str, type] = {}

    @cached_property
    def annotated(self) -> list[type]:
        """The classes that the hints name, and those that their fields name in turn."""
        found: dict[type, None] = {}
        for hint in self._hints:
            _collect(hint, found)
        return list(found)

    @property
    def named(self) -> list[type]:
        """The classes that have been named or found so far."""
        return list(self._found.values())

    def name(self, kind: type) -> str:
        """The name under which a class is stored. From now on, `find` gives that very class."""
        name = f"{kind.__module__}:{kind.__qualname__}"
        self._found[name] = kind
        return name

    def find(self, name: str) -> type:
        """The class of this name. Nothing is imported, so it may raise MissingClass."""
        if name not in self._found:
            module, _, qualname = name.partition(":")
            named = [kind for kind in self.annotated if kind.__qualname__ == qualname]
            kind = _closest(named, module) or _in_module(module, qualname)
            kind = kind or _closest(_loaded_as(qualname), module)
            if kind is None:
                raise MissingClass(name)
            self._found[name] = kind
        return self._found[name]


def is_model(kind: type) -> bool:
    """Whether it is a pydantic model. This does not import pydantic, which takes a while."""
    return hasattr(kind, "__pydantic_root_model__")


def loaded_classes(base: type = object) -> Iterator[type]:
    """Every class of the process below `base`. Of two siblings, the newer comes later."""
    seen: set[int] = set()
    kinds: list[type] = [base]
    for kind in kinds:
        yield kind
        below: list[type] = type.__subclasses__(kind)
        new = [each for each in below if id(each) not in seen]
        seen.update(map(id, new))
        kinds += new


def _loaded_as(qualname: str) -> list[type]:
    return [kind for kind in loaded_classes() if kind.__qualname__ == qualname]


def _in_module(module: str, qualname: str) -> type | None:
    """It reads `vars`, as a module's `__getattr__` may import."""
    found: object = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _closest(kinds: list[type], module: str) -> type | None:
    """A class may have moved within its package, and a script is `__main__` only where it runs.

    Of several, as a function makes on each call, it is the latest.
    """
    package = module.partition(".")[0]
    same = [kind for kind in kinds if kind.__module__ == module]
    moved = [
        kind
        for kind in kinds
        if "__main__" in (module, kind.__module__)
        or str(kind.__module__).partition(".")[0] == package
    ]
    return (same or moved)[-1] if moved else None


def _collect(hint: Any, found: dict[type, None]) -> None:
    for argument in get_args(hint):
        _collect(argument, found)
    kind = get_origin(hint) or hint
    if isinstance(kind, type) and kind not in found:
        found[kind] = None
        for inner in _field_hints(kind):
            _collect(inner, found)


def _field_hints(kind: Any) -> list[Any]:
    if is_model(kind):
        return [field.annotation for field in kind.model_fields.values()]
    if is_dataclass(kind) or is_typeddict(kind) or hasattr(kind, "_fields"):
        with suppress(NameError, TypeError):
            return list(get_type_hints(kind).values())
    return [field.type for field in fields(kind)] if is_dataclass(kind) else []
