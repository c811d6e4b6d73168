"""Telling that a worker has the workspace, and not just the empty place where it is mounted."""

import os
from typing import Any

from jitney.errors import UsageError


def with_workspace_noted(spec: dict[str, Any]) -> dict[str, Any]:
    dir = spec["access"]["dir"]
    return spec | {"has_files": bool(dir) and _has_files(dir)}


def check_workspace(spec: dict[str, Any]) -> None:
    dir = spec["access"]["dir"]
    if dir and not os.path.isdir(dir):
        problem = "is not a folder there"
    elif spec.get("has_files") and not _has_files(dir):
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
