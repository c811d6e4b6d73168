"""LangGraph's checkpointer for a run."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from jitney.memory_store.sqlite import connect, reporting_failures
from jitney.memory_store.store import Store


class _Saver(SqliteSaver):
    """A checkpoint is a few hundred bytes: writing it costs less than handing it to a thread."""

    store: Store

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        with reporting_failures(self.store.folder):
            return self.get_tuple(*args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        with reporting_failures(self.store.folder):
            return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        with reporting_failures(self.store.folder):
            self.put_writes(*args, **kwargs)


@contextmanager
def checkpointer(store: Store, run: str) -> Iterator[BaseCheckpointSaver[Any]]:
    """Each run has a file of its own, so that runs never contend for it."""
    with reporting_failures(store.folder):
        connection = connect(store.run_folder(run) / "checkpoints.db")
    with closing(connection):
        # The state is JSON, so no class is ever rebuilt from stored bytes.
        saver = _Saver(connection, serde=JsonPlusSerializer(allowed_msgpack_modules=None))
        saver.store = store
        yield saver
