"""Each version of a file that a run's agents made, in a draft or in the workspace itself.

Rows are appended to a *layer*. A draft's layer has the name of its agent. Each row is tied to a
point in its writer's journal, so a prefix of the journals has a prefix of the drafts.
"""

import hashlib
import os
import stat
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.contents import Contents
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope

WORKSPACE = ""
"""The layer of what was written to the user's own files."""
os.umask(_UMASK := os.umask(0o077))  # it can be read only by setting it
NEW_FILE = stat.S_IFREG | 0o666 & ~_UMASK
"""The mode of a new file, and of every file of a source that has no modes."""


class Stamp(NamedTuple):
    """A version without its bytes. `content` is their id in `Contents`."""

    content: str
    mode: int
    size: int


class Version(NamedTuple):
    """A file, a link or a folder as it is at one moment. A link's `data` is its target."""

    data: bytes
    mode: int
    """As `stat` gives it, with the kind."""

    @classmethod
    def link(cls, target: bytes) -> "Version":
        return cls(target, stat.S_IFLNK | 0o777)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def stamp(self) -> Stamp:
        return Stamp(hashlib.sha256(self.data).hexdigest()[:32], self.mode, len(self.data))


FOLDER = Version(b"", stat.S_IFDIR | 0o755)
"""Any folder. Folders are made and removed, but their permissions are not compared."""


class Edit(NamedTuple):
    """A change of one path. None stands for nothing there."""

    path: str
    old: Version | None
    new: Version | None

    @property
    def is_of_folder(self) -> bool:
        """No file or link is on either side."""
        return {self.old, self.new} <= {None, FOLDER}


class StoredEdit(NamedTuple):
    """An edit whose bytes have not been read."""

    path: str
    old: Stamp | None
    new: Stamp | None
    number: int
    time: float


class Signature(NamedTuple):
    """The agents behind an edit. Either may be nobody, as when a workflow or the user applies."""

    writer: str = ""
    """The agent in whose turn it is made."""
    author: str = ""
    """The agent whose work it is. A retry of that agent takes it back."""


