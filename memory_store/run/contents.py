"""Large content, which a run stores once however many of its rows hold it, and in pieces.

No content is shared between runs, so deleting a run deletes all of it.
"""

import hashlib

from jitney.memory_store.codec import damaged
from jitney.memory_store.db.database import each_row
from jitney.memory_store.run.scope import Scope

PIECE_BYTES = 2**20
PIECES_A_QUERY = 4


class Contents:
    """A run's contents, by their digests. Each counts the rows that use it."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def add(self, data: bytes, uses: int = 1) -> str:
        """Store `data` for that many more rows, and return the id that they hold."""
        id = hashlib.sha256(data).hexdigest()[:32]
        with self.scope.write():
            # One piece is cheaper to send again than to ask about.
            is_stored = len(data) > PIECE_BYTES and self.scope.select("contents", "id = ?", id)
            self.scope.db.execute(
                "INSERT INTO contents (run, id, size, uses) VALUES (?, ?, ?, ?)"
                " ON CONFLICT (run, id) DO UPDATE SET uses = contents.uses + excluded.uses",
                *(self.scope.run, id, len(data), uses),
            )
            if not is_stored:
                self._add_pieces(id, data)
        return id

    def read(self, id: str) -> bytes:
        """The content with this id. Raises StoreError if it is not all there."""
        within = {"run": self.scope.run, "content": id}
        rows = each_row(self.scope.db, "pieces", ["number"], within=within, page=PIECES_A_QUERY)
        data = b"".join(row["data"] for row in rows)
        if hashlib.sha256(data).hexdigest()[:32] != id:
            raise damaged(self.scope.run, f"the content {id}", ValueError("its digest differs"))
        return data

    def release(self, id: str) -> None:
        """Note that one row holds this id no longer. The content goes with its last use."""
        run = self.scope.run
        with self.scope.write():
            sql = "UPDATE contents SET uses = uses - 1 WHERE run = ? AND id = ?"
            self.scope.db.execute(sql, run, id)
            self.scope.delete("contents", "id = ? AND uses <= 0", id)
            is_unused = "NOT EXISTS (SELECT 1 FROM contents WHERE run = ? AND id = ?)"
            self.scope.delete("pieces", f"content = ? AND {is_unused}", id, run, id)

    def _add_pieces(self, id: str, data: bytes) -> None:
        sql = "INSERT INTO pieces (run, content, number, data) VALUES (?, ?, ?, ?)"
        for number, start in enumerate(range(0, len(data), PIECE_BYTES)):
            piece = data[start : start + PIECE_BYTES]
            self.scope.db.execute(
                f"{sql} ON CONFLICT DO NOTHING", self.scope.run, id, number, piece
            )
