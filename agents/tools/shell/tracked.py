"""The files that git tracks. A `.gitignore` that lists one of them does not make it ignored."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from jitney.agents.tools.shell.environment import SYSTEM_PATH
from jitney.agents.tools.shell.git_history import MAX_SECONDS, Repository, copy_parts
from jitney.errors import ToolError
from jitney.log import log


def tracked_files(root: Path | None, temporary: Path, sandbox: Sequence[str]) -> set[str]:
    """Those under `root`, which may lie anywhere in a repository. It blocks.

    git reads a copy of the index, as the repository's own settings could name programs to run.
    """
    tops = (root, *root.parents) if root else ()
    top = next((folder for folder in tops if os.path.lexists(folder / ".git")), None)
    if not (root and top and (repository := Repository.of(top))):
        return set()
    try:
        with TemporaryDirectory(dir=temporary) as copy:
            copy_parts(repository, Path(copy))
            start = [*sandbox, "--ro-bind", copy, copy, "--"] if sandbox else []
            listed = subprocess.run(
                [*start, "git", f"--git-dir={copy}", "ls-files", "-z"],
                env={"PATH": SYSTEM_PATH},
                cwd="/",
                capture_output=True,
                check=True,
                timeout=MAX_SECONDS,
            ).stdout
    except (OSError, ToolError, subprocess.SubprocessError) as error:
        log.warning("git index unread", cause=str(error))
        return set()
    prefix = "".join(f"{name}/" for name in root.relative_to(top).parts)
    paths = map(os.fsdecode, listed.split(b"\0")[:-1])
    return {path.removeprefix(prefix) for path in paths if path.startswith(prefix)}
