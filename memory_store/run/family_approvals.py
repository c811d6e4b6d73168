"""The approvals and questions of child runs, as their ancestors show and decide them."""

from dataclasses import replace

from jitney.errors import UsageError
from jitney.memory_store.family import SEPARATOR, below, line_of
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.waits import Approval, Approvals


def waiting_in_family(scope: Scope) -> list[Approval]:
    """A run's own, then its descendants'.

    Two children that run the same code ask under the same id, so each id begins with its run's.
    """
    return Approvals(scope).waiting() + [
        replace(approval, id=f"{run}{SEPARATOR}{approval.id}")
        for run, approval in _of_descendants(scope)
    ]


def asker_of(scope: Scope, name: str) -> tuple[Scope, str]:
    """The run that an approval's id or key belongs to, and what it is called there."""
    if not isinstance(name, str):
        return scope, name
    run, _, id = name.rpartition(SEPARATOR)
    if scope.run in line_of(run):
        return Scope(scope.db, run), id
    found = [(run, each.id) for run, each in _of_descendants(scope) if name in (each.id, each.key)]
    if not found or any(name in (each.id, each.key) for each in Approvals(scope).waiting()):
        return scope, name
    if found[1:]:
        raise UsageError(
            f"{len(found):,} child runs of {scope.run} wait for {name!r:.80}. Give the id of one "
            f"approval, such as {SEPARATOR.join(found[0])}."
        )
    run, id = found[0]
    return Scope(scope.db, run), id


def _of_descendants(scope: Scope) -> list[tuple[str, Approval]]:
    descendants, *bounds = below("id", scope.run)
    sql = (
        f"SELECT id FROM runs WHERE {descendants} AND status NOT IN ('done', 'failed', 'cancelled')"
        " AND EXISTS (SELECT 1 FROM approvals WHERE run = runs.id AND decision IS NULL)"
        " ORDER BY created"
    )
    runs = [row["id"] for row in scope.db.query(sql, *bounds)]
    return [(run, each) for run in runs for each in Approvals(Scope(scope.db, run)).waiting()]
