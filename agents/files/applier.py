"""The one way in which many edits enter a workspace or a draft: merged, and whole or not at all."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from jitney.agents.files.merge import merged
from jitney.agents.files.plan import changed_files, plan
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.errors import Conflict, ToolError, listed_paths
from jitney.memory_store.run.applications import Application
from jitney.memory_store.run.edits import WORKSPACE, Edit, Signature
from jitney.memory_store.run.record import Record


class Applier:
    """The writer of edits to the files that a tree shows. Its methods block."""

    def __init__(self, record: Record, tree: Tree) -> None:
        self._record = record
        self._applications = record.applications
        self._draft = tree.workspace.draft if tree.workspace else None
        self._files = UserFiles(tree)

    @property
    def layer(self) -> str:
        """Where the store has the edits that were made to these files."""
        return self._draft.name if self._draft else WORKSPACE

    def plan(self, edits: Sequence[Edit]) -> list[Edit]:
        """What applying these edits would do now. Raises as `apply` does."""
        steps = plan(self._files, edits)
        return steps if self._draft else [*filter(None, map(self._files.as_kept, steps))]

    def apply(
        self, origin: str, edits: Callable[[], Sequence[Edit]], signature: Signature
    ) -> list[str]:
        """Apply edits once for each `origin`, and return the paths of the files that changed.

        After a crash it goes on from where it was. It raises Conflict, or ToolError for a file
        that cannot be written, and then nothing has changed.
        """
        if self._draft:

            def note(steps: list[Edit]) -> None:
                self._applications.note_done(origin, changed_files(steps))

            if self._paths_of(origin) is None:
                self._draft.stored.change(lambda: self.plan(edits()), signature, note)
        else:
            with self._applications.turn(), self._files.locked():
                self._finish_interrupted()
                if self._paths_of(origin) is None:
                    steps = self.plan(edits())
                    self._carry_out(self._applications.begin(origin, steps, signature), steps)
        return self._paths_of(origin) or []

    def _paths_of(self, origin: str) -> list[str] | None:
        """None unless it is done."""
        found = self._applications.get(origin)
        return found.paths if found and found.state == "done" else None

    def _finish_interrupted(self) -> None:
        """No edits are merged with half of another's, whichever worker left those."""
        for application in self._applications.unfinished():
            with suppress(Conflict, ToolError):  # it is undone, and its caller tries anew
                self._carry_out(application, self._applications.edits(application))

    def _carry_out(self, application: Application, steps: list[Edit]) -> None:
        if application.state == "undoing":
            self._undo(application, steps)
            return
        for number in range(application.step, len(steps)):
            application = replace(application, step=number)
            try:
                self._make(application, steps[number])
            except (Conflict, ToolError) as error:
                if left := self._undo(replace(application, step=number - 1), steps):
                    raise ToolError(
                        f"{error} But {listed_paths(left)} had been changed already, and could "
                        "not be put back."
                    ) from error
                raise
        self._applications.finish(application, changed_files(steps))

    def _undo(self, application: Application, steps: list[Edit]) -> list[str]:
        """Take back the steps that were made. Returns the paths for which that failed."""
        left = []
        for number in range(application.step, -1, -1):
            path, old, new = steps[number]
            try:
                self._make(replace(application, state="undoing", step=number), Edit(path, new, old))
            except (Conflict, ToolError):
                left.append(path)
        self._applications.discard(application)
        return left

    def _make(self, application: Application, step: Edit) -> None:
        """Make one step, merged with whatever has been written since it was planned."""
        changes = self._record.changes
        signature = Signature(*application.signature)
        while True:
            current = self._files.version(step.path)
            edit = Edit(step.path, current, merged(step, current))
            if edit.new == current:
                return
            with self._record.scope.write():  # first, so that no crash leaves an unknown change
                self._applications.save(application)
                changes.record(edit, signature)
            try:
                if self._files.swap(edit):
                    return
            except ToolError:
                changes.record_failure(edit, signature)
                raise
            changes.record_failure(edit, signature)
