"""One command's folders, from laying them out to keeping what the command wrote in them."""

import os
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from jitney.agents.files import disk
from jitney.agents.files.paths import printable
from jitney.agents.files.source import File
from jitney.agents.files.uploads import Uploads
from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell import sandbox
from jitney.agents.tools.shell.caps import CommandCaps, Gauge
from jitney.agents.tools.shell.folders import remove
from jitney.agents.tools.shell.ignored import IgnoredFolder
from jitney.agents.tools.shell.inventory import FileState, Inventory
from jitney.agents.tools.shell.places import Places
from jitney.agents.tools.shell.process import Launch
from jitney.agents.tools.shell.read_back import CommandChanges
from jitney.agents.tools.shell.tracked import tracked_files
from jitney.agents.tools.shell.workbench import Site, Workbench
from jitney.agents.tools.shell.working_copy import WorkingCopy
from jitney.errors import Conflict, ToolError
from jitney.memory_store.run.edits import Edit


class CommandFolders:
    """The folders of one command, which `close` gives back. Its methods block.

    A check runs on a copy even of a read-only workspace, and nothing in that copy is kept.
    """

    def __init__(self, bench: Workbench, site: Site, *, is_check: bool) -> None:
        self._bench = bench
        self._site = site
        self._is_check = is_check
        self._held = ExitStack()
        self._copies: dict[str, WorkingCopy] = {}

    def open(self, caps: CommandCaps) -> tuple[Launch, Gauge]:
        try:
            launch = self._lay_out()
        except OSError as error:
            raise ToolError(f"The command's folders cannot be made: {error}.") from error
        places = self._places
        own = [places.temporary, places.scratch, *places.written]
        own += [copy.path for copy in self._copies.values()]
        own += [places.kept] if places.kept.exists() else []
        return launch, Gauge(caps, list(dict.fromkeys(own)))

    @property
    def git_problem(self) -> str:
        return self._places.git.problem if self._places.git else ""

    @property
    def may_keep(self) -> bool:
        return self._places.is_writable and not self._is_check

    def keep(self) -> list[Edit]:
        """Keep what the command wrote. Returns the edits that are still to be applied.

        Raises ToolError, with the workspace as it was, if that cannot be done.
        """
        if self._is_check:
            with suppress(ToolError):  # the copies are then not used again
                for copy in self._copies.values():
                    copy.touched()
            return []
        touched = {name: copy.touched() for name, copy in self._copies.items()}
        site = self._site
        places = self._places
        changes = None
        if places.copy and places.inventory and site.workspace:
            bare = sandbox.bare(self._bench.bwrap) if self._bench.bwrap else []
            tracked = partial(tracked_files, places.root, places.temporary, bare)
            changes = CommandChanges(
                places.copy,
                places.inventory,
                touched["workspace"],
                tracked,
                is_guarded=site.is_guarded,
            )
            if changes.edits and not site.workspace.writable:
                raise ToolError("The workspace is read-only. The user can pass --allow write.")
        if places.outputs and site.outputs:
            _save_outputs(places.outputs, touched["outputs"], site.outputs)
        if not (changes and places.copy and site.workspace and site.workspace.writable):
            return []
        try:
            if site.workspace.draft and changes.edits:
                site.workspace.draft.record(changes.edits)
        except Conflict as conflict:
            raise ToolError(_why_refused(conflict, changes)) from None
        self._keep_ignored(places.copy, changes)
        return [] if site.workspace.draft else changes.edits

    def remove_written(self, gauge: Gauge) -> None:
        """Free the space that a runaway command took in the folders that outlast it."""
        for path, _ in gauge.written([self._places.scratch, self._places.kept]):
            with suppress(OSError):
                os.unlink(path)

    def close(self) -> None:
        self._held.close()

    def _lay_out(self) -> Launch:
        bench = self._bench
        site = self._site
        workspace = site.workspace
        temporary = Path(mkdtemp(dir=bench.folder))
        self._held.callback(remove, temporary)
        scratch = Path(mkdtemp(dir=temporary)) if self._is_check else site.scratch
        scratch.mkdir(parents=True, exist_ok=True)
        places = self._places = Places(bench.store, temporary, scratch, site.kept.path, workspace)
        places.uploads = bench.copy_of_uploads(site.uploads) if site.uploads else None
        if site.outputs:
            places.outputs = self._borrow("outputs")
            entries = Inventory(site.outputs, None, bench.store, None).entries
            self._copies["outputs"].fill(entries, site.outputs.source)
        if workspace and (self._is_check or site.needs_copy or not bench.bwrap):
            places.copy = self._borrow("workspace")
            places.inventory = bench.inventory(workspace, site.kept if site.is_private else None)
            bottom = workspace.draft.bottom if workspace.draft else workspace.source
            places.is_of_uploads = isinstance(bottom, Uploads)
            places.is_writable = workspace.writable or self._is_check
            places.writes_through = workspace.writable and not (site.is_private or site.is_guarded)
        if bench.bwrap:
            launch = places.in_sandbox(bench.bwrap, bench.git, bench.can_overlay)
        else:
            launch = places.unconfined(bench.git)
        if workspace and places.inventory:
            inventory = places.inventory
            self._copies["workspace"].fill(inventory.entries, workspace.source, inventory.dates)
        return launch

    def _borrow(self, tree: str) -> Path:
        self._copies[tree] = self._held.enter_context(self._bench.pool.lent(tree))
        return self._copies[tree].path

    def _keep_ignored(self, copy: Path, changes: CommandChanges) -> None:
        root = self._places.root
        folder = IgnoredFolder(root) if root and not self._site.is_private else self._site.kept
        try:
            folder.take(copy, changes.written, changes.removed)
            for path in changes.adopted:
                (self._site.kept.path / path).unlink(missing_ok=True)
        except OSError as error:
            raise ToolError(f"An ignored file that it wrote cannot be kept: {error}.") from error


def _why_refused(conflict: Conflict, changes: CommandChanges) -> str:
    for folder in conflict.paths:
        if any(path.startswith(f"{folder}/") for path in changes.removed):
            return (
                f"It put a file in place of the folder {printable(folder)}, which holds ignored "
                "files of the user's. A draft cannot remove those, so give the file another name."
            )
    paths = ", ".join(map(printable, conflict.paths[:10]))
    return f"Somebody else changed {paths} meanwhile. Run it again."


def _save_outputs(copy: Path, touched: Mapping[str, FileState | None], outputs: Workspace) -> None:
    files = [path for path, state in touched.items() if state and not state.is_folder]
    for path, state in touched.items():
        if state and not (state.is_folder or stat.S_ISREG(state.mode)):
            raise ToolError(f"{sandbox.OUTPUTS}/{printable(path)} must be a plain file.")
    # Removals come first, as a file and a folder may have changed places.
    for path in sorted(touched.keys() - files):
        if type(outputs.source.stat(path)) is File:
            _save_output(outputs, path, None)
    for path in files:
        _save_output(outputs, path, disk.read(copy, path))


def _save_output(outputs: Workspace, path: str, data: bytes | None) -> None:
    real = outputs.destination(path)

    def replace(old: bytes | None) -> bytes | None:
        if data not in (None, old) and outputs.source.is_of_another(real):
            raise ToolError("use the edit tool.")
        return data

    outputs.update(real, replace)
