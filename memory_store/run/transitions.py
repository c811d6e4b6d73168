"""The changes that anyone may make to a run's status, and how they pass through its family."""

import time
from dataclasses import replace

from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import Row, marks
from jitney.memory_store.family import parent_of
from jitney.memory_store.run.batched_calls import forget_unserved
from jitney.memory_store.run.family_caps import CAPS, caps_under
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.state import AT_REST, CANCELLED, RESUMABLE, RunState
from jitney.memory_store.run.summary import OwnerRequest

PARENT_STOPPED = "Its parent run has stopped. Resume that."
SECONDS_A_SIBLING = 0.005
"""How long a child's news waits for more, for each child at work. A pass goes through them all."""


class Transitions:
    """The writer of a run's status, for outsiders. Each public method is one transaction."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._journals = Journals(scope)

    def resume(self, columns: Row, spec: RunSpec | None = None) -> None:
        """Change the run's settings, and queue it if it is at rest or about to be cancelled.

        One that sleeps has a pass at once, with the new settings and code, and then sleeps on.
        """
        with self._scope.write_durably("*") as run:
            self._change_settings(run, columns, spec)
            if run["status"] in RESUMABLE or run["wake_at"]:
                self.wake(run["status"])
            elif run["cancelling"]:
                self._scope.update_run(cancelling=OwnerRequest.RESUME)
            if run["children"] and run["status"] not in AT_REST:
                self._let_children_go_on(run["status"])
                self._journals.emit("children_resumed", {})  # each piece of news has its own cursor
                self.wake()

    def cancel(self) -> None:
        """Ask the owner to stop. A run that has none is cancelled here and now."""
        with self._scope.write_durably():
            self._cancel()

    def stop(self, reason: str) -> None:
        """As `cancel`, but calls in flight may end first, and the run is then `stopped`."""
        with self._scope.write("status, cancelling, children") as run:
            if run["status"] in ("queued", "waiting"):
                self._set("stopped", reason, has_children=run["children"])
            elif run["status"] == "running" and run["cancelling"] != OwnerRequest.CANCEL:
                self._scope.update_run(cancelling=OwnerRequest.STOP)

    def wake(self, *statuses: str) -> None:
        """Tell the owner that there is news, and queue the run if it has one of `statuses`.

        A parent that is queued until its children end counts as waiting.
        """
        run = self._scope.run_row("status, cursor, deadline, wake_at, children")
        self._scope.update_run(news=run["cursor"] + 1, rest=None)
        is_waiting = run["children"] and run["wake_at"] and "waiting" in statuses
        if run["status"] in statuses or is_waiting:
            if run["status"] == "done" and run["deadline"] and run["deadline"] < time.time():
                self._scope.update_run(deadline=None)  # it was met, and this is new work
            self._scope.update_run(cancelling=0, crashes=0)
            is_resumed = run["status"] in AT_REST
            if is_resumed:
                forget_unserved(self._scope)
            self._set("queued", is_resumed=is_resumed and run["status"] != "done")
            if run["children"] and is_resumed:
                self._let_children_go_on(run["status"])

    def _cancel(self) -> None:
        run = self._scope.run_row("status, children")
        self._scope.update_run(cancelling=OwnerRequest.CANCEL if run["status"] == "running" else 0)
        if run["status"] in ("queued", "waiting", "stopped"):
            self._set("cancelled", CANCELLED, has_children=run["children"])
        elif run["children"] and run["status"] != "running":
            self._end_children("cancelled")

    def _set(
        self,
        status: str,
        reason: str | None = None,
        wake_at: float | None = None,
        *,
        has_children: bool = False,
        is_resumed: bool = False,
    ) -> None:
        self._scope.update_run(status=status, reason=pack(reason), wake_at=wake_at)
        if has_children and status in AT_REST:
            self._end_children(status)
        self._journals.emit("status", {"status": status, "reason": reason})
        if status != "running" and (parent := parent_of(self._scope.run)):
            self._of(parent)._hear_of_child(self._scope.run, status, is_resumed=is_resumed)

    def _change_settings(self, run: Row, columns: Row, spec: RunSpec | None) -> None:
        old = RunState.of(run)
        if spec or "max_cost" in columns:
            spec = replace(
                spec or old.spec,
                arguments=old.spec.arguments,  # hooks may have taken something out of the task
                fingerprint=old.spec.fingerprint,
                has_max_cost=old.spec.has_max_cost or "max_cost" in columns,
            )
        if old.parent:
            parent = Scope(self._scope.db, old.parent).run_row(", ".join(CAPS))
            own = self._scope.unpack(run["own_caps"], "its caps") | columns
            columns = caps_under(parent, own) | {"own_caps": pack(own)}
        if changes := columns | ({"spec": pack(spec.to_json())} if spec else {}):
            self._scope.update_run(**changes)
        for child in self._children("status <> 'done'") if changes and old.children else ():
            row = child._scope.run_row()
            inherited = spec and RunState.of(row).spec.following(old.spec, spec)
            child._change_settings(row, {}, inherited)

    # Between a parent and its children.

    def _hear_of_child(self, child: str, status: str, *, is_resumed: bool) -> None:
        """A parent that has paused gets a pass, which finds out how it now stands."""
        run = self._scope.run_row("status, wake_at")
        if run["status"] in AT_REST and not is_resumed:
            return
        self._journals.emit("child", {"id": child, "status": status})
        at_work = 0
        if run["status"] == "queued" and run["wake_at"]:
            where = "parent = ? AND status IN ('queued', 'running') AND wake_at IS NULL"
            sql = f"SELECT count(*) AS runs FROM runs WHERE {where}"
            at_work = self._scope.db.query(sql, self._scope.run)[0]["runs"]
        if at_work:
            self.wake()
            soon = time.time() + SECONDS_A_SIBLING * at_work
            self._scope.update_run(wake_at=min(run["wake_at"], soon))
        elif is_resumed:  # by its own id, if the parent is at rest
            self.wake("waiting", "stopped", "failed")
        else:
            self.wake("waiting")

    def _end_children(self, status: str) -> None:
        """No child goes on spending once its parent is at rest."""
        if status in ("stopped", "failed"):
            for child in self._children("status IN ('queued', 'running', 'waiting')"):
                child.stop(PARENT_STOPPED)
        else:
            for child in self._children("status <> 'done'"):
                child._cancel()

    def _let_children_go_on(self, after: str) -> None:
        """Mark those that ended along with the parent. Its pass resumes the ones that it awaits."""
        ended = ["stopped", *(["cancelled", after] if after in ("cancelled", "failed") else [])]
        self._scope.db.execute(
            f"UPDATE runs SET cancelling = ? WHERE parent = ? AND (status IN ({marks(ended)})"
            " OR status = 'running' AND cancelling IN (?, ?))",
            OwnerRequest.RESUME,
            self._scope.run,
            *ended,
            OwnerRequest.STOP,
            OwnerRequest.CANCEL if "cancelled" in ended else OwnerRequest.STOP,
        )

    def _children(self, where: str) -> list["Transitions"]:
        sql = f"SELECT id FROM runs WHERE parent = ? AND {where} ORDER BY created"
        return [self._of(row["id"]) for row in self._scope.db.query(sql, self._scope.run)]

    def _of(self, relative: str) -> "Transitions":
        return Transitions(Scope(self._scope.db, relative))
