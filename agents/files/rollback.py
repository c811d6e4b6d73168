"""Putting the user's files back as a run found them."""

import stat

from jitney.agents.files.disk import Disk
from jitney.agents.files.paths import parents
from jitney.agents.files.user_files import UserFiles
from jitney.errors import ToolError, UsageError, listed_paths
from jitney.memory_store.run.changes import Changes, FileChange
from jitney.memory_store.run.edits import FOLDER, Edit


class Rollback:
    """The undoing of a run's changes. They may be large, so one at a time is in memory."""

    def __init__(self, changes: Changes, files: UserFiles) -> None:
        self._changes = changes
        self._files = files
        self._paths = set(changes.paths())

    def run(self) -> list[str]:
        """Put back all files, or none if any holds others' work. Returns their paths."""
        due = self._due()
        for path, is_removed in reversed(due.items()):
            if is_removed:
                self._put_back(path, only_remove=True)
        for path in due:
            self._put_back(path)
        return [path for path in due if not self._change(path).edit.is_of_folder]

    def _due(self) -> dict[str, bool]:
        """Each path to undo, in order, and whether what is there must first be removed."""
        due = {}
        changed = []
        for change in self._changes:
            source, inner = self._files.place(change.path)
            if isinstance(source, Disk):
                source.sweep(inner)
            if edit := self._undoing(change):
                due[edit.path] = edit.new is None or FOLDER in (edit.old, edit.new)
                if not change.can_undo(edit.old) or self._is_obstructed(edit):
                    changed.append(edit.path)
        if changed:
            raise UsageError(
                f"Nothing was rolled back, as somebody else has changed {listed_paths(changed)}. "
                "Undo the run's part of each by hand, with the diff as a guide. A rollback passes "
                "over a file that is again as the run found it."
            )
        return due

    def _put_back(self, path: str, *, only_remove: bool = False) -> None:
        change = self._change(path)
        if not (edit := self._undoing(change)):
            return
        if only_remove:
            edit = edit._replace(new=None)
        is_folder_in_use = edit.old == FOLDER and not edit.new and self._files.paths_in(path)
        if edit.old == edit.new or is_folder_in_use:
            return
        if not (change.can_undo(edit.old) and self._files.swap(edit)):
            raise ToolError(f"{path} was changed during the rollback.")

    def _undoing(self, change: FileChange) -> Edit | None:
        """None if nothing of the run's is left there."""
        current = self._files.version(change.path)
        edit = Edit(change.path, current, change.undone(current))
        has_replaced_folder = change.edit.is_of_folder and not edit.is_of_folder
        return edit if change.needs_undo(current) and not has_replaced_folder else None

    def _is_obstructed(self, edit: Edit) -> bool:
        """Something that is not the run's stands where the file, or a folder of it, must go."""
        if edit.new is None:
            return False
        if edit.old == FOLDER and not self._paths.issuperset(self._files.paths_in(edit.path)):
            return True
        others = (folder for folder in parents(edit.path) if folder not in self._paths)
        return any(mode and not stat.S_ISDIR(mode) for mode in map(self._files.mode, others))

    def _change(self, path: str) -> FileChange:
        change = self._changes.of(path)
        assert change
        return change
