"""The sandbox: one program in a runner process, which stops each time that it needs its host.

The host gives the answer, and so decides whether the program goes on. No `except` can outlast that.
"""

import asyncio
import atexit
import base64
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from jitney.agents.blocks import Json
from jitney.agents.programs import cache, runner
from jitney.errors import UsageError

MAX_CALLS = 100_000
MAX_IDLE = 4
"""Runners that are kept for later programs. To start one takes a quarter of a second."""


class Exit(NamedTuple):
    """The end of a program, with its error if it failed."""

    error: str = ""


class OpenedFile(NamedTuple):
    """An answer that the program gets as the path of a file, which is quicker than as a value."""

    data: bytes


@dataclass(frozen=True)
class Program:
    """The code to run in a sandbox, with its functions, limits and surroundings."""

    code: str
    functions: Sequence[str]
    seconds: float
    megabytes: int
    seed: str
    clock: float
    """The time that it sees, which stands still. With `seed`, it makes each run of it the same."""
    root: str
    """The workspace's path on this machine, if it has one."""
    is_writable: bool


class _RunnerProcess:
    """A process of `runner.py`, its socket and its folder."""

    def __init__(self, guest: cache.Guest) -> None:
        self.guest = guest
        self.home = Path(tempfile.mkdtemp(prefix="jitney-program-"))
        (self.home / "inbox").mkdir()
        self.socket, theirs = socket.socketpair()
        self.socket.setblocking(False)
        with theirs, open(self.home / "log", "wb") as log:
            self.process = subprocess.Popen(
                cache.script_command("serve", guest.folder, self.home),
                env=cache.script_environment(),
                stdin=theirs.fileno(),
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the parent, which stops its runs in order
            )

    async def send(self, kind: bytes, data: bytes = b"") -> None:
        frame = runner.HEADER.pack(kind, len(data)) + data
        await asyncio.get_running_loop().sock_sendall(self.socket, frame)

    async def receive(self) -> tuple[bytes, bytearray]:
        kind, length = runner.HEADER.unpack(await self._read(runner.HEADER.size))
        return kind, await self._read(length)

    def take_output(self) -> str:
        texts = []
        for name in runner.STREAMS:
            with suppress(FileNotFoundError), open(self.home / name, "rb") as file:
                data = file.read(runner.MAX_OUTPUT)
                if file.read(1):  # a hook might not know half of a line for what it is
                    data = data[: data.rfind(b"\n") + 1]
                texts.append(data.decode(errors="replace"))
                os.unlink(file.name)
        return "\n".join(text.removesuffix("\n") for text in texts if text)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.socket.close()
        shutil.rmtree(self.home, ignore_errors=True)

    async def _read(self, length: int) -> bytearray:
        loop = asyncio.get_running_loop()
        data = bytearray(length)
        rest = memoryview(data)
        while rest:
            if not (count := await loop.sock_recv_into(self.socket, rest)):
                raise ConnectionResetError
            rest = rest[count:]
        return data


_idle: list[_RunnerProcess] = []
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def end_idle_runners() -> None:
    while _idle:
        _idle.pop().kill()


def _idle_runner(guest: cache.Guest) -> _RunnerProcess | None:
    with suppress(IndexError):
        while (found := _idle.pop()).guest != guest or found.process.poll() is not None:
            found.kill()
        return found
    return None


async def _prepared_guest() -> cache.Guest:
    """A build has a thread of its own, so that neither a cancel nor an exit waits for it."""
    if guest := cache.checked_guest():
        return guest
    result: Future[cache.Guest] = Future()
    result.set_running_or_notify_cancel()

    def prepare() -> None:
        try:
            result.set_result(cache.prepare())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=prepare, name="jitney-prepare", daemon=True).start()
    return await asyncio.wrap_future(result)