class Edits:
    """The table of one run's edits."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._contents = Contents(scope)

    def of(self, layer: str, after: int = 0) -> list[StoredEdit]:
        """A layer's edits in their order, from the one after this number."""
        return self._where("layer = ? AND number > ? ORDER BY number", layer, after)

    def logged(self, path: str) -> list[StoredEdit]:
        """The run's own edits of a file in the workspace. A fork has its source's too."""
        is_own = "time >= (SELECT created FROM runs WHERE id = edits.run)"
        where = f"layer = ? AND path = ? AND {is_own} ORDER BY number"
        return self._where(where, WORKSPACE, pack(path))

    def by(self, authors: Sequence[str], layer: str) -> list[StoredEdit]:
        """The edits of these agents in a layer, in their order."""
        rows = self.scope.select_among("edits", "author", authors)
        found = [self._edit(row) for row in rows if row["layer"] == layer]
        return sorted(found, key=lambda edit: edit.number)

    def read(self, edit: StoredEdit) -> Edit:
        return Edit(edit.path, self.version(edit.old), self.version(edit.new))

    def version(self, stamp: Stamp | None) -> Version | None:
        if stamp is None:
            return None
        return Version(self._contents.read(stamp.content) if stamp.size else b"", stamp.mode)

    def last_number(self, layer: str) -> int:
        [row] = self.scope.select("edits", "layer = ?", layer, columns="max(number) AS number")
        return row["number"] or 0

    def append(self, layer: str, edits: Iterable[Edit], signature: Signature) -> None:
        with self.scope.write():
            seq = Journals(self.scope).length(signature.writer)
            common = {"layer": layer, **signature._asdict(), "seq": seq, "time": time.time()}
            for number, edit in zip(count(self.last_number(layer) + 1), edits):
                row = common | {"number": number, "path": pack(edit.path)}
                row |= self._keep("old", edit.old) | self._keep("new", edit.new)
                self.scope.insert("edits", row)

    def log(self, edit: Edit, signature: Signature) -> None:
        """Append to the workspace's layer, where an author's many edits of a file make two rows.

        The last stays apart from the others, as a crash may have kept it from being made.
        """
        with self.scope.write():
            if len(found := self._last_logged(edit.path, signature.author, 2)) == 2:
                last, earlier = found
                if earlier.new == last.old and last.new == (edit.old and edit.old.stamp):
                    joined = Edit(edit.path, self.version(earlier.old), edit.old)
                    self.append(WORKSPACE, [joined], signature)
                    self._delete(WORKSPACE, found)
            self.append(WORKSPACE, [edit], signature)

    def unlog(self, edit: Edit, signature: Signature) -> None:
        """Drop the row of an edit that was logged, and then not made."""
        with self.scope.write():
            for last in self._last_logged(edit.path, signature.author, 1):
                if self.read(last) == edit:
                    self._delete(WORKSPACE, [last])

    def disown(self, authors: Sequence[str], layer: str) -> None:
        """Note that these agents' edits in a layer have been taken back."""
        sql = "UPDATE edits SET author = '' WHERE run = ? AND author = ? AND layer = ?"
        with self.scope.write():
            for author in authors:
                self.scope.db.execute(sql, self.scope.run, author, layer)

    def drop(self, layer: str) -> None:
        with self.scope.write():
            self._delete(layer, self.of(layer))

    def set_aside(self, agent: str) -> None:
        """Empty an agent's draft. Its rows are kept, under the length that its journal has now."""
        sql = "UPDATE edits SET layer = ? WHERE run = ? AND layer = ?"
        with self.scope.write():
            kept = f"{agent}#{Journals(self.scope).length(agent)}"
            self.scope.db.execute(sql, kept, self.scope.run, agent)

    def copy_to(self, target: "Edits", lengths: Mapping[str, int]) -> None:
        """Give another run the drafts as they were when these journals had these lengths.

        It also gets all that these agents wrote to the workspace, for a retry to take back.
        """
        with target.scope.write():
            drafted = set()
            for row in self.scope.select("edits", "TRUE ORDER BY number DESC"):
                owner, _, set_aside_at = row["layer"].partition("#")
                was_drafted = owner in lengths and row["seq"] < lengths.get(row["writer"], 0)
                # An apply empties a draft in nobody's turn, and later edits build on that.
                was_drafted |= not row["writer"] and row["layer"] in drafted
                if was_drafted:
                    drafted.add(row["layer"])
                if was_drafted or (row["layer"] == WORKSPACE and row["author"] in lengths):
                    if set_aside_at and lengths[owner] <= int(set_aside_at):
                        row["layer"] = owner
                    edit = self.read(self._edit(row))
                    kept = target._keep("old", edit.old) | target._keep("new", edit.new)
                    target.scope.insert("edits", row | kept | {"run": target.scope.run})

    def _last_logged(self, path: str, author: str, limit: int) -> list[StoredEdit]:
        where = "author = ? AND layer = ? AND path = ? ORDER BY number DESC LIMIT ?"
        return self._where(where, author, WORKSPACE, pack(path), limit)

    def _keep(self, side: str, version: Version | None) -> Row:
        """The columns for one side of an edit. Its bytes are stored."""
        values: Sequence[object] = (None, None, None)
        if version:
            values = (self._contents.add(version.data), version.mode, len(version.data))
        return dict(zip((side, f"{side}_mode", f"{side}_size"), values, strict=True))

    def _delete(self, layer: str, edits: Sequence[StoredEdit]) -> None:
        for edit in edits:
            self.scope.delete("edits", "layer = ? AND number = ?", layer, edit.number)
            for stamp in filter(None, (edit.old, edit.new)):
                self._contents.release(stamp.content)

    def _where(self, where: str, *params: object) -> list[StoredEdit]:
        return [*map(self._edit, self.scope.select("edits", where, *params))]

    def _edit(self, row: Row) -> StoredEdit:
        old, new = (
            row[side] and Stamp(row[side], row[f"{side}_mode"], row[f"{side}_size"])
            for side in ("old", "new")
        )
        path = self.scope.unpack(row["path"], "an edit")
        return StoredEdit(path, old, new, row["number"], row["time"])
