"""The files that a run's agents have made for the user."""

import time
from collections.abc import Sequence

from jitney.memory_store.db.database import Row
from jitney.memory_store.run.contents import Contents
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope

_IS_CURRENT = (
    "content <> '' AND undone IS NULL AND NOT EXISTS (SELECT 1 FROM outputs AS later"
    " WHERE path = outputs.path AND run = outputs.run AND cursor > outputs.cursor"
    " AND undone IS NULL)"
)


class StoredOutputs:
    """A run's outputs. Each write adds a row, so a fork or a retry can go back to an earlier one.

    A row has the cursor of its event, and names its bytes in `Contents`. A removal names none.
    `undone` is the cursor from which on a retry has taken it back.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.contents = Contents(scope)
        self._journals = Journals(scope)

    def listing(self, path: str | None = None) -> list[Row]:
        """The `path`, `size`, time `modified`, `agent` and `content` of one file, or of each."""
        only = ("TRUE",) if path is None else ("path = ?", path)
        rows = self.scope.select("outputs", f"{_IS_CURRENT} AND {only[0]}", *only[1:])
        return sorted(rows, key=lambda row: row["path"])

    def has_folder(self, path: str) -> bool:
        """Whether any file lies under this path."""
        under = f"path > ? AND path < ? AND {_IS_CURRENT} LIMIT 1"  # 0 is the character after /
        return bool(self.scope.select("outputs", under, f"{path}/", f"{path}0", columns="path"))

    def read(self, path: str) -> bytes | None:
        rows = self.listing(path)
        return self.contents.read(rows[0]["content"]) if rows else None

    def totals(self) -> tuple[int, int]:
        """The number of names that have been used, and the bytes of all versions."""
        columns = "count(DISTINCT path) AS names, sum(size) AS size"
        [row] = self.scope.select("outputs", "undone IS NULL", columns=columns)
        return row["names"], int(row["size"] or 0)

    def write(self, agent: str, path: str, data: bytes | None) -> None:
        """Add a file's next version, where None stands for no file."""
        with self.scope.write():
            size = None if data is None else len(data)
            self._journals.emit("output", {"path": path, "size": size}, agent)
            row = {"path": path, "agent": agent, "size": size or 0, "modified": time.time()}
            row["content"] = "" if data is None else self.contents.add(data)
            self.scope.insert("outputs", row | self.scope.run_row("cursor"))

    def take_back(self, agents: Sequence[str]) -> None:
        """Undo all that these agents wrote. What they had replaced comes back."""
        sql = (
            "UPDATE outputs SET undone = (SELECT cursor + 1 FROM runs WHERE id = outputs.run)"
            " WHERE agent = ? AND run = ? AND undone IS NULL"
        )
        with self.scope.write():
            for agent in agents:
                self.scope.db.execute(sql, agent, self.scope.run)
