"""The child runs of a run, as the store has them."""

import time
from collections.abc import Sequence
from itertools import count

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import Row, marks, pages
from jitney.memory_store.family import below, child_id, child_name
from jitney.memory_store.run.family_caps import CAPS, caps_under
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.summary import SUMMARY_COLUMNS, OwnerRequest, RunSummary
from jitney.memory_store.run.transitions import Transitions


class StoredChildren:
    """The rows of one run's children and further descendants."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def all(self) -> list[RunSummary]:
        """The children, oldest first."""
        return self._summaries("parent = ? ORDER BY created, id", self._scope.run)

    def descendants(self) -> list[RunSummary]:
        """Each comes after its parent."""
        where, *bounds = below("id", self._scope.run)
        return self._summaries(f"{where} ORDER BY id", *bounds)

    def with_work(self, limit: int) -> list[str]:
        """The ids of the oldest descendants that are running or could be."""
        where, *bounds = below("id", self._scope.run)
        where += " AND (status IN ('queued', 'running') AND wake_at IS NULL OR wake_at <= ?)"
        sql = f"SELECT id FROM runs WHERE {where} ORDER BY created LIMIT ?"
        return [row["id"] for row in self._scope.db.query(sql, *bounds, time.time(), limit)]

    def states(self, ids: Sequence[str]) -> list[RunState]:
        sql = "SELECT * FROM runs WHERE id IN"
        found = (self._scope.db.query(f"{sql} ({marks(page)})", *page) for page in pages(ids))
        return [RunState.of(row) for rows in found for row in rows]

    def needing_parent(self) -> set[str]:
        """The children that have ended, or that the parent's pass is to resume."""
        where = (
            "parent = ? AND (status IN ('done', 'failed', 'cancelled')"
            " OR status = 'stopped' AND cancelling = ?)"
        )
        sql = f"SELECT id FROM runs WHERE {where}"
        return {
            row["id"] for row in self._scope.db.query(sql, self._scope.run, OwnerRequest.RESUME)
        }

    def own_caps(self, id: str) -> Row:
        """Those that a child was given itself."""
        child = Scope(self._scope.db, id)
        caps: Row = child.unpack(child.run_row("own_caps")["own_caps"], "its caps")
        return caps

    def free_name(self, key: str) -> str:
        """A name for a new child. Call it in the transaction that adds the child."""
        parent = self._scope.run
        names = (child_name(parent, key, attempt) for attempt in count())
        return next(name for name in names if not self.states([child_id(parent, name)]))

    def add(self, caps: Row) -> Row:
        """Count a new child, and give the columns that its row takes from the parent's."""
        with self._scope.write(f"name, root_name, tenant, children, {', '.join(CAPS)}") as parent:
            self._scope.update_run(children=(parent["children"] or 0) + 1)
            return caps_under(parent, caps) | {
                "parent": self._scope.run,
                "root_name": parent["root_name"] or parent["name"],
                "tenant": parent["tenant"],
                "own_caps": pack(caps),
            }

    def cancel(self, id: str) -> None:
        """A fork's history may name a child that the fork has yet to start."""
        if self.states([id]):
            Transitions(Scope(self._scope.db, id)).cancel()

    def _summaries(self, where: str, *params: object) -> list[RunSummary]:
        sql = f"SELECT {', '.join(SUMMARY_COLUMNS)} FROM runs WHERE {where}"
        return [RunSummary(**row) for row in self._scope.db.query(sql, *params)]
