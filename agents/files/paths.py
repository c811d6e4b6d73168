"""Paths as models write them, and as they are shown."""

import re
import unicodedata
from collections.abc import Iterable

from jitney.errors import ToolError

MAX_PATH = 1024
_SLASH = re.compile("/")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")


class Missing(ToolError):
    """The error for a path that does not exist. A program gets a FileNotFoundError."""


def printable(path: str) -> str:
    """`path` on one line and in valid Unicode. `spelling` lets the result name the same file."""
    return _UNPRINTABLE.sub("\ufffd", path)


def spelling(name: str) -> str:
    """Equal for names that look the same."""
    return unicodedata.normalize("NFC", printable(name))


def parents(path: str) -> list[str]:
    """The folders on the way to a path, from the top down."""
    return [path[: slash.start()] for slash in _SLASH.finditer(path, 1)]


def check_path(path: str) -> None:
    if len(path) > MAX_PATH:
        raise ToolError(f"A path may have up to {MAX_PATH} characters.")
    if re.search("[\x00\ud800-\udc7f\udd00-\udfff]", path):
        raise ToolError(f"{printable(path)} is not a valid path.")


def check_new_path(path: str) -> None:
    if printable(path) != path or any(len(part.encode()) > 200 for part in path.split("/")):
        raise ToolError("A new file's name must be printable, with up to 200 bytes in each part.")


def missing(path: str, known: Iterable[str]) -> Missing:
    """The error for a path that does not exist, with the nearest of the `known` paths."""
    from difflib import get_close_matches

    by_name: dict[str, list[str]] = {}
    for other in known:
        by_name.setdefault(_name(other), []).append(other)
    near = [
        other
        for name in get_close_matches(_name(path), by_name, 3, 0.6)
        for other in get_close_matches(path, by_name[name][:200], 2, 0)
    ]
    hint = f"Near names: {', '.join(near[:4])}" if near else "Use ls to see what does."
    return Missing(printable(f"{path} does not exist. {hint}"))


def _name(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2].lower()
