"""Reads that cannot hang or flood memory, and writes that are whole or absent."""

import os
import stat
from contextlib import suppress

from jitney.agents.files.text import MAX_BYTES, human_size
from jitney.errors import ToolError


def status(absolute: str, shown: str) -> os.stat_result:
    """The status of a regular file. To open anything else could block, or have an effect."""
    try:
        found = os.stat(absolute)
    except OSError as error:
        raise ToolError(f"{shown} cannot be read: {error.strerror}.") from error
    if stat.S_ISDIR(found.st_mode):
        raise ToolError(f"{shown or '.'} is a folder. Use ls, or name a file.")
    if not stat.S_ISREG(found.st_mode):
        raise ToolError(f"{shown} is a pipe, socket or device, not a file.")
    return found


def too_large(shown: str, size: int) -> ToolError:
    return ToolError(f"{shown} has {human_size(size)}; the limit is {human_size(MAX_BYTES)}.")


def read(absolute: str, shown: str) -> bytes:
    size = status(absolute, shown).st_size
    if size > MAX_BYTES:
        raise too_large(shown, size)
    try:
        # The flags matter if a pipe or a link has taken the file's place since.
        with open(os.open(absolute, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            return file.read(size) or b""
    except OSError as error:
        raise ToolError(f"{shown} cannot be read: {error.strerror}.") from error


def replace(absolute: str, shown: str, data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise too_large(shown, len(data))
    folder = os.path.dirname(absolute)
    draft = os.path.join(folder, f".jitney-{os.urandom(8).hex()}.tmp")
    try:
        os.makedirs(folder, exist_ok=True)
        old = os.stat(absolute) if os.path.exists(absolute) else None
        if old and not os.access(absolute, os.W_OK):
            raise ToolError(f"{shown} is a read-only file.")
        with open(draft, "xb") as file:
            if old:
                with suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, absolute)
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        raise ToolError(f"{shown} cannot be written: {error.strerror}.") from error
