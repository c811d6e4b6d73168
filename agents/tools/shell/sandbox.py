"""What a command sees inside bubblewrap."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from jitney.errors import ToolError

MAX_MOUNTS = 1000
SCRATCH = Path("/scratch")
UPLOADS = Path("/uploads")
OUTPUTS = Path("/outputs")
WORKSPACE = Path("/workspace")
GIT = Path("/git")

_TMP = Path("/tmp")
# Programs and what they load. Not homes, /run or /usr/src, which hold keys, sockets and code.
_SYSTEM = [
    *(
        Path(top, name)
        for top in ("/", "/usr")
        for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
    ),
    *(Path("/usr", name) for name in ("include", "local", "share")),
    *(Path("/etc", name) for name in ("alternatives", "ld.so.cache", "localtime")),
]
_TAKEN = (*_SYSTEM, SCRATCH, UPLOADS, OUTPUTS, GIT, Path("/proc"), Path("/dev"))


def working_bubblewrap() -> str | None:
    """Its path. In many containers it is installed, but may not make namespaces."""
    bwrap = shutil.which("bwrap")
    return bwrap if bwrap and _starts(bare(bwrap)) else None


def can_overlay(bwrap: str, folder: Path, temporary: Path) -> bool:
    """Whether `folder` can lie under one that takes its changes, as from bubblewrap 0.11."""
    trial = CommandSandbox(bwrap, Path(mkdtemp(dir=temporary)), [])
    trial.overlay([folder], Path(mkdtemp(dir=temporary)), WORKSPACE)
    return _starts(trial.argv(temporary, WORKSPACE))


def _starts(argv: list[str]) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        trial = [*argv, "/bin/sh", "-c", ":"]
        subprocess.run(trial, env={}, capture_output=True, check=True, timeout=20)
        return True
    return False


def bare(bwrap: str) -> list[str]:
    """The words that start a sandbox with only the system's programs in it."""
    # Root would keep its capabilities, and with them the power to undo the mounts.
    argv = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    for path in _SYSTEM:
        argv += ["--ro-bind-try", str(path), str(path)]
    return [*argv, "--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]


def seen_at(root: Path) -> Path:
    """Its own path where possible, as the scripts of a virtual environment name that."""
    clashes = any(root.is_relative_to(path) or path.is_relative_to(root) for path in _TAKEN)
    return WORKSPACE if clashes else root


class CommandSandbox:
    """The folders of one command's sandbox. `temporary` is an empty one, for that command alone.

    The `hidden` paths of this machine are masked wherever a mount would show them.
    """

    def __init__(self, bwrap: str, temporary: Path, hidden: Sequence[Path]) -> None:
        self._bwrap = bwrap
        self._temporary = temporary
        self._hidden = {os.path.realpath(path) for path in hidden if os.path.exists(path)}
        self._mounts: list[tuple[object, ...]] = []
        """The words of each. The last is its place in the sandbox."""
        self._masks: dict[Path, Path] = {}
        """What is masked at each place in the sandbox."""
        for path in _SYSTEM:
            self._mask(path, path)

    def bind(self, source: Path, target: Path, *, writable: bool = False) -> None:
        self._mounts.append(("--bind" if writable else "--ro-bind", source, target))
        masked = self._mask(source, target)
        if writable:
            # A mount point cannot be renamed, so nothing hidden gets a path that is not.
            folders = {up for path in masked for up in path.parents[:-1]}
            self._mounts += [("--bind", source / up, target / up) for up in sorted(folders)]

    def show(self, paths: Sequence[Path], beside: Path) -> None:
        """Let the command read `paths` at their own places, unless another mount is there."""
        taken = [beside, *_TAKEN]
        for path in sorted(paths):
            if not any(map(path.is_relative_to, taken)):
                self.bind(path, path)
                taken.append(path)

    def overlay(self, layers: Sequence[Path], changes: Path, target: Path) -> None:
        """Show `layers`, the last on top. What the command writes there goes into `changes`."""
        sources = [word for layer in layers for word in ("--overlay-src", layer)]
        self._mounts.append((*sources, "--overlay", changes, mkdtemp(dir=self._temporary), target))
        for layer in layers:
            self._mask(layer, target)

    def substitute(self, source: Path, target: Path) -> None:
        """Show a folder of jitney's own, even in the place of something hidden."""
        self._masks.pop(target, None)
        self._mounts.append(("--ro-bind", source, target))

    def argv(self, scratch: Path, workspace: Path | None) -> list[str]:
        """The words that go before the command, which starts in `workspace` if there is one."""
        if len(self._masks) + len(self._mounts) > MAX_MOUNTS:
            raise ToolError(
                f"The workspace has over {MAX_MOUNTS:,} secret or very large files, too many for a "
                "sandbox. Use the other tools."
            )
        targets = [Path(str(words[-1])) for words in self._mounts]
        # Memory would hold the files of these two, where no cap sees them.
        words: list[object] = ["--bind", mkdtemp(dir=self._temporary), "/dev/shm"]
        if any(target.is_relative_to(_TMP) for target in targets):
            # No mount point may lie in the scratch folder, where a command could make it a link.
            words += ["--bind", mkdtemp(dir=self._temporary), _TMP]
        else:
            words += ["--symlink", SCRATCH, _TMP]
        if workspace and not any(target.is_relative_to(WORKSPACE) for target in targets):
            words += ["--symlink", workspace, WORKSPACE]
        words += ["--bind", scratch, SCRATCH]
        words += [word for mount in (*self._mounts, *self._masking()) for word in mount]
        words += ["--chdir", workspace or SCRATCH, "--remount-ro", "/dev", "--remount-ro", "/"]
        # As the first process ends only after all others, nothing writes once bubblewrap has ended.
        return [*bare(self._bwrap), *map(str, words), "--as-pid-1", "--"]

    def _mask(self, source: Path, target: Path) -> list[Path]:
        """Mask what is hidden in `source`, and return its paths relative to that."""
        top = os.path.join(os.path.realpath(source), "")
        inside = {Path(path.removeprefix(top)) for path in self._hidden if path.startswith(top)}
        outermost = sorted(path for path in inside if inside.isdisjoint(path.parents))
        self._masks |= {target / path: top / path for path in outermost}
        return outermost

    def _masking(self) -> Iterator[tuple[object, ...]]:
        for target, path in self._masks.items():
            if path.is_dir():
                yield "--tmpfs", target, "--remount-ro", target
            else:
                yield "--ro-bind", os.devnull, target
