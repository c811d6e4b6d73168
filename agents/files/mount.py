"""The folders of the tree that live in the store: /findings, /notes, /history and /memories."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    """A file in a mount. `path` is relative to the mount, and `modified` is a Unix time."""

    path: str
    size: int
    modified: float


class Mount(Protocol):
    key: str
    """Names this mount's contents within the store, for caches."""

    def entries(self) -> list[Entry]:
        """Every file, in order of path."""

    def read(self, path: str) -> str | None:
        """A file's text, or None if there is no such file."""

    def scan(self) -> Iterator[tuple[str, str]]:
        """Every file's path and text, in order of path."""

    def update(self, path: str, change: Callable[[str | None], str]) -> None:
        """Replace a file's text with `change(old)` atomically. Raises ToolError if not allowed."""
