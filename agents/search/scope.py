"""What one search looks through: a folder or file of the workspace, or of a mount."""

from jitney.agents.files.encoding import unix_newlines
from jitney.agents.files.tree import Place
from jitney.agents.files.workspace import Workspace


def mount_key(key: str) -> str:
    return f"mount\0{key}"


def indexed_place(key: str) -> tuple[str | None, str]:
    """What an index is of: a workspace's folder, or else the owner of a folder in the store."""
    kind, name, *_ = f"{key}\0".split("\0")
    return (name, "") if kind == "workspace" else (None, name.partition("/")[0])


class SearchArea:
    """Each scope has an index of its own, so its ranks depend on nothing outside it."""

    def __init__(self, place: Place) -> None:
        self._owner, self._inner, self.prefix = place
        self._texts: dict[str, str] | None = None

    @property
    def key(self) -> str:
        if isinstance(self._owner, Workspace):
            return f"workspace\0{self._owner.root}\0{self._owner.secrets}\0{self._inner}"
        return f"{mount_key(self._owner.key)}\0{self._inner}"

    def files(self) -> dict[str, tuple[int, int]]:
        """Each file's size, and its date in nanoseconds."""
        if isinstance(self._owner, Workspace):
            return {path: (size, date) for path, size, date in self._owner.walk(self._inner)}
        return {
            path: (size, int(date * 1e9))
            for path, size, date in self._owner.entries()
            if not self._inner or f"{path}/".startswith(f"{self._inner}/")
        }

    def text(self, path: str) -> str:
        if isinstance(self._owner, Workspace):
            return self._owner.real_text(path)
        if self._texts is None:  # not `read`, which would tell the mount that the agent saw it
            self._texts = dict(self._owner.scan())
        return unix_newlines(self._texts.get(path, ""))
