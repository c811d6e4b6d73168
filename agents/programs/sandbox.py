"""The sandbox: one program in a process of its own, which stops each time that it needs its host.

The host gives the answer, and so decides whether the program goes on. No `except` can outlast that.
"""

import asyncio
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_monty as monty

from jitney.agents.blocks import Json
from jitney.agents.programs.dialect import translate
from jitney.agents.programs.hints import hint

MAX_OUTPUT = 1_000_000
MAX_CALLS = 100_000
ROOT = "/workspace"
"""The program's working folder."""

_LIBRARY = Path(__file__).with_name("library")
_PRELUDE = """\
import _jitney
from _jitney import exit, exit as quit, is_callable as callable, open_file as open
from _jitney import filter_all as filter, map_all as map
"""
_PROGRAM = "<python-input-1>"
"""The sandbox's name for the second piece of code that it is given. The first is the prelude."""


class HostCall(NamedTuple):
    """A call of a function that the program was promised, or of the operating system."""

    name: str
    args: tuple[Any, ...]
    kwargs: Json
    is_os: bool


class Exit(NamedTuple):
    error: str = ""


@dataclass(frozen=True)
class Program:
    code: str
    functions: Collection[str]
    seconds: float
    megabytes: int
    seed: str
    clock: float
    """The time that it sees, which stands still. With `seed`, it makes each run of it the same."""


