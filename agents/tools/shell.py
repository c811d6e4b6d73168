"""A shell for what reading cannot do: in bubblewrap, or else with approval for each command."""

import asyncio
import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from jitney.agents.blocks import Json
from jitney.agents.files.copies import copy_visible
from jitney.agents.files.encoding import byte_size
from jitney.agents.files.screening import screened
from jitney.agents.files.source import Source
from jitney.agents.files.workspace import Workspace
from jitney.agents.redaction import without_private_keys
from jitney.agents.tool_output import Output
from jitney.agents.tools import sandbox
from jitney.agents.tools.git_history import GitCopies
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import ToolError

TIMEOUT = 120
MAX_TIMEOUT = 600
MAX_COMMAND = 100_000  # bytes; Linux allows one argument 128 KiB
SHOWN = 12_000  # bytes of output kept from the start, and as many from the end
MAX_OUTPUT = 16_000_000  # bytes after which the command is stopped

_PATH = "/usr/local/bin:/usr/bin:/bin"
_SCHEMA = {
    "type": "object",
    "properties": {
        "command": {"type": "string"},
        "timeout": {"type": "number", "description": f"Seconds, {TIMEOUT} by default"},
    },
    "required": ["command"],
}


class Shells:
    """The shell of one run. `folder` is this machine's for the run, and `store` is hidden."""

    def __init__(self, uploads: Source | None, folder: Path, store: Path) -> None:
        self._uploads = uploads
        self._folder = folder.absolute()
        self._store = store
        self._copying = threading.Lock()
        self._git_copies = GitCopies(self._folder)

    def tool(self, workspace: Workspace | None) -> Tool:
        """It has the permissions of `workspace`."""
        bwrap = self._bwrap

        async def run(arguments: Json, context: ToolContext) -> Output:
            command, timeout = _checked(arguments)
            shell = [shutil.which("bash", path=_PATH) or "/bin/sh", "-c", command]
            places = await asyncio.to_thread(self._places, workspace)
            if bwrap is None:
                env = _environment(places.scratch, places.uploads, os.environ.get("PATH", _PATH))
                ended = await _execute(shell, places.start, env, timeout)
            else:
                box = await asyncio.to_thread(sandbox.prepare, bwrap, places, self._git_copies)
                env = _environment(sandbox.SCRATCH, places.uploads and sandbox.UPLOADS, _PATH)
                ended = await _execute([*box.argv, *shell], Path("/"), env, timeout)
                if box.git and b"not a git repository" in ended.printed.lower():
                    ended = ended._replace(note=box.git.problem)
            shows_keys = workspace is not None and workspace.secrets
            output: Output = await invoke(partial(_output, ended, shows_keys), uuid4().hex)
            return output

        description = "Run a shell command, for what the other tools cannot do, such as counting."
        if workspace:
            access = "writable" if workspace.writable and workspace.root else "read-only"
            description += f" It starts in the workspace ({access})."
        if workspace and workspace.root and self._uploads:
            description += " The uploads are in $UPLOADS."
        description += " Files in $SCRATCH last between calls."
        description += " There is no network." if bwrap else ""
        return Tool(
            "shell", description, _SCHEMA, run, approval=not bwrap, timeout=MAX_TIMEOUT + 300
        )

    def close(self) -> None:
        self._git_copies.close()

    @cached_property
    def _bwrap(self) -> str | None:
        return sandbox.working_bubblewrap()

    def _places(self, workspace: Workspace | None) -> sandbox.Places:
        scratch = self._folder / "scratch"
        uploads = None
        scratch.mkdir(parents=True, exist_ok=True)
        if workspace and self._uploads:
            # Apart for each permission, and outside the scratch folder, which commands control.
            uploads = self._folder / ("all-uploads" if workspace.secrets else "uploads")
            with self._copying:
                copy_visible(Workspace(self._uploads, secrets=workspace.secrets), uploads)
        return sandbox.Places(workspace, scratch, uploads, self._store)


def _checked(arguments: Json) -> tuple[str, float]:
    command = arguments.get("command")
    timeout = arguments.get("timeout") or TIMEOUT
    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise ToolError("Give `command`, as a string with no NUL in it.")
    if len(encoded := command.encode(errors="replace")) > MAX_COMMAND:
        raise ToolError(f"The command is over {MAX_COMMAND:,} bytes. Split it.")
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT:
        raise ToolError(f"Give `timeout` in seconds, up to {MAX_TIMEOUT}.")
    return encoded.decode(), timeout


def _environment(scratch: Path, uploads: Path | None, path: str) -> dict[str, str]:
    folders = dict.fromkeys(("HOME", "SCRATCH", "TMPDIR"), str(scratch))
    folders |= {"UPLOADS": str(uploads)} if uploads else {}
    return {**folders, "PATH": path, "LANG": "C.UTF-8", "TERM": "dumb"}


class _CommandResult(NamedTuple):
    """A command that has ended."""

    printed: bytes
    failure: str = ""
    note: str = ""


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


async def _execute(
    argv: list[str], cwd: Path, env: dict[str, str], timeout: float
) -> _CommandResult:
    process, capture = await asyncio.get_running_loop().subprocess_exec(
        _Capture,
        *argv,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        cwd=cwd,
        env=env,
        start_new_session=True,
    )
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(capture.stop.wait(), timeout)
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
    if len(printed) > MAX_OUTPUT:
        whole_lines = printed.rpartition(b"\n")[0] or printed
        return _CommandResult(whole_lines, f"stopped after {MAX_OUTPUT:,} bytes of output")
    if status is None:
        failure = f"stopped after {timeout:g} s; `timeout` may be up to {MAX_TIMEOUT}"
        return _CommandResult(printed, failure)
    return _CommandResult(printed, f"exit status {status}" if status else "")


def _output(ended: _CommandResult, shows_keys: bool) -> Output:
    """The result of a command. It blocks, as it may ask the hooks."""
    text = ended.printed.decode(errors="replace")
    if not shows_keys:  # one may come out of an archive, or be read with no sandbox
        text = without_private_keys(text)
    if byte_size(text) > 2 * SHOWN:
        text = _ends(screened(text))
    notes = [note for note in (ended.note, ended.failure and f"[{ended.failure}]") if note]
    if notes:
        text = "\n".join([text.rstrip(), *notes]).lstrip("\n")
    return Output(text or "[no output]", error=bool(ended.failure))


def _ends(text: str) -> str:
    data = text.encode(errors="replace")
    if (cut := len(data) - 2 * SHOWN) <= 0:
        return text
    gap = f"\n[{cut:,} bytes left out. Send the output to a file in $SCRATCH to see parts.]\n"
    return data[:SHOWN].decode(errors="ignore") + gap + data[-SHOWN:].decode(errors="ignore")
