"""A LangGraph checkpoint saver over one run's part of the store, for the user's own graphs."""

import threading
from collections.abc import AsyncIterator, Iterator, Sequence
from itertools import islice
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_serializable_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from jitney.memory_store.run.checkpoints import CheckpointKey, StoredCheckpoint
from jitney.memory_store.run.record import Record


class StoreSaver(BaseCheckpointSaver[int]):
    """A LangGraph checkpointer that keeps its checkpoints in the store.

    The sync methods block. They serve a subgraph that a sync node invokes, on its thread.
    """

    def __init__(self, record: Record, serde: SerializerProtocol | None = None) -> None:
        super().__init__(serde=serde)
        self._checkpoints = record.checkpoints
        self._off_loop = record.off_loop
        self.frozen = threading.Event()
        """Once it is set, what the graph writes is dropped."""

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread, namespace, id = _key(config)
        return next(map(self._load, self._checkpoints.find(thread, namespace, id or None)), None)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        place = config["configurable"] if config else {}
        thread, namespace, id = map(place.get, ("thread_id", "checkpoint_ns", "checkpoint_id"))
        last = get_checkpoint_id(before) if before else None
        found = self._checkpoints.find(thread, namespace, id, last)
        matching = (each for each in found if (filter or {}).items() <= each.metadata.items())
        return map(self._load, islice(matching, limit))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        parent = _key(config)
        key = parent._replace(id=checkpoint["id"])
        described = dict(get_serializable_checkpoint_metadata(config, metadata))
        stored = StoredCheckpoint(key, parent.id, to_bytes(self.serde, checkpoint), described)
        if not self.frozen.is_set():
            self._checkpoints.put(stored)
        return _config(key)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        numbered = {
            WRITES_IDX_MAP.get(channel, number): to_bytes(self.serde, [task_path, channel, value])
            for number, (channel, value) in enumerate(writes)
        }
        if not self.frozen.is_set():
            self._checkpoints.put_writes(_key(config), task_id, numbered)

    def delete_thread(self, thread_id: str) -> None:
        self._checkpoints.delete(thread_id)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._off_loop(self.get_tuple, config)

    async def alist(
        self, config: RunnableConfig | None, **criteria: Any
    ) -> AsyncIterator[CheckpointTuple]:
        for each in await self._off_loop(lambda: [*self.list(config, **criteria)]):
            yield each

    async def aput(self, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await self._off_loop(self.put, *args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        await self._off_loop(self.put_writes, *args, **kwargs)

    async def adelete_thread(self, thread_id: str) -> None:
        await self._off_loop(self.delete_thread, thread_id)

    def _load(self, stored: StoredCheckpoint) -> CheckpointTuple:
        key, parent, data, metadata = stored
        writes = {}
        for task, number, write in self._checkpoints.writes(key):
            path, channel, value = from_bytes(self.serde, write)
            writes[writes_sort_key(path, task, number)] = (task, channel, value)
        return CheckpointTuple(
            _config(key),
            from_bytes(self.serde, data),
            cast(CheckpointMetadata, metadata),
            _config(key._replace(id=parent)) if parent else None,
            [writes[place] for place in sorted(writes)],
        )


def _key(config: RunnableConfig) -> CheckpointKey:
    place = config["configurable"]
    namespace = place.get("checkpoint_ns", "")
    id = get_checkpoint_id(config) or ""
    return CheckpointKey(str(place["thread_id"]), namespace, id)


def _config(key: CheckpointKey) -> RunnableConfig:
    names = ("thread_id", "checkpoint_ns", "checkpoint_id")
    return {"configurable": dict(zip(names, key, strict=True))}


def to_bytes(serializer: SerializerProtocol, value: object) -> bytes:
    format, data = serializer.dumps_typed(value)
    return format.encode() + b":" + data


def from_bytes(serializer: SerializerProtocol, stored: bytes) -> Any:
    format, _, data = stored.partition(b":")
    return serializer.loads_typed((format.decode(), data))
