"""The guest, built once into the user's cache: CPython for WebAssembly, compiled for this machine.

It is native code, so it is kept where only its user can write, and never in a store.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from jitney.agents.programs import runner
from jitney.errors import UsageError
from jitney.log import log
from jitney.memory_store.codec import digest

_SOURCES = Path(__file__).with_name("guest")
_TOOLS = ("componentize-py", "wasmtime")
_PACKAGES = {
    "openpyxl": "openpyxl",
    "et_xmlfile": "et-xmlfile",
    "yaml": "pyyaml",
    "dateutil": "python-dateutil",
    "tzdata": "tzdata",
}
"""The distribution of each module that is copied into the guest."""
if find_spec("six"):  # older releases of dateutil need it, and bring it
    _PACKAGES["six"] = "six"
_CHECKSUM = "checksum"
_WITHOUT = "Or leave python out of the agent's builtin_tools."


class Guest(NamedTuple):
    """A build that has been checked."""

    folder: Path
    stamp: tuple[int, ...]
    """Changes if its compiled code is replaced or written to."""


_checked: set[Guest] = set()


def checked_guest() -> Guest | None:
    """The guest, if this process has checked it and it is unchanged. It is quick."""
    guest = _found(_folder())
    return guest if guest in _checked else None


def prepare() -> Guest:
    """The guest, which is built if the cache lacks it or has a damaged one. It blocks."""
    folder = _folder()
    if not (checked_guest() or _is_whole(folder)):
        try:
            folder.parent.mkdir(0o755, parents=True, exist_ok=True)
            log.warning("preparing Python for programs, once; it takes about half a minute")
            with FileLock(f"{folder}.lock"):
                if not _is_whole(folder):
                    _build(folder)
        except OSError as error:
            raise UsageError(
                f"The python tool cannot keep its interpreter in {folder.parent}: "
                f"{error.strerror or error}. Set XDG_CACHE_HOME to a folder that you can write to, "
                f"or run `jitney prepare` when you build the image. {_WITHOUT}"
            ) from error
    guest = _found(folder)
    assert guest
    _checked.add(guest)
    return guest


def script_command(*arguments: object) -> list[str]:
    """The command that starts the runner. Only the place of wasmtime is passed on to it."""
    return [sys.executable, "-P", runner.__file__, *map(str, arguments)]


def script_environment() -> dict[str, str]:
    """All that the runner and the builder need: no key, and where this process found them."""
    places = {str(_location(name).parent) for name in ("wasmtime", "componentize_py")}
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(sorted(places))}


def _folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home).absolute() / "jitney" / f"python-{_key()}"


@cache
def _key() -> str:
    """A digest of all that the guest is built from."""
    try:
        versions = [metadata.version(name) for name in (*_TOOLS, *_PACKAGES.values())]
    except metadata.PackageNotFoundError as error:
        raise UsageError(
            f"The python tool needs {error.name}, which is not installed. It has wheels for Linux "
            f"and macOS on x86-64 and ARM64, and this is {sys.platform} on {platform.machine()}. "
            f"If that is one of them, install jitney again. {_WITHOUT}"
        ) from None
    sources = [*sorted(_SOURCES.glob("*.py")), _SOURCES / "world.wit", Path(runner.__file__)]
    texts = [file.read_text(encoding="utf-8") for file in sources]
    return digest([sys.platform, platform.machine(), versions, texts])[:16]


def _found(folder: Path) -> Guest | None:
    with suppress(OSError):
        status = (folder / runner.COMPILED).stat()
        return Guest(folder, (status.st_ino, status.st_size, status.st_ctime_ns))
    return None


def _is_whole(folder: Path) -> bool:
    """It is as it was built, and nobody else could have changed it."""
    with suppress(OSError):
        for status in (folder.stat(), (folder / runner.COMPILED).stat()):
            if status.st_uid not in (0, os.getuid()) or status.st_mode & 0o022:
                return False
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder)
    return False


def _checksum(folder: Path) -> bytes:
    total = 0
    for place, _, names in sorted(os.walk(folder)):
        for name in sorted(set(names) - {_CHECKSUM}):
            with open(f"{place}/{name}", "rb", buffering=0) as file:
                while chunk := file.read(2**18):
                    total = zlib.crc32(chunk, total)
    return b"%08x" % total


def _build(folder: Path) -> None:
    """It is made beside its place and then moved there, so no process sees a part of it."""
    for abandoned in folder.parent.glob(f"{folder.name}.*.tmp"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(".tmp", f"{folder.name}.", folder.parent) as temporary:
        work = Path(temporary)
        new = work / "new"
        packages = work / "new" / "packages"
        unused = shutil.ignore_patterns("__pycache__", "*.so")
        for name, source in {"_jitney": _SOURCES, **{n: _location(n) for n in _PACKAGES}}.items():
            if source.is_dir():
                shutil.copytree(
                    source, packages / name, ignore=unused, copy_function=shutil.copyfile
                )
            else:
                shutil.copyfile(source, packages / source.name)
        log.warning("preparing Python for programs", step="1 of 2: building")
        builder = [sys.executable, "-P", "-c", "import componentize_py; componentize_py.script()"]
        world = ["-d", str(_SOURCES / "world.wit"), "-w", "sandbox"]
        app = ["componentize", "_jitney.main", "-p", str(packages), "-o", "guest.wasm"]
        _run([*builder, *world, *app], work)
        (packages / "python").rename(new / "python")
        log.warning("preparing Python for programs", step="2 of 2: compiling")
        _run(script_command("compile", "guest.wasm", new), work)
        (new / _CHECKSUM).write_bytes(_checksum(new))
        for path in (new, *new.rglob("*")):  # an image's user may not be the one who built it
            path.chmod(0o755 if path.is_dir() else 0o644)
        if folder.exists():
            folder.rename(work / "damaged")
        new.rename(folder)


def _run(command: list[str], work: Path) -> None:
    # The builder would search all the packages of whichever environment it finds.
    (work / "empty/lib/site-packages").mkdir(parents=True, exist_ok=True)
    environment = script_environment() | {"VIRTUAL_ENV": str(work / "empty"), "TMPDIR": str(work)}
    done = subprocess.run(
        command, cwd=work, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-1_500:]
        raise UsageError(
            f"The python tool's interpreter could not be built in {work.parent} (status "
            f"{done.returncode}). It needs 300 MB of disk and 1 GB of memory. {_WITHOUT}\n{said}"
        )


def _location(module: str) -> Path:
    """The folder of a package, or the file of a module. Neither is imported."""
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
