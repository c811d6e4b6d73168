"""What a workflow has done: what each key was called with, and the order in which keys ended."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from jitney.memory_store.codec import digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope


class Step(NamedTuple):
    """A key's row: written when a function returns, or an agent, question or timer begins."""

    arguments: str
    """A fingerprint of what it was called with."""
    generation: int
    """How often the run had been retried."""
    value: Any = None


@dataclass(frozen=True)
class Ending:
    """How a key ended: one entry of a workflow's history."""

    arguments: str
    generation: int
    outcome: Literal["value", "error", "cancelled"]
    detail: Any = None
    """The error, or a value that is stored nowhere else."""
    position: int = 0
    """Its place in the history, from 1."""
    is_loose: bool = False
    """The workflow may never come to it again, so replay does not wait for it."""
    lag: float = 0
    """Seconds that the workflow's own code took to come to it, awaiting something else."""
    outlived_cancel: bool = False
    """Its function caught a cancel, and ended in its own way."""


class Steps:
    """Rows go by the digest of their key, as a key may be any text."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self._journals = scope, Journals(scope)

    def get(self, key: str) -> Step | None:
        return self._steps("id = ?", digest(key)).get(digest(key))

    def all(self) -> dict[str, Step]:
        return self._steps("TRUE")

    def history(self) -> dict[str, Ending]:
        """The endings, in their order."""
        endings = {}
        for row in self.scope.select("history", "TRUE ORDER BY position"):
            id, _ = row.pop("id"), row.pop("run")
            row["detail"] = self.scope.unpack(row["detail"], f"history entry {row['position']}")
            endings[id] = Ending(**row)
        return endings

    def times(self) -> dict[str, float]:
        """When each step was recorded. In format 1, nothing else tells their order."""
        rows = self.scope.select("events", "kind = 'step' AND agent = '' ORDER BY cursor")
        keys = (self.scope.unpack(row["data"], f"event {row['cursor']}")["key"] for row in rows)
        return {digest(key): row["time"] for key, row in zip(keys, rows, strict=True)}

    def record(self, steps: Mapping[str, Step], endings: Mapping[str, Ending] = {}) -> None:
        """Store steps and endings by their keys, in place of any earlier ones."""
        with self.scope.write():
            for key, step in steps.items():
                self.note(key, step)
                self._journals.emit("step", {"key": key})
            for key, ending in endings.items():
                row: Row = vars(ending) | {"id": digest(key), "detail": pack(ending.detail)}
                row |= {flag: int(row[flag]) for flag in ("is_loose", "outlived_cancel")}
                self.scope.insert("history", row, replacing="run, id")

    def note(self, key: str, step: Step) -> None:
        """Store a row with no event, for what is no step of the workflow's own."""
        row: Row = step._asdict() | {"id": digest(key), "value": pack(step.value)}
        with self.scope.write():
            self.scope.insert("steps", row, replacing="run, id")

    def note_kept(self, key: str, arguments: str) -> None:
        """Say, once for these arguments, that a key has kept what it did with others."""
        with self.scope.write():
            row = {"id": kept_id(key), "arguments": arguments, "generation": 0}
            self.scope.insert("steps", row, replacing="run, id")
            self._journals.emit("kept", {"key": key})

    def forget(self, key: str) -> None:
        with self.scope.write():
            self.scope.delete("steps", "id = ?", digest(key))

    def loosen(self, position: int, discarding: Sequence[str] = ()) -> None:
        """Make the history loose from a position on, and forget how some keys ended."""
        sql = "UPDATE history SET is_loose = 1 WHERE run = ? AND position >= ?"
        with self.scope.write():
            self.scope.db.execute(sql, self.scope.run, position)
            for key in discarding:
                self.scope.delete("history", "id = ?", digest(key))
                self.scope.delete("steps", "id = ?", format_1_error_id(key))

    def _steps(self, where: str, *params: object) -> dict[str, Step]:
        return {
            row["id"]: Step(
                row["arguments"],
                row["generation"],
                self.scope.unpack(row["value"], f"step {row['id']}"),
            )
            for row in self.scope.select("steps", where, *params)
        }


def kept_id(key: str) -> str:
    return digest(f"{key}\0kept")


def format_1_error_id(key: str) -> str:
    """Format 1 has no history. It keeps a caught error or a cancel as a step with this id."""
    return digest(f"{key}\0setback")
