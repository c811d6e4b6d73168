"""A run's row, and the statuses that it may have."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

from jitney.memory_store.codec import Damaged, damaged, pack, unpack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.spec import RunSpec
from jitney.memory_store.run.summary import SUMMARY_COLUMNS, RunSummary

Status = Literal["queued", "running", "waiting", "stopped", "cancelled", "done", "failed"]
STATUSES: tuple[Status, ...] = get_args(Status)
ACTIVE = ("queued", "running")
RESUMABLE = ("waiting", "stopped", "cancelled", "failed")
AT_REST = ("stopped", "cancelled", "done", "failed")
CANCELLED = "It was cancelled."


@dataclass(frozen=True)
class RunState(RunSummary):
    """A run's whole row, as it stood when it was read.

    Its packed values are unpacked on first use, as they may be large. If one is damaged, the rest
    of the row can still be read.
    """

    status: Status
    packed: Mapping[str, bytes | None] = field(repr=False)

    @classmethod
    def of(cls, row: Row) -> "RunState":
        plain = {name: row[name] for name in SUMMARY_COLUMNS}
        return cls(**plain, packed={name: row[name] for name in ("spec", "reason", "answer")})

    @cached_property
    def spec(self) -> RunSpec:
        try:
            return RunSpec.from_json(self._unpack("spec"))
        except (TypeError, KeyError, AttributeError) as error:
            raise damaged(self.id, "the spec", error) from error

    @cached_property
    def reason(self) -> str | None:
        reason: str | None = self._unpack("reason")
        return reason

    @cached_property
    def answer(self) -> Any:
        return self._unpack("answer")

    @property
    def can_be_taken(self) -> bool:
        """Before its time too, as clocks differ. It then pauses again."""
        return self.status in ACTIVE or self.wake_at is not None

    def for_listing(self) -> "RunState":
        """The run or, if it is damaged, a blank one whose reason says so."""
        try:
            _ = self.spec, self.reason
        except Damaged as error:
            blank = RunSpec(self.name, False, [""], "").to_json()
            return replace(
                self, packed={**self.packed, "spec": pack(blank), "reason": pack(str(error))}
            )
        return self

    def _unpack(self, column: str) -> Any:
        return unpack(self.packed[column], self.id, f"the {column}")
