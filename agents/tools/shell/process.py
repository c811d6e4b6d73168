"""A command as a process: it is run to its end or to a limit, and its output is kept."""

import asyncio
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jitney.agents.tools.shell.caps import Gauge
from jitney.agents.tools.shell.environment import SYSTEM_PATH

MAX_OUTPUT = 16_000_000  # bytes after which the command is stopped
POLL_SECONDS = 0.1


class Launch(NamedTuple):
    """The way in which a command is started."""

    prefix: Sequence[str]
    """The words that go before the shell's own."""
    folder: Path
    variables: Mapping[str, str]


class CommandResult(NamedTuple):
    """A command that has ended."""

    printed: bytes
    status: int = 0
    stopped: str = ""
    """The limit that it passed, if any."""
    is_late: bool = False
    """That limit was its time."""
    is_too_large: bool = False
    """That limit was of memory or disk."""

    @property
    def failure(self) -> str:
        return self.stopped or (f"exit status {self.status}" if self.status else "")


class _Capture(asyncio.SubprocessProtocol):
    """A command's output. All of it is kept, so that hooks see it before it is cut."""

    def __init__(self) -> None:
        self.stop = asyncio.Event()
        self.closed = asyncio.Event()
        self.printed = bytearray()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.printed) <= MAX_OUTPUT:
            self.printed += data
        if len(self.printed) > MAX_OUTPUT:
            self.stop.set()

    def process_exited(self) -> None:
        self.stop.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_command(command: str, launch: Launch, timeout: float, gauge: Gauge) -> CommandResult:
    # One call can give a file any size, too quickly for the gauge. So the kernel caps that.
    blocks = gauge.caps.disk // 512 + 1
    limited = f'ulimit -c 0; ulimit -f {blocks} 2>/dev/null; "$@"; exit $?'
    shell = shutil.which("bash", path=SYSTEM_PATH) or "/bin/sh"
    process, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *(*launch.prefix, "/bin/sh", "-c", limited, "sh", shell, "-c", command),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=launch.folder,
        env=launch.variables,
        start_new_session=True,
    )
    try:
        excess = await _watch(capture, process.get_pid(), timeout, gauge)
        status = process.get_returncode()
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.get_pid(), signal.SIGKILL)
        try:
            with suppress(TimeoutError):  # outside a sandbox, a daemon may hold the pipe
                await asyncio.wait_for(capture.closed.wait(), 2)
        finally:
            process.close()
    printed = bytes(capture.printed)
    if status == 128 + signal.SIGXFSZ:
        excess = gauge.caps.disk_excess
    if excess := excess or await asyncio.to_thread(gauge.disk_excess):
        return CommandResult(printed, stopped=f"stopped, as {excess}", is_too_large=True)
    if len(printed) > MAX_OUTPUT:
        whole_lines = printed.rpartition(b"\n")[0] or printed
        return CommandResult(whole_lines, stopped=f"stopped after {MAX_OUTPUT:,} bytes of output")
    if status is None:
        return CommandResult(printed, stopped=f"stopped after {timeout:g} s", is_late=True)
    return CommandResult(printed, status)


async def _watch(capture: _Capture, pid: int, timeout: float, gauge: Gauge) -> str:
    """Wait until the command is to be stopped. Returns the cap that it has passed, if any."""
    deadline = time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > 0:
        with suppress(TimeoutError):
            await asyncio.wait_for(capture.stop.wait(), min(left, POLL_SECONDS))
            break
        if excess := await asyncio.to_thread(gauge.excess, pid):
            return excess
    return ""
