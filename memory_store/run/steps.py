"""What a workflow has done, by key."""

from typing import Any, NamedTuple

from jitney.memory_store.codec import digest, pack, unpack
from jitney.memory_store.run.scope import Scope


class Step(NamedTuple):
    arguments: str
    """A fingerprint of what it was called with."""
    generation: int
    outdated: bool
    """The run has been retried since, so its arguments may rightly have changed."""
    value: Any


class Steps:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def get(self, key: str) -> Step | None:
        columns = "*, generation < (SELECT generation FROM runs WHERE id = steps.run) AS outdated"
        for row in self.scope.select("steps", "id = ?", digest(key), columns=columns):
            return Step(
                row["arguments"], row["generation"], bool(row["outdated"]), unpack(row["value"])
            )
        return None

    def record(
        self, key: str, arguments: str, value: object = None, *, is_event: bool = True
    ) -> None:
        with self.scope.write():
            row = {"id": digest(key), "arguments": arguments, "value": pack(value)}
            self.scope.insert("steps", row | self.scope.run_row("generation"), replacing="run, id")
            if is_event:
                self.scope.emit("step", {"key": key})

    def forget(self, key: str) -> None:
        with self.scope.write():
            self.scope.delete("steps", "id = ?", digest(key))
