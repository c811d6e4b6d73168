"""A run's workspace, as every worker must find it."""

import os
from dataclasses import replace
from pathlib import Path

from jitney.agents.files.bucket import is_bucket
from jitney.errors import UsageError
from jitney.memory_store.run.spec import RunSpec


def workspace_under(above: str | None, dir: str | os.PathLike[str] | None) -> str | None:
    """A child's workspace. A relative path lies in its parent's, as workers start anywhere."""
    if dir is None:
        return None
    dir = os.fspath(dir)
    if above is None or is_bucket(dir) or Path(dir).expanduser().is_absolute():
        return dir
    if is_bucket(above):
        joined = "/".join([above.rstrip("/"), *Path(dir).parts])
        is_inside = ".." not in Path(dir).parts
    else:
        joined = os.path.realpath(Path(above, dir))
        is_inside = Path(joined).is_relative_to(above)
    if not is_inside:
        raise UsageError(
            f"The child's workspace {dir!r:.200} leads out of its parent's. To give it another "
            "folder, give the whole path."
        )
    return joined


def with_workspace_noted(spec: RunSpec) -> RunSpec:
    return replace(spec, has_files=bool(spec.access.dir and _has_files(spec.access.dir)))


def check_workspace(spec: RunSpec) -> None:
    """Raise UsageError if this worker has only the empty place where it is to be mounted."""
    dir = spec.access.dir
    if is_bucket(dir):
        return
    if dir and not os.path.isdir(dir):
        problem = "is not a folder there"
    elif dir and spec.has_files and not _has_files(dir):
        problem = "shows no files there, though it did where the run was started"
    else:
        return
    raise UsageError(f"The workspace {dir} {problem}. Put it at the same path on every worker.")


def _has_files(dir: str) -> bool:
    try:
        with os.scandir(dir) as entries:
            return any(entries)
    except OSError:
        return False