class Sandbox:
    """One program at work in a runner process.

    Use it as a context manager, which ends the program however far it has come.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self._runner: _RunnerProcess | None = None
        self.printed = ""
        """Its standard output and then its standard error, once the context has been left."""
        self._calls = 0
        self._slept = 0.0
        self._is_asking = False
        self._has_ended = False
        """The runner is whole, and ready for another program."""

    async def __aenter__(self) -> "Sandbox":
        return self

    async def __aexit__(self, kind: object, *error: object) -> None:
        if not (used := self._runner):
            return
        try:
            if self._is_asking and kind is None:
                await self._step(runner.STOP)
        finally:
            self.printed = used.take_output()
            if self._has_ended and len(_idle) < MAX_IDLE:
                self._inbox.unlink(missing_ok=True)
                _idle.append(used)
            else:
                used.kill()

    async def start(self) -> Json | Exit:
        """The program's first request, or its end."""
        guest = await _prepared_guest()
        self._runner = _idle_runner(guest)
        if not self._runner:
            await self._start_runner(guest)
        return await self._advance(runner.PROGRAM, json.dumps(asdict(self._program)).encode())

    async def resume(self, answer: object) -> Json | Exit:
        """Answer the last request. An exception is raised in the program."""
        if isinstance(answer, OpenedFile):
            answer = await asyncio.to_thread(self._deliver, answer.data)
        return await self._advance(runner.ANSWER, _packed(answer))

    @property
    def _inbox(self) -> Path:
        assert self._runner
        return self._runner.home / "inbox" / "file"

    def _deliver(self, data: bytes) -> str | OSError:
        try:
            self._inbox.unlink(missing_ok=True)  # a program that has it open keeps what it had
            self._inbox.write_bytes(data)
        except OSError as error:
            return OSError(f"The file could not be copied for the program: {error.strerror}.")
        return "/inbox/file"

    async def _start_runner(self, guest: cache.Guest) -> None:
        try:
            self._runner = _RunnerProcess(guest)
            await self._runner.receive()
        except OSError as error:
            said = (self._runner.home / "log").read_text()[-1_000:] if self._runner else error
            raise UsageError(
                "The python tool cannot start its sandbox. It needs a temporary folder (TMPDIR), "
                f"and leave to run the code in {guest.folder} (XDG_CACHE_HOME).\n{said}"
            ) from error

    async def _advance(self, kind: bytes, data: bytes) -> Json | Exit:
        seconds = self._program.seconds
        while not isinstance(request := await self._step(kind, data), Exit):
            self._calls += 1
            if self._calls > MAX_CALLS:
                return Exit(f"The program made over {MAX_CALLS:,} calls. Do less in one program.")
            match request:
                case {"kind": "stop", "reason": str(reason)}:
                    return Exit(reason)
                case {"kind": "sleep", "seconds": float(more)} if more >= 0:
                    self._slept += more
                    if self._slept > seconds:
                        return Exit(f"The program slept for over {seconds:g} s. Sleep less.")
                    await asyncio.sleep(more)
                    kind = runner.ANSWER
                    data = _packed(None)
                case _:
                    break
        return request

    async def _step(self, kind: bytes, data: bytes = b"") -> Json | Exit:
        """Send a frame, and wait until the program asks for something or ends."""
        assert self._runner
        self._is_asking = False
        try:
            # The runner counts CPU time. This is for a program that blocks, and so uses none.
            async with asyncio.timeout(20 * self._program.seconds + 60):
                await self._runner.send(kind, data)
                kind, said = await self._runner.receive()
        except TimeoutError:
            return self._death(-signal.SIGPROF)
        except OSError:
            return self._death(await asyncio.to_thread(self._runner.process.wait))
        if runner.is_output_full(self._runner.home):
            return self._death(runner.OUTPUT_FULL)
        if kind == runner.REQUEST:
            self._is_asking = True
            return _request(said)
        self._has_ended = True
        return Exit(said.decode() if kind == runner.ENDED else self._trap(said.decode()))

    def _death(self, status: int) -> Exit:
        if status == -signal.SIGPROF:
            seconds = self._program.seconds
            return Exit(f"The program used up its {seconds:g} s. Do less in one program.")
        if status == runner.OUTPUT_FULL:
            limit = f"{runner.MAX_OUTPUT:,} bytes"
            return Exit(f"The program printed over {limit}. Print only the result.")
        if status == runner.SCRATCH_FULL:
            return Exit(
                f"The program's temporary files came to over {runner.MAX_SCRATCH_BYTES >> 20:,} MB "
                f"or {runner.MAX_SCRATCH_FILES:,} files. Keep less."
            )
        return Exit(
            f"The program's process died (status {status}). Try again, with less at a time."
        )

    def _trap(self, cause: str) -> str:
        return (
            f"The interpreter crashed ({cause}). Most likely calls or data were nested too deeply, "
            f"the program used up its {self._program.megabytes:,} MB, or it waited for a thread. "
            "Use plain loops, and keep less."
        )


def _packed(answer: object) -> bytes:
    """Only the guest ever unpickles. What it sends back is JSON."""
    return base64.b64encode(pickle.dumps(answer, 5))


def _request(data: bytearray) -> Json | Exit:
    with suppress(ValueError, RecursionError):
        if isinstance(request := json.loads(data), dict):
            return request
    return Exit("The program's request was nested too deeply, or was not JSON.")
