"""LangGraph's checkpointer for a run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakSet

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from jitney.memory_store.db.sqlite import connect, reporting_failures
from jitney.memory_store.run.leases import Lease
from jitney.memory_store.store import Store

if TYPE_CHECKING:
    from jitney.memory_store.db.postgres import Postgres

Guard = Callable[[], AbstractContextManager[None]]
_set_up: WeakSet[Store] = WeakSet()


class _Inline(BaseCheckpointSaver[str]):
    """A checkpoint is a few hundred bytes: writing it costs less than handing it to a thread."""

    reading: Guard
    writing: Guard

    async def aget_tuple(self, *args: Any, **kwargs: Any) -> Any:
        with self.reading():
            return self.get_tuple(*args, **kwargs)

    async def aput(self, *args: Any, **kwargs: Any) -> Any:
        with self.writing():
            return self.put(*args, **kwargs)

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        """These would spare a finished node from running again, which the journal does already."""


class _InFile(_Inline, SqliteSaver):
    pass


@cache
def _in_postgres() -> Any:
    from langgraph.checkpoint.postgres import PostgresSaver

    class InPostgres(_Inline, PostgresSaver):
        # Built CONCURRENTLY, an index waits for those who wait to build it too, and none gets on.
        # In the order of bytes, the threads of a run are one range of the key.
        MIGRATIONS = [  # noqa: RUF012
            sql.replace(" CONCURRENTLY", "").replace("thread_id TEXT", 'thread_id TEXT COLLATE "C"')
            for sql in PostgresSaver.MIGRATIONS
        ]

        def _cursor(self, *, pipeline: bool = False) -> Any:
            return cast("Postgres", self.conn).cursor()

    return InPostgres


@contextmanager
def checkpointer(
    store: Store, run: str, lease: Lease | None = None
) -> Iterator[BaseCheckpointSaver[Any]]:
    # The state is JSON, so no class is ever rebuilt from stored bytes.
    serde = JsonPlusSerializer(allowed_msgpack_modules=None)
    if store.is_local:
        # Each run has a file of its own, so that runs never contend for it.
        with reporting_failures(store.folder):
            connection = connect(store.run_folder(run) / "checkpoints.db")
        with closing(connection):
            saver = _InFile(connection, serde=serde)
            saver.reading = saver.writing = partial(reporting_failures, store.folder)
            yield saver
        return
    saver = _in_postgres()(store.db, serde=serde)
    saver.reading, saver.writing = nullcontext, store.record(run, lease).scope.write
    if store not in _set_up:
        with store.db.transaction("/checkpoints"):
            saver.setup()
        _set_up.add(store)
    yield saver