class Sandbox:
    """Use it as a context manager, which ends the process however far the program has come."""

    def __init__(self, program: Program) -> None:
        self._program = program
        # A thread of its own: a step may take seconds, and tools need the event loop's threads.
        self._thread = ThreadPoolExecutor(1, "jitney-program")
        self._step: Future[HostCall | Exit] = Future()
        self._resources = ExitStack()
        self._printed = monty.CollectString(MAX_OUTPUT)
        self._lines: dict[int, int] = {}
        self._pid: int | None = None
        self._closed, self._is_finishing = threading.Event(), False

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *error: object) -> None:
        self._closed.set()
        if self._pid and not self._step.done():
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        self._thread.submit(self._resources.close)
        self._thread.shutdown(wait=False)

    @property
    def printed(self) -> str:
        return self._printed.output

    def start(self) -> "asyncio.Future[HostCall | Exit]":
        return self._submit(self._start)

    def resume(self, answer: object) -> "asyncio.Future[HostCall | Exit]":
        """Answer the last call. An exception is raised in the program."""
        result: Any = {"exception" if isinstance(answer, Exception) else "return_value": answer}
        return self._submit(lambda: self._paused.resume(result))

    def _submit(self, step: Callable[[], Any]) -> "asyncio.Future[HostCall | Exit]":
        self._step = self._thread.submit(self._advance, step)
        return asyncio.wrap_future(self._step)

    def _start(self) -> Any:
        program, enter = self._program, self._resources.enter_context
        pool = monty.Monty(
            min_processes=0,
            max_processes=1,
            # Only Linux can count a program's own time, which a busy machine does not stretch.
            execution_clock="cpu" if sys.platform == "linux" else "wall",
            request_timeout=20 * program.seconds + 60,
        )
        limits = monty.ResourceLimits(
            max_feed_duration_secs=program.seconds,
            max_total_sleep_secs=program.seconds,
            max_memory=program.megabytes * 2**20,
            max_suspensions=MAX_CALLS,
        )
        policy = monty.OSPolicy(
            datetime=datetime.fromtimestamp(program.clock, UTC), random_start={"seed": program.seed}
        )
        self._session = session = enter(enter(pool).checkout(limits=limits, os_policy=policy))
        # Only the prelude can load a module from a file, so it imports those that the code names.
        modules = {file.stem for file in _LIBRARY.glob("*.py")}
        named = sorted(modules.intersection(re.findall(r"\b[a-z]+\b", program.code)))
        prelude = _PRELUDE + "".join(f"import {name} as _\n" for name in named)
        session.feed_run(prelude, os=_read_library, cwd=ROOT)
        code, self._lines = translate(program.code)
        self._pid = session.worker_pid
        return self._feed("" if self._closed.is_set() else code)

    def _feed(self, code: str) -> Any:
        # A function that is named before it is called must be there. The call comes back here.
        functions = {name: _placeholder(name) for name in self._program.functions}
        return self._session.feed_start(
            code, external_lookup=functions, print_callback=self._printed, os=self._sleep
        )

    def _sleep(self, *, name: str, args: tuple[Any, ...], **_: Any) -> Any:
        if not name.endswith("sleep"):
            return monty.NOT_HANDLED
        self._closed.wait(args[0])
        return None

    def _advance(self, step: Callable[[], Any]) -> HostCall | Exit:
        try:
            state = step()
            while True:
                if isinstance(state, monty.MontyComplete):
                    if self._is_finishing:
                        return Exit()
                    self._is_finishing = True
                    state = self._feed(f"_jitney.flush_files(); _jitney.show({_last(state)})")
                elif isinstance(state, monty.FunctionSnapshot) and self._is_for_host(state):
                    self._paused = state
                    name = state.function_name
                    return HostCall(name, state.args, state.kwargs, state.is_os_function)
                else:
                    state = state.resume_auto()
        except monty.MontyError as error:
            return Exit(self._explain(error))

    def _is_for_host(self, call: monty.FunctionSnapshot) -> bool:
        if call.is_os_function:
            return call.function_name.startswith(("Path.", "open", "os.getenv", "os.environ"))
        return call.function_name in self._program.functions

    def _explain(self, error: monty.MontyError) -> str:
        """The error, the program's lines that led to it, and what to do about it."""
        program, message = self._program, str(error)
        if isinstance(error, monty.MontySyntaxError | monty.MontyRuntimeError):
            message, frames = error.display("type-msg"), error.traceback()
        else:
            frames = []
        if message.rstrip(": ") == "SystemExit":
            return ""
        if "time limit exceeded" in message or getattr(error, "timed_out", False):
            message = f"The program used up its {program.seconds:g} s. Do less in one program."
        elif re.match(rf"MemoryError: .* > {MAX_OUTPUT} bytes", message):
            message = f"The program printed over {MAX_OUTPUT:,} bytes. Print only the result."
        elif message.startswith("MemoryError"):
            message = (
                f"The program used up its {program.megabytes:,} MB. Take one file at a time, and "
                "keep only totals. A generator runs to its end at once, so it must have one."
            )
        elif "sleep limit" in message:
            message = f"The program slept for over {program.seconds:g} s. Sleep less."
        elif "suspension limit" in message:
            message = f"The program made over {MAX_CALLS:,} calls. Do less in one program."
        elif isinstance(error, monty.MontyCrashedError):
            message = f"The program's process died ({message}). Try again, with less at a time."
        source = program.code.split("\n")
        numbers = [self._original(frame.line) for frame in frames if frame.filename == _PROGRAM]
        lines = [f"line {n}: {source[n - 1].strip():.200}" for n in numbers if 0 < n <= len(source)]
        return "\n".join([*dict.fromkeys(lines[-5:]), message[:10_000], hint(message)]).strip()

    def _original(self, line: int) -> int:
        return self._lines.get(max((n for n in self._lines if n <= line), default=0), line)


def _last(state: monty.MontyComplete) -> str:
    """The last expression, as a literal. Only code that was not translated leaves one."""
    return repr(None if state.output is None else str(state.output)[:MAX_OUTPUT])


def _placeholder(name: str) -> Callable[[], None]:
    def function() -> None:
        raise AssertionError("The sandbox's host answers this call.")

    function.__name__ = name
    return function


def _read_library(*, name: str, args: tuple[Any, ...], **_: Any) -> Any:
    file = _LIBRARY / str(args[0]).removeprefix(f"{ROOT}/")
    return file.read_text(encoding="utf-8") if file.is_file() else monty.NOT_HANDLED
