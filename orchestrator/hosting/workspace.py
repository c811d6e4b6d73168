"""Telling that a worker has the workspace, and not just the empty place where it is mounted."""

import os
from dataclasses import replace

from jitney.agents.files.bucket import is_bucket
from jitney.errors import UsageError
from jitney.memory_store.run.spec import RunSpec


def with_workspace_noted(spec: RunSpec) -> RunSpec:
    return replace(spec, has_files=bool(spec.access.dir and _has_files(spec.access.dir)))


def check_workspace(spec: RunSpec) -> None:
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
