"""Showing and undoing what a run's tools changed in the user's files. It all blocks."""

from functools import partial
from typing import Literal

from jitney.agents.files.diff import unified_diff
from jitney.agents.files.disk import Disk
from jitney.agents.files.mount import Mount
from jitney.agents.files.run_files import RunFiles
from jitney.agents.files.source import File
from jitney.agents.files.tree import Tree
from jitney.errors import ToolError, UsageError
from jitney.memory_store.run.changes import FileChange
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.control import owned

NAMED = 10


def diff(record: Record) -> str:
    record.state()  # raises if the run is gone
    return "".join(unified_diff(c.path, c.original, c.latest) for c in record.changes)


def rollback(store: Store, id: str) -> list[str]:
    """Put back every file, or none if any has been changed by somebody else. Returns their paths.

    A rollback that was killed can be run again.
    """
    with owned(store, id) as record:
        run = record.state()
        if run.status in ("queued", "running"):
            raise UsageError(f"Run {id} is {run.status}. Cancel it, then roll it back.")
        tree = RunFiles(store, id, run.spec.access).tree()
        restored = []
        try:
            steps = {change.path: _step(tree, change) for change in record.changes}
            if changed := [path for path, step in steps.items() if step == "refuse"]:
                raise _refusal(changed)
            for change in record.changes:
                mount, path = _place(tree, change)
                if isinstance(mount.source, Disk):
                    mount.source.sweep(path)
                if steps[change.path] == "undo":
                    mount.source.update(path, partial(_original, change))
                    restored.append(change.path)
                record.changes.forget(change.path)
        except ToolError as error:
            raise UsageError(f"{error} Mend that, then roll back again.") from error
        return restored


def _place(tree: Tree, change: FileChange) -> tuple[Mount, str]:
    assert tree.workspace
    return (tree.mounted(change.path) or (tree.workspace, change.path))[:2]


def _step(tree: Tree, change: FileChange) -> Literal["undo", "leave", "refuse"]:
    mount, path = _place(tree, change)
    source = mount.source
    found = mount.source.stat(path)
    # A folder or a link may have taken its place, or a link that of its folder.
    if source.canonical(path) != path or (found and type(found) is not File):
        return "refuse"
    current = source.read(path) if found else None
    if not change.needs_undo(current):
        return "leave"
    return "undo" if change.can_undo(current) else "refuse"


def _original(change: FileChange, current: bytes | None) -> bytes | None:
    if not change.can_undo(current):
        raise ToolError(f"{change.path} was changed during the rollback.")
    return change.original


def _refusal(paths: list[str]) -> UsageError:
    more = f", and {len(paths) - NAMED} more" if paths[NAMED:] else ""
    return UsageError(
        f"Nothing was rolled back, as somebody else has changed {', '.join(paths[:NAMED])}{more}. "
        "Undo the run's part of each by hand, with the diff as a guide. A rollback passes over a "
        "file that is again as the run found it."
    )
