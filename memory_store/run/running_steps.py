"""The steps of a workflow that have been at work for a while, for those who watch it."""

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.run.scope import Scope


class RunningSteps:
    """The table of one run's steps in flight."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def add(self, key: str, started: float) -> None:
        with self._scope.write("claimed") as run:
            row = {"id": digest(key), "key": pack(key), "started": started, **run}
            self._scope.insert("running_steps", row, replacing="run, id")

    def remove(self, key: str) -> None:
        with self._scope.write():
            self._scope.delete("running_steps", "id = ?", digest(key))

    def all(self) -> dict[str, float]:
        """When each began, by key. The rows that a killed process left are passed over."""
        is_current = (
            "claimed IN (SELECT claimed FROM runs WHERE id = running_steps.run"
            " AND status = 'running') AND NOT EXISTS (SELECT 1 FROM history"
            " WHERE run = running_steps.run AND id = running_steps.id AND time >= started)"
        )
        rows = self._scope.select("running_steps", f"{is_current} ORDER BY started")
        return {self._scope.unpack(row["key"], "a step's key"): row["started"] for row in rows}
