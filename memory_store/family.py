"""The ids of a family of runs: a root, and the child runs below it.

A child's id is its parent's, a `~` and a name, as a path is. So a run's ancestors take no query,
its descendants are one range of an index, and the whole family can share its root's lock.
"""

import re

from jitney.memory_store.codec import digest

SEPARATOR = "~"
"""It sorts after every other character that an id may have."""
MAX_DEPTH = 8
"""Levels of child runs below a root."""
MAX_ID_CHARACTERS = 250
"""An id is the name of a folder."""
_NAME = re.compile(r"[a-z0-9_.-]+")
_DIGEST_CHARACTERS = 6


def root_of(id: str) -> str:
    return id.partition(SEPARATOR)[0]


def parent_of(id: str) -> str | None:
    return id.rpartition(SEPARATOR)[0] or None


def line_of(id: str) -> list[str]:
    """The ids from the root down to this run's own."""
    parent = parent_of(id)
    return [*line_of(parent), id] if parent else [id]


def child_id(parent: str, name: str) -> str:
    return f"{parent}{SEPARATOR}{name}"


def child_name(parent: str, key: str, attempt: int) -> str:
    """The key itself, if it fits in an id. Each later `attempt` gives another name."""
    room = (MAX_ID_CHARACTERS - len(root_of(parent))) // MAX_DEPTH - len(SEPARATOR)
    if attempt == 0 and len(key) <= room and _NAME.fullmatch(key):
        return key
    words = "-".join(_NAME.findall(key.lower()))[: room - _DIGEST_CHARACTERS - 1]
    return f"{words}.{digest([key, attempt])[:_DIGEST_CHARACTERS]}"


def is_child_id(id: object) -> bool:
    """Whether it ends in names such as `child_name` makes."""
    if not isinstance(id, str) or len(id) > MAX_ID_CHARACTERS:
        return False
    names = id.split(SEPARATOR)[1:]
    return bool(names) and all(map(_NAME.fullmatch, names))


def below(column: str, id: str) -> tuple[str, str, str]:
    """SQL, with its parameters, that is true where a column names a descendant of the run."""
    return f"{column} > ? AND {column} < ?", id + SEPARATOR, id + SEPARATOR * 2
