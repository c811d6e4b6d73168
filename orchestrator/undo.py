"""Showing, applying and undoing what a run changed in the user's files. It all blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from jitney.agents.files.applier import Applier
from jitney.agents.files.diff import diff_of
from jitney.agents.files.rollback import Rollback
from jitney.agents.files.run_files import RunFiles
from jitney.agents.files.tree import Tree
from jitney.agents.files.user_files import UserFiles
from jitney.errors import ToolError, UsageError
from jitney.memory_store.run.agent_names import agent_named
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.edits import Edit, Signature
from jitney.memory_store.run.family_changes import FamilyChanges
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.control import owned


def diff(record: Record, agent: str | None = None) -> str:
    """What the run changed in the workspace, and then what its lead's draft would change.

    With an `agent`, only what the draft of that one changes.
    """
    record.state()  # raises if the run is gone
    if agent is not None:
        return diff_of(record.drafts.of(agent_named(record.agents, agent).id).read())
    made = (change.edit for change in FamilyChanges(record))
    return diff_of(chain(made, record.drafts.of(LEAD).read()))


def agents_with_drafts(record: Record) -> list[str]:
    """Those besides the lead whose drafts change something, in the order of their starts."""
    ids = [agent.id for agent in record.agents.all() if agent.id != LEAD]
    written = record.drafts.among(ids)
    return [id for id in ids if id in written and record.drafts.of(id).state.changes]


def apply(store: Store, id: str) -> list[str]:
    """Put the lead's draft into the workspace, and return the paths of the files that changed.

    The draft is empty after that. An apply that was killed can be run again.
    """
    with _at_rest(store, id, "apply its draft") as (record, tree):
        draft = record.drafts.of(LEAD)
        if not (edits := draft.read()):
            _check_has_draft(record)
            return []
        _check_has_passed(record)
        paths = Applier(record, tree).apply(_origin(record), lambda: edits, Signature(author=LEAD))
        draft.change(lambda: [Edit(path, new, old) for path, old, new in edits], Signature())
        return paths


def rollback(store: Store, id: str) -> list[str]:
    """Put back every file, or none if any has been changed by somebody else. Returns their paths.

    A rollback that was killed can be run again.
    """
    with _at_rest(store, id, "roll it back") as (record, tree):
        changes = FamilyChanges(record)
        files = UserFiles(tree)
        with files.locked():
            restored = Rollback(changes, files).run()
        with record.scope.write():
            for run in changes.runs:
                interrupted = [*run.applications.unfinished(), run.applications.get(_origin(run))]
                for application in filter(None, interrupted):
                    run.applications.discard(application)
            changes.clear()
        return restored


@contextmanager
def _at_rest(store: Store, id: str, action: str) -> Iterator[tuple[Record, Tree]]:
    with owned(store, id) as record:
        run = record.state()
        for each in (run, *record.children.descendants()):
            if each.status in ("queued", "running"):
                raise UsageError(f"Run {each.id} is {each.status}. Cancel it, then {action}.")
        try:
            yield record, RunFiles(store, id, run.spec.access).tree()
        except ToolError as error:
            raise UsageError(f"{error} Mend that, then {action} again.") from error


def _origin(record: Record) -> str:
    """That of applying the lead's draft as it is now."""
    return f"draft:{max((edit.time for edit in record.edits.of(LEAD)), default=0)}"


def _check_has_passed(record: Record) -> None:
    run = record.state()
    if run.spec.terms.check and run.status != "done":
        raise UsageError(
            f"Run {run.id} is {run.status}, so its draft has not passed its check. Let the run "
            "finish, or retry it. To take the draft as it is, give its diff to `git apply`."
        )


def _check_has_draft(record: Record) -> None:
    spec = record.state().spec
    if spec.is_workflow:
        raise UsageError(f"Run {record.id} is a workflow, which applies drafts with ctx.apply.")
    if not spec.terms.draft:
        raise UsageError(f"Run {record.id} has no draft. Use Agent(draft=True), or --draft.")
