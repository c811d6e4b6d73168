"""What all the processes of a store know of each model service. The rows belong to no run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from jitney.memory_store.codec import Damaged, pack, unpack
from jitney.memory_store.db.database import Database, Row, insert

T = TypeVar("T")


@dataclass(frozen=True)
class RateUpdate(Generic[T]):
    """A change to one service's row, which can ride in another operation's transaction."""

    service: str
    change: Callable[[Any, float], tuple[Any, T]]
    """From the state and the database's time, to the new state and a result. None is no row."""
    is_locked: bool = True
    """Without the lock, `change` may only look."""

    @property
    def lock(self) -> str | None:
        return f"/rate/{self.service}" if self.is_locked else None

    @staticmethod
    def columns(db: Database) -> str:
        """What `apply` needs to have been selected. Its one parameter is `service`."""
        return f"(SELECT state FROM rate_limits WHERE id = ?) AS rate_state, {db.now} AS now"

    def apply(self, db: Database, row: Row) -> T:
        try:
            old = unpack(row["rate_state"], "", "a rate limit")
        except Damaged:  # the next replies tell it all again
            old = None
        new, result = self.change(old, row["now"])
        if new is None and row["rate_state"] is not None:
            db.execute("DELETE FROM rate_limits WHERE id = ?", self.service)
        elif new != old:
            insert(db, "rate_limits", {"id": self.service, "state": pack(new)}, replacing="id")
        return result

    def commit(self, db: Database) -> T:
        """Make the change in a transaction of its own."""
        with db.transaction(self.lock, f"SELECT {self.columns(db)}", self.service) as [row]:
            return self.apply(db, row)
