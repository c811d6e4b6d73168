"""The process in which programs run, one after another, each in a new instance of the guest.

It is a script that imports nothing of jitney's, so that it starts quickly. It talks to its parent
in frames over the socket that is its standard input. With `compile`, it compiles the guest.
"""

import json
import os
import platform
import random
import shutil
import signal
import socket
import struct
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

HEADER = struct.Struct("!cI")
"""A frame's kind, and the length of what follows."""
READY = b"r"
REQUEST = b"q"
ENDED = b"e"
TRAPPED = b"t"
PROGRAM = b"p"
ANSWER = b"a"
STOP = b"s"

COMPILED = "guest.compiled"
MAX_SCRATCH_BYTES = 2**30
MAX_SCRATCH_FILES = 50_000
MAX_OUTPUT = 1_000_000
STREAMS = ("stdout", "stderr")
"""The files of what a program prints. They outlast a process that is killed."""
SCRATCH_FULL = 3
"""An exit status, as is the next."""
OUTPUT_FULL = 4
_SNAPSHOT_BYTES = 48 * 2**20
"""About what the guest holds before a program starts. It does not count as the program's."""


def _engine() -> Any:
    import wasmtime

    config = wasmtime.Config()
    # With a target, the code needs no feature of this very processor: an image runs elsewhere.
    system = "apple-darwin" if sys.platform == "darwin" else "unknown-linux-gnu"
    config.target = f"{platform.machine().replace('arm64', 'aarch64')}-{system}"
    config.max_wasm_stack = 2**21
    return wasmtime.Engine(config)


def compile_guest(source: Path, folder: Path) -> None:
    from wasmtime.component import Component

    (folder / COMPILED).write_bytes(Component.from_file(_engine(), str(source)).serialize())


class ProgramServer:
    """The loop that runs the programs which the parent process sends.

    `guest` is the cache's folder, `home` its own.
    """

    def __init__(self, guest: Path, home: Path) -> None:
        from wasmtime.component import Component, Linker

        self._guest = guest
        self._home = home
        self._parent = socket.socket(fileno=os.dup(0)).makefile("rwb")
        self._engine = _engine()
        self._component = Component.deserialize_file(self._engine, str(guest / COMPILED))
        self._now: Any = None
        self._dice = random.Random()
        self._linker = Linker(self._engine)
        self._linker.add_wasip2()
        self._linker.allow_shadowing = True
        imports = {
            name.partition("@")[0]: name for name in self._component.type.imports(self._engine)
        }
        with self._linker.root() as root:
            root.add_func("host", self._ask)
            with root.add_instance(imports["wasi:clocks/wall-clock"]) as clock:
                clock.add_func("now", lambda _: self._now)
                clock.add_func("resolution", lambda _: _instant(1e-6))
            with root.add_instance(imports["wasi:random/random"]) as dice:
                dice.add_func("get-random-bytes", lambda _, count: self._dice.randbytes(count))
                dice.add_func("get-random-u64", lambda _: self._dice.getrandbits(64))

    def serve(self) -> None:
        self._send(READY, b"")
        while True:
            self._run(self._receive()[1].decode())

    def _run(self, description: str) -> None:
        import wasmtime

        program = json.loads(description)
        scratch = self._home / "scratch"
        for name in ("tmp", "copies"):
            (scratch / name).mkdir(parents=True)
        self._now = _instant(program["clock"])
        self._dice.seed(f"{program['seed']}/urandom")
        wasi = wasmtime.WasiConfig()
        wasi.stdout_file, wasi.stderr_file = (str(self._home / name) for name in STREAMS)
        wasi.preopen_dir(str(scratch), "/scratch")
        wasi.preopen_dir(str(scratch / "tmp"), "/tmp")
        wasi.preopen_dir(str(self._home / "inbox"), "/inbox", fs_mutable=False)
        wasi.preopen_dir(str(self._guest / "python"), "/python", fs_mutable=False)
        wasi.preopen_dir(str(self._guest / "packages"), "/0", fs_mutable=False)
        with wasmtime.Store(self._engine) as store:
            store.set_wasi(wasi)
            store.set_limits(memory_size=_SNAPSHOT_BYTES + program["megabytes"] * 2**20)
            # The signal ends the process, whatever the program is doing. Only CPU time counts.
            signal.setitimer(signal.ITIMER_PROF, program["seconds"])
            try:
                run = self._linker.instantiate(store, self._component).get_func(store, "run")
                assert run
                kind = ENDED
                text = run(store, description)
            except wasmtime.WasmtimeError as trap:
                kind = TRAPPED
                text = str(trap).strip().splitlines()[-1].strip()
            signal.setitimer(signal.ITIMER_PROF, 0)
        shutil.rmtree(scratch)
        self._send(kind, text.encode())

    def _ask(self, _: object, request: str) -> str:
        import wasmtime

        self._send(REQUEST, request.encode())
        kind, answer = self._receive()
        if kind == STOP:
            raise wasmtime.WasmtimeError("stopped")
        return answer.decode()

    def _send(self, kind: bytes, data: bytes) -> None:
        try:
            self._parent.write(HEADER.pack(kind, len(data)) + data)
            self._parent.flush()
        except OSError:
            _leave(self._home)

    def _receive(self) -> tuple[bytes, bytes]:
        try:
            kind, length = HEADER.unpack(self._parent.read(HEADER.size))
            return kind, self._parent.read(length)
        except (OSError, struct.error):
            _leave(self._home)


def _instant(time: float) -> Any:
    from wasmtime.component import Record

    instant = Record()
    vars(instant).update(seconds=int(time), nanoseconds=int(time % 1 * 1e6) * 1000)
    return instant


def is_output_full(home: Path) -> bool:
    with suppress(OSError):
        return sum((home / name).stat().st_size for name in STREAMS) > MAX_OUTPUT
    return False


def _leave(home: Path) -> NoReturn:
    """For when the parent is gone, and so cannot clear up."""
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


def _watch(home: Path, parent: int) -> None:
    """End the process if its parent has died, or a program fills the disk."""
    while os.getppid() == parent:
        time.sleep(0.25)
        sizes = []
        for folder, folders, files in os.walk(home / "scratch"):
            for name in folders + files:
                with suppress(OSError):
                    sizes.append(os.lstat(f"{folder}/{name}").st_size)
        if sum(sizes) > MAX_SCRATCH_BYTES or len(sizes) > MAX_SCRATCH_FILES:
            os._exit(SCRATCH_FULL)
        if is_output_full(home):
            os._exit(OUTPUT_FULL)
    _leave(home)


def main(verb: str, first: str, second: str) -> None:
    if verb == "compile":
        return compile_guest(Path(first), Path(second))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # a parent may have ignored or blocked it
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    threading.Thread(target=_watch, args=(Path(second), os.getppid()), daemon=True).start()
    ProgramServer(Path(first), Path(second)).serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
