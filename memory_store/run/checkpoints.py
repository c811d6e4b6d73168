"""The checkpoints of the user's own graphs. What they hold is LangGraph's, and is bytes here."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jitney.memory_store.codec import damaged, digest, pack
from jitney.memory_store.db.database import Row
from jitney.memory_store.run.scope import Scope
from jitney.memory_store.run.summary import RunSummary

_CHECKPOINT = "thread = ? AND namespace = ? AND id = ?"


def thread_of(run: RunSummary, origin: str) -> str:
    """Nodes and LangSmith keep things by thread, so no two runs may have the same."""
    return digest([run.id, run.created, origin])


class CheckpointKey(NamedTuple):
    """The address of one checkpoint in a run."""

    thread: str
    """One execution of a graph."""
    namespace: str
    """Empty for the graph itself. Each of its subgraphs has another."""
    id: str
    """Later checkpoints have greater ids."""


class StoredCheckpoint(NamedTuple):
    """A checkpoint's bytes, with its parent and its metadata."""

    key: CheckpointKey
    parent: str
    """The id of the checkpoint before it, or empty."""
    data: bytes
    metadata: dict[str, Any]


class Checkpoints:
    """The tables of one run's graph checkpoints, and of the writes that follow them."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def put(self, checkpoint: StoredCheckpoint) -> None:
        key, parent, data, metadata = checkpoint
        row = {"parent": parent, "data": zlib.compress(data, level=1), "metadata": pack(metadata)}
        with self.scope.write():
            self.scope.insert(
                "graph_checkpoints", key._asdict() | row, replacing="run, thread, namespace, id"
            )

    def put_writes(self, key: CheckpointKey, task: str, writes: Mapping[int, bytes]) -> None:
        """Keep what a node wrote after a checkpoint, by number.

        A write is kept once. Only those with negative numbers, such as errors, are replaced.
        """
        place = {"thread": key.thread, "namespace": key.namespace, "checkpoint": key.id}
        where = "thread = ? AND namespace = ? AND checkpoint = ? AND task = ? AND number >= 0"
        with self.scope.write():
            rows = self.scope.select("graph_writes", where, *key, task, columns="number")
            for number in writes.keys() - {row["number"] for row in rows}:
                data = zlib.compress(writes[number], level=1)
                self.scope.insert(
                    "graph_writes",
                    place | {"task": task, "number": number, "data": data},
                    replacing="run, thread, namespace, checkpoint, task, number",
                )

    def find(
        self, thread: str | None, namespace: str | None, id: str | None, before: str | None = None
    ) -> Iterator[StoredCheckpoint]:
        """The checkpoints that match, newest first, each read on demand. None matches any."""
        tests = {"thread = ?": thread, "namespace = ?": namespace, "id = ?": id, "id < ?": before}
        given = {test: value for test, value in tests.items() if value is not None}
        where = f"{' AND '.join(given) or 'TRUE'} ORDER BY id DESC"
        columns = ", ".join(CheckpointKey._fields)
        for found in self.scope.select(
            "graph_checkpoints", where, *given.values(), columns=columns
        ):
            key = CheckpointKey(**found)
            for row in self.scope.select("graph_checkpoints", _CHECKPOINT, *key):
                metadata = self.scope.unpack(row["metadata"], f"checkpoint {key.id}")
                yield StoredCheckpoint(key, row["parent"], self._data(row, key), metadata)

    def writes(self, key: CheckpointKey) -> list[tuple[str, int, bytes]]:
        """The task, the number and the data of each write that followed a checkpoint."""
        where = "thread = ? AND namespace = ? AND checkpoint = ?"
        rows = self.scope.select("graph_writes", where, *key)
        return [(row["task"], row["number"], self._data(row, key)) for row in rows]

    def delete(self, thread: str) -> None:
        with self.scope.write():
            self.scope.delete("graph_checkpoints", "thread = ?", thread)
            self.scope.delete("graph_writes", "thread = ?", thread)

    def _data(self, row: Row, key: CheckpointKey) -> bytes:
        try:
            return zlib.decompress(row["data"])
        except (zlib.error, TypeError) as error:
            raise damaged(self.scope.run, f"checkpoint {key.id}", error) from error
