"""The steps that bring edits into a tree of files as it is now."""

import stat
from collections.abc import Iterable, Sequence
from typing import Protocol

from jitney.agents.files.merge import merged
from jitney.agents.files.paths import parents
from jitney.errors import Conflict
from jitney.memory_store.run.edits import FOLDER, Edit, Version


class Target(Protocol):
    """A tree of files that edits are planned for. See `Source` for its methods."""

    def version(self, path: str) -> Version | None: ...

    def mode(self, path: str) -> int | None: ...

    def paths_in(self, folder: str) -> list[str]: ...

    def check_edit(self, edit: Edit) -> None: ...


def plan(target: Target, edits: Sequence[Edit]) -> list[Edit]:
    """Each edit merged with what is there, in the order in which to make them.

    Raises Conflict with all the paths that cannot be merged.
    """
    steps = {}
    conflicts = set()
    removed = {edit.path.casefold(): edit.old for edit in edits if not edit.new}
    for edit in edits:
        target.check_edit(edit)
        current = target.version(edit.path)
        if not edit.old and current == removed.get(edit.path.casefold()):
            current = None  # where case is ignored, this is the file that it was renamed from
        try:
            if (new := merged(edit, current)) != current:
                steps[edit.path] = Edit(edit.path, current, new)
        except Conflict:
            conflicts.add(edit.path)
    conflicts |= _make_folders(target, steps)
    conflicts |= _keep_full_folders(target, steps)
    if conflicts:
        raise Conflict(sorted(conflicts))
    return _in_order(steps.values())


def _in_order(edits: Iterable[Edit]) -> list[Edit]:
    """The edits as steps: removals from the bottom up, and then the rest from the top down."""
    removals = []
    others = []
    for edit in sorted(edits, key=lambda edit: edit.path):
        if edit.old and edit.new and FOLDER in (edit.old, edit.new):  # no one call swaps these
            removals.append(edit._replace(new=None))
            others.append(edit._replace(old=None))
        else:
            (others if edit.new else removals).append(edit)
    return [*reversed(removals), *others]


def changed_files(edits: Iterable[Edit]) -> list[str]:
    return sorted({edit.path for edit in edits if not edit.is_of_folder})


def _make_folders(target: Target, steps: dict[str, Edit]) -> set[str]:
    """Add the folders that new files need. Returns the paths that lie under something else."""
    blocked = set()
    for path in [path for path, step in steps.items() if step.new and not step.old]:
        for folder in parents(path):
            if folder in steps:
                if steps[folder].new != FOLDER:
                    blocked.add(path)
            elif (mode := target.mode(folder)) is None:
                steps[folder] = Edit(folder, None, FOLDER)
            elif not stat.S_ISDIR(mode):
                blocked.add(path)
    return blocked


def _keep_full_folders(target: Target, steps: dict[str, Edit]) -> set[str]:
    """A folder stays if it holds what the edits did not know of. Returns those in a file's way."""
    blocked = set()
    for folder in sorted((path for path in steps if steps[path].old == FOLDER), reverse=True):
        is_emptied = all(path in steps and not steps[path].new for path in target.paths_in(folder))
        if not is_emptied and steps.pop(folder).new:
            blocked.add(folder)
    return blocked
