"""Real copies of files that are not on this machine's disk, for programs that need them so."""

import os
from pathlib import Path

from jitney.agents.files.source import Entry, File, Folder
from jitney.agents.files.workspace import Workspace
from jitney.errors import ToolError


def copy_visible(workspace: Workspace, top: Path) -> None:
    """Bring `top` up to date with all the files that are not withheld, ignored ones too."""
    pending: list[Entry] = [Folder("")]
    withheld = set(workspace.withheld())
    wanted = set()
    try:
        top.mkdir(parents=True, exist_ok=True)
        while pending:
            if isinstance(item := pending.pop(), Folder):
                pending += workspace.children(item)
            elif isinstance(item, File) and item.path not in withheld:
                wanted.add(copy := top / item.path)
                if not copy.exists() or copy.stat().st_mtime_ns != item.mtime_ns:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(workspace.source.read(item.path))
                    os.utime(copy, ns=(item.mtime_ns, item.mtime_ns))
        for copy in top.rglob("*"):
            if copy not in wanted and copy.is_file():
                copy.unlink()
    except OSError as error:
        raise ToolError(f"The uploads cannot be copied for the shell: {error}.") from error
