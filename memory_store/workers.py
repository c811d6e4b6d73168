"""Which agents and workflows the live workers of a store serve. The rows belong to no run."""

from collections.abc import Iterable

from jitney.memory_store.db.database import Database

PRESENT_SECONDS = 30.0
"""How long a worker counts as alive after it has last said so."""
_LOCK = "/workers"


class Workers:
    """The table that tells a run which waits its turn from one that nobody will take."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def announce(self, id: str, names: Iterable[str]) -> None:
        db = self._db
        add = f"INSERT INTO workers (name, id, expires) VALUES (?, ?, {db.now} + ?)"
        with db.transaction(_LOCK):
            db.execute(f"DELETE FROM workers WHERE id = ? OR expires <= {db.now}", id)
            for name in names:
                db.execute(add, name, id, PRESENT_SECONDS)

    def leave(self, id: str) -> None:
        with self._db.transaction(_LOCK):
            self._db.execute("DELETE FROM workers WHERE id = ?", id)

    def served(self) -> set[str]:
        sql = f"SELECT DISTINCT name FROM workers WHERE expires > {self._db.now}"
        return {row["name"] for row in self._db.query(sql)}
