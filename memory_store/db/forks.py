"""Keeps a forked child away from its parent's connections and locks."""

import os
import threading
import weakref
from typing import Protocol


class Closable(Protocol):
    """A connection that can be closed before a fork, under its lock."""

    mutex: threading.RLock

    def close(self) -> None: ...


_open: weakref.WeakSet[Closable] = weakref.WeakSet()
_held: list[Closable] = []
_registry = threading.RLock()


def close_before_fork(resource: Closable) -> None:
    """An open SQLite connection that crosses a fork can corrupt its file, even if it is unused."""
    with _registry:
        _open.add(resource)


def _before() -> None:
    _registry.acquire()
    for resource in list(_open):
        resource.mutex.acquire()
        _held.append(resource)
        resource.close()


def _after() -> None:
    while _held:
        _held.pop().mutex.release()
    _registry.release()


os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
