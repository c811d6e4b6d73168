"""Converters run in child processes, so that one that hangs or crashes takes nothing with it.

This is not `multiprocessing`, whose children would run the user's main module again.
"""

import atexit
import os
import pickle
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from jitney.agents.documents.common import Unconvertible

T = TypeVar("T")

MAX_MEMORY = 4 * 2**30
MAX_PROCESSES = 4

_slots = threading.Semaphore(MAX_PROCESSES)
_idle: list["subprocess.Popen[bytes]"] = []
_lock = threading.Lock()


def call(function: Callable[..., T], *arguments: object, seconds: float) -> T:
    """Give what `function` returns in a child, or raise what it raises there."""
    with _slots:
        child = _take()
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, arguments, seconds), child.stdin)
            child.stdin.flush()
            outcome: T | Exception = pickle.load(child.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            if _end(child) == -signal.SIGALRM:
                raise Unconvertible(f"takes more than {seconds:g} s to convert") from None
            raise Unconvertible("crashed its converter. It may be damaged, or too large") from None
        except BaseException:
            _end(child)
            raise
        with _lock:
            _idle.append(child)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def _take() -> "subprocess.Popen[bytes]":
    with _lock:
        while _idle:
            # After a fork, the parent's children also count as ended.
            if (child := _idle.pop()).poll() is None:
                return child
            _end(child)
    # -P keeps the current folder, which may be the workspace, out of the child's imports.
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,  # Ctrl-C is for the parent
    )


def _end(child: "subprocess.Popen[bytes]") -> int:
    with suppress(OSError), child:
        child.kill()
    return child.wait()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _end(_idle.pop())


def serve() -> None:
    """The child: it answers calls until its parent closes the pipe."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints is no reply
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OSError):  # macOS refuses, and so does a lower hard limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, seconds = pickle.load(sys.stdin.buffer)
        # The kernel ends the process, even inside native code, and even if the parent has died.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            outcome = function(*arguments)
        except Exception as error:
            outcome = error
        signal.setitimer(signal.ITIMER_REAL, 0)
        pickle.dump(outcome, replies)
        replies.flush()
