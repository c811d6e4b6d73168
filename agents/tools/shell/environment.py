"""The variables that a command gets, and the Python environments that it can use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# An environment in the workspace only links to its interpreter. The list is fixed, as a command
# could rewrite that environment's pyvenv.cfg to name any folder.
_INTERPRETERS = ("~/.pyenv/versions", "~/.local/share/uv/python")
# An environment's top may hold anything else: pip.conf, conda's variables, a whole project.
_PARTS = ("bin", "lib", "lib64", "include", "share", "pyvenv.cfg")


def variables(path: str, scratch: Path, folders: dict[str, Path]) -> dict[str, str]:
    """All that a command is given. `folders` are further variables, by name."""
    named = dict.fromkeys(("HOME", "SCRATCH", "TMPDIR"), scratch) | folders
    fixed = {"PATH": path, "LANG": "C.UTF-8", "TERM": "dumb"}
    return {name: str(folder) for name, folder in named.items()} | fixed


def active_environment() -> Path | None:
    """The first virtual or conda environment on the user's PATH."""
    for folder in map(Path, os.get_exec_path()):
        marks = (folder.parent / name for name in ("pyvenv.cfg", "conda-meta"))
        if folder.is_absolute() and folder.name == "bin" and any(map(os.path.exists, marks)):
            return folder.parent
    return None


def python_folders(environment: Path | None) -> list[Path]:
    """What a sandbox needs to run Python. `environment` is one that no command can change."""
    homes = [Path(sys.base_prefix)]
    found = [Path(os.path.expanduser(path)) for path in _INTERPRETERS]
    if environment:
        found += [top / name for top in (environment, environment.resolve()) for name in _PARTS]
        for python in environment.glob("bin/python*"):
            with suppress(OSError):  # it is no link
                homes += [
                    (python.parent / python.readlink()).parents[1],
                    python.resolve().parents[1],
                ]
    found += [home / name for home in homes for name in ("bin", "lib")]
    return [path for path in dict.fromkeys(found) if path.exists() and ".." not in path.parts]


def activation_scripts(environment: Path) -> list[Path]:
    """The scripts in which people export their keys. PATH already does their work."""
    return [path for path in environment.glob("bin/*activate*") if path.is_file()]


def editable_folders(environment: Path, root: Path) -> list[Path]:
    """The folders under `root`, relative to it, from which an environment imports its project."""
    found = []
    for file in environment.glob("lib/python*/site-packages/*.pth"):
        with suppress(OSError, ValueError):
            named = (Path(line) for line in file.read_text().splitlines() if os.path.isabs(line))
            found += [path.resolve() for path in named]
    return [path.relative_to(root) for path in found if path.is_relative_to(root)]
