"""Showing, applying and undoing what a run changed in the user's files. It all blocks."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from jitney.agents.files.applier import Applier
from jitney.agents.files.diff import diff_of
from jitney.agents.files.disk import Disk
from jitney.agents.files.paths import parents
from jitney.agents.files.plan import changed_files, in_order
from jitney.agents.files.run_files import RunFiles
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.errors import ToolError, UsageError, listed_paths
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.changes import FileChange
from jitney.memory_store.run.edits import FOLDER, Edit, Signature
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.control import owned


def diff(record: Record) -> str:
    """What the run changed in the workspace, and then what its lead's draft would change."""
    record.state()  # raises if the run is gone
    made = (change.edit for change in record.changes)
    return diff_of(chain(made, record.drafts.of(LEAD).read()))


def apply(store: Store, id: str) -> list[str]:
    """Put the lead's draft into the workspace, and return the paths of the files that changed.

    The draft is empty after that. An apply that was killed can be run again.
    """
    with _at_rest(store, id, "apply its draft") as (record, tree):
        draft = record.drafts.of(LEAD)
        if not (edits := draft.read()):
            _check_has_draft(record)
            return []
        paths = Applier(record, tree).apply(_origin(record), lambda: edits, Signature(author=LEAD))
        draft.change(lambda: [Edit(path, new, old) for path, old, new in edits], Signature())
        return paths


def rollback(store: Store, id: str) -> list[str]:
    """Put back every file, or none if any has been changed by somebody else. Returns their paths.

    A rollback that was killed can be run again.
    """
    with _at_rest(store, id, "roll it back") as (record, tree):
        files = UserFiles(tree)
        steps = in_order(_undoing(files, list(record.changes)))
        interrupted = [*record.applications.unfinished(), record.applications.get(_origin(record))]
        for application in filter(None, interrupted):
            record.applications.discard(application)
        for step in steps:
            if step.old == FOLDER and files.paths_in(step.path):
                continue  # what is left in it is not the run's
            if step.is_of_folder and files.version(step.path) == step.new:
                continue  # a bucket's folders come and go with their files
            if not files.swap(step):
                raise ToolError(f"{step.path} was changed during the rollback.")
        record.changes.clear()
        return changed_files(steps)


@contextmanager
def _at_rest(store: Store, id: str, action: str) -> Iterator[tuple[Record, Tree]]:
    with owned(store, id) as record:
        run = record.state()
        if run.status in ("queued", "running"):
            raise UsageError(f"Run {id} is {run.status}. Cancel it, then {action}.")
        try:
            yield record, RunFiles(store, id, run.spec.access).tree()
        except ToolError as error:
            raise UsageError(f"{error} Mend that, then {action} again.") from error


def _origin(record: Record) -> str:
    """That of applying the lead's draft as it is now."""
    return f"draft:{record.edits.last_number(LEAD)}"


def _check_has_draft(record: Record) -> None:
    spec = record.state().spec
    if spec.is_workflow:
        raise UsageError(f"Run {record.id} is a workflow, which applies drafts with ctx.apply.")
    if not spec.terms.draft:
        raise UsageError(f"Run {record.id} has no draft. Use Agent(draft=True), or --draft.")


def _undoing(files: UserFiles, changes: list[FileChange]) -> list[Edit]:
    """The edits that put the files back. Raises if any would lose somebody else's work."""
    edits = []
    changed = []
    ours = {change.path for change in changes}
    for change in changes:
        source, path = files.place(change.path)
        if isinstance(source, Disk):
            source.sweep(path)
        current = source.version(path)
        edit = Edit(change.path, current, change.undone(current))
        if not change.needs_undo(current) or (change.edit.is_of_folder and not edit.is_of_folder):
            continue
        if change.can_undo(current) and not _is_obstructed(files, edit, ours):
            edits.append(edit)
        else:
            changed.append(change.path)
    if changed:
        raise UsageError(
            f"Nothing was rolled back, as somebody else has changed {listed_paths(changed)}. "
            "Undo the run's part of each by hand, with the diff as a guide. A rollback passes "
            "over a file that is again as the run found it."
        )
    return edits


def _is_obstructed(files: UserFiles, edit: Edit, ours: set[str]) -> bool:
    """Something that is not the run's stands where the file, or one of its folders, must go."""
    if edit.new is None:
        return False
    if edit.old == FOLDER and not ours.issuperset(files.paths_in(edit.path)):
        return True
    modes = (files.mode(folder) for folder in parents(edit.path) if folder not in ours)
    return any(mode and not stat.S_ISDIR(mode) for mode in modes)
