"""This machine's folder for a run, which holds the shell's scratch files and copies for it."""

import fcntl
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

OWNER = "created"
"""A file that tells the run from a deleted one that had the same id."""


def claim(folder: Path, created: float) -> None:
    """Make the folder that of the run created at this time, and clear it of any other's files."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / OWNER).open("a+") as owner:
        fcntl.flock(owner, fcntl.LOCK_EX)
        owner.seek(0)
        if (known := owner.read()) != repr(created):
            if known:
                for inner in folder.glob("*/"):
                    remove(inner)
            owner.truncate(0)
            owner.write(repr(created))


def remove(folder: Path) -> None:
    """Remove a folder and all in it, even what a command has made read-only. Raises OSError."""
    try:
        _remove(folder)
    except RecursionError:  # a command has nested more folders than Python can walk
        subprocess.run(["rm", "-rf", "--", folder], capture_output=True, check=False)
        _remove(folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(FileNotFoundError):  # it is gone, or another process is removing it
        folder.chmod(0o700)
        for parent, names, _ in os.walk(folder):
            for inner in (Path(parent, name) for name in names):
                if not inner.is_symlink():
                    inner.chmod(0o700)
        shutil.rmtree(folder)
