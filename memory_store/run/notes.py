"""An agent's notes: what it writes, over the files that it was given.

The agents of a map are given the same files, which are stored once. Three folders hold them:
`given/SET` has the files, `given-to/SET` a row for each agent that has them, and `given-of/AGENT`
a row that names the agent's set.
"""

from collections.abc import Iterator, Mapping, Sequence

from jitney.errors import ToolError
from jitney.memory_store.codec import digest
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.files import StoredFolder
from jitney.memory_store.run.scope import Scope


class StoredNotes(StoredFolder):
    """The folder /notes of one agent. A file that it writes hides the given one of that name."""

    def __init__(self, scope: Scope, agent: str) -> None:
        super().__init__(scope, f"notes/{agent}")
        self._agent = agent

    def listing(self, path: str | None = None) -> list[Row]:
        rows = [row for folder in self._given() for row in folder.listing(path)]
        by_path = {row["path"]: row for row in [*rows, *super().listing(path)]}
        return [by_path[path] for path in sorted(by_path)]

    def scan(self, paths: Sequence[str] | None = None) -> Iterator[tuple[str, str]]:
        paths = [row["path"] for row in self.listing()] if paths is None else paths
        texts = dict(super().scan(paths))
        if missing := [path for path in paths if path not in texts]:
            texts.update(file for folder in self._given() for file in folder.scan(missing))
        return iter(sorted(texts.items()))

    def delete(self, path: str) -> None:
        if any(folder.listing(path) for folder in self._given()):
            raise ToolError(f"/notes/{path} came with your task, so it cannot be removed.")
        super().delete(path)

    def _given(self) -> list[StoredFolder]:
        return [StoredFolder(self.scope, f"given/{id}") for id in _sets_of(self.scope, self._agent)]


def give_notes(scope: Scope, agents: Sequence[str], files: Mapping[str, str]) -> None:
    """Give agents these files, in place of any that they were given before."""
    id = digest(dict(files))
    given = StoredFolder(scope, f"given/{id}")
    with scope.write():
        for agent in agents:
            _take_back(scope, agent)
        if not files:
            return
        if given.is_empty():
            for path, text in files.items():
                given.write(path, text)
        for agent in agents:
            own = StoredFolder(scope, f"notes/{agent}")
            for row in own.listing():
                if row["path"] in files:
                    own.delete(row["path"])
            StoredFolder(scope, f"given-of/{agent}").write(id, "")
            StoredFolder(scope, f"given-to/{id}").write(agent, "")


def _take_back(scope: Scope, agent: str) -> None:
    """A set goes with its last holder, as it may have text that a hook has since taken out."""
    for id in _sets_of(scope, agent):
        StoredFolder(scope, f"given-of/{agent}").delete(id)
        holders = StoredFolder(scope, f"given-to/{id}")
        holders.delete(agent)
        if holders.is_empty():
            scope.delete("files", "folder = ?", f"given/{id}")


def _sets_of(scope: Scope, agent: str) -> list[str]:
    """The id of the agent's set of given files, if it has one."""
    return [row["path"] for row in StoredFolder(scope, f"given-of/{agent}").listing()]
