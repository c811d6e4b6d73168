"""Time that passes only in sleep, dates as Linux spells them, and errors for what is lacking.

The date and the random source are fixed below Python, by the runner.
"""

import os
import re
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from . import bridge

_slept = 0.0
_real_strftime = time.strftime
_PADDED_WITH_SPACES = {"k": "H", "l": "I"}


def sleep(seconds: float) -> None:
    global _slept
    if not seconds >= 0:
        raise ValueError("sleep length must be non-negative")
    bridge.ask("sleep", seconds=float(seconds))
    _slept += seconds


def strftime(form: str, *moment: Any) -> str:
    """As on Linux. WASI's own gives "" for the whole text if it does not know one code."""

    def spelled(found: re.Match[str]) -> str:
        flag, code = found.groups()
        if code == "P":
            return _real_strftime("%p", *moment).lower()
        if code in _PADDED_WITH_SPACES:
            return _real_strftime(f"%{flag or '_'}{_PADDED_WITH_SPACES[code]}", *moment)
        text = _real_strftime(f"%{flag.strip('^#')}{code}", *moment)
        if not text and code not in ("z", "Z"):
            return found[0]
        return text.upper() if flag == "^" or (flag == "#" and code in "aAbB") else text

    return re.sub(r"%([-_0^#]?)(\d*[EO]?.?)", spelled, form)


def _select(readers: Any, writers: Any, errors: Any, timeout: float | None = None) -> Any:
    """A program has only files, which are always ready."""
    if not (readers or writers):
        sleep(sys.float_info.max if timeout is None else timeout)
    return list(readers), list(writers), []


def _exit(status: int = 1) -> None:
    sys.stdout.flush()
    reason = f"The program ended itself with status {status}, by os._exit or os.abort"
    bridge.ask("stop", reason=f"{reason}, so open files were not saved. Use sys.exit.")


def _lacking(kind: type[Exception], message: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise kind(message)

    return refuse


def _install_event_loop() -> None:
    """asyncio's own loop wakes itself through a socket."""
    import asyncio

    class Sleeper:
        """A selector with nothing to select, which only lets time pass."""

        def select(self, timeout: float | None) -> None:
            if timeout is None:
                raise RuntimeError("Every task is waiting, and nothing is left to wake one.")
            if timeout:
                sleep(timeout)

    class EventLoop(asyncio.BaseEventLoop):
        """An asyncio event loop for a guest that has no sockets and no threads."""

        _selector = Sleeper()

        def _process_events(self, events: None) -> None:
            """There are none."""

        def _write_to_self(self) -> None:
            """No other thread can need to wake it."""

    vars(asyncio).update(new_event_loop=EventLoop)
    vars(asyncio.events).update(new_event_loop=EventLoop)


def install() -> None:
    for name in ("monotonic", "perf_counter", "process_time"):
        vars(time).update({name: lambda: _slept, f"{name}_ns": lambda: int(_slept * 1e9)})
    vars(time).update(sleep=sleep, strftime=strftime)
    vars(import_module("select")).update(select=_select)

    process = _lacking(OSError, "A program cannot start processes. Call your tools instead.")
    vars(os).update(_exit=_exit, abort=_exit, system=process, popen=process, pipe=process)
    import_module("subprocess").Popen.__init__ = process

    network = _lacking(OSError, "A program has no network. Call your tools instead.")
    socket = import_module("socket")
    socket.socket.__init__ = network
    vars(socket).update(getaddrinfo=network, gethostbyname=network)

    thread = _lacking(RuntimeError, "A program cannot start threads. Use a plain loop.")
    import_module("threading").Thread.start = thread
    vars(import_module("_thread")).update(start_new_thread=thread)
    _install_event_loop()
