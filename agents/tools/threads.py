"""The threads that tools run on. They are daemons, so one that hangs lets the process end."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

Work = Callable[[], None]
IDLE_SECONDS = 1
_idle: list[SimpleQueue[Work]] = []
"""The inboxes of the threads that wait for work. Whoever takes one out owes it work."""
os.register_at_fork(after_in_child=_idle.clear)


def on_new_thread(work: Work) -> None:
    """For the user's code, which must not find what an earlier call left in a thread-local."""
    threading.Thread(target=work, daemon=True).start()


def on_spare_thread(work: Work) -> None:
    """For jitney's own, as starting a thread takes longer than reading a file. Nothing queues."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        on_new_thread(lambda: _serve(inbox))
    inbox.put(work)


def _serve(inbox: SimpleQueue[Work]) -> None:
    while True:
        try:
            inbox.get(timeout=IDLE_SECONDS)()
        except Empty:
            with suppress(ValueError):  # else it has been taken, and its work is on the way
                return _idle.remove(inbox)
        else:
            _idle.append(inbox)
