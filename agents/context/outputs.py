"""The folder /outputs, where agents leave files for the user."""

from collections.abc import Sequence

from jitney.agents.files.paths import printable
from jitney.agents.files.source import Change, Entry, File, FlatSource, Folder, no_file
from jitney.agents.files.stored import stored_file, stored_key
from jitney.agents.files.text import human_size
from jitney.agents.files.uploads import MAX_FILES, MAX_TOTAL_BYTES
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError
from jitney.memory_store.run.outputs import StoredOutputs

OUTPUTS = "/outputs"


def outputs_mount(stored: StoredOutputs, agent: str, allowed: Sequence[str]) -> Workspace:
    """/outputs for an agent. It shows documents as text, and takes no permission to write."""
    return Workspace(Outputs(stored, agent), writable=True, secrets="secrets" in allowed)


class Outputs(FlatSource):
    """The source of a run's outputs, as one `agent` writes them. All agents read them all."""

    def __init__(self, stored: StoredOutputs, agent: str) -> None:
        self._stored = stored
        self._agent = agent
        self.key = stored_key(f"{stored.scope.run}/outputs")

    def files(self) -> list[File]:
        return [*map(stored_file, self._stored.listing())]

    def stat(self, path: str) -> Entry | None:
        if printable(path) != path:
            return None
        if not path:
            return Folder("")
        if rows := self._stored.listing(path):
            return stored_file(rows[0])
        return Folder(f"{path}/") if self._stored.has_folder(path) else None

    def read(self, path: str) -> bytes:
        if (data := self._stored.read(path)) is None:
            raise no_file(path)
        return data

    def update(self, path: str, change: Change) -> None:
        stored = self._stored
        with stored.scope.write():
            old = stored.read(path)
            author = stored.listing(path)[0]["agent"] if old is not None else self._agent
            new = change(old) if author == self._agent else _change_of(author, path, change, old)
            if new == old:
                return
            if new is not None:
                self._check_room(len(new), is_new=old is None)
            stored.write(self._agent, path, new)

    def is_of_another(self, path: str) -> bool:
        return any(row["agent"] != self._agent for row in self._stored.listing(path))

    def _check_room(self, size: int, *, is_new: bool) -> None:
        names, total = self._stored.totals()
        if is_new and names >= MAX_FILES:
            raise ToolError(
                f"{OUTPUTS} takes up to {MAX_FILES:,} files. Put the rest in one, such as a zip."
            )
        if total + size > MAX_TOTAL_BYTES:
            raise ToolError(
                f"{OUTPUTS} takes up to {human_size(MAX_TOTAL_BYTES)}, counting what was replaced, "
                f"and has room for {human_size(MAX_TOTAL_BYTES - total)}. Write less."
            )


def _change_of(author: str, path: str, change: Change, old: bytes | None) -> bytes:
    """Change another agent's file. Two that merely chose the same name must both keep theirs."""
    whose = f"{OUTPUTS}/{path} was written by {author}"
    try:
        new = change(old)
    except ToolError as error:
        raise ToolError(
            f"{whose}, so give a file of your own another name. If you mean to change that one: "
            f"{error}"
        ) from error
    if new is None:
        raise ToolError(f"{whose}, so you cannot remove it.")
    return new
