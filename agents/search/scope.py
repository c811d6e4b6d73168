"""What one search looks through: a folder or file of the workspace, or of a mount."""

from collections.abc import Iterator

from jitney.agents.files.encoding import unix_newlines
from jitney.agents.files.source import File
from jitney.agents.files.tree import Place
from jitney.errors import ToolError


def indexed_place(key: str) -> tuple[str | None, str]:
    """What an index is of: a workspace's `dir`, or else the owner of a folder in the store."""
    kind, name, *_ = f"{key}\0".split("\0")
    return (None, name.partition("/")[0]) if kind == "mount" else (name, "")


class SearchArea:
    """A part of the tree that is searched as one.

    Each has an index of its own, so its ranks depend on nothing outside it.
    """

    def __init__(self, place: Place) -> None:
        self._mount, self._inner, self.prefix = place
        self.key = f"{self._mount.key}\0{self._inner}"

    def files(self) -> dict[str, File]:
        return {file.path: file for file in self._mount.walk(self._inner)}

    def texts(self, files: list[File]) -> Iterator[tuple[str, str | None]]:
        """None stands for the text of a file that cannot be read."""
        yield from ((file.path, None) for file in files if self._mount.is_binary(file.path))
        readable = [file for file in files if not self._mount.is_binary(file.path)]
        for path, text in self._mount.texts(readable):
            yield path, unix_newlines(text) if isinstance(text, str) else None

    def text(self, path: str) -> str | None:
        try:
            return unix_newlines(self._mount.real_text(path))
        except ToolError:
            return None
