"""What the commands of one run share on this machine, and where those of each agent run."""

from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import NamedTuple

from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell import sandbox
from jitney.agents.tools.shell.folders import PREFIX, ProcessFolder, sweep
from jitney.agents.tools.shell.git_history import GitCopies
from jitney.agents.tools.shell.ignored import IgnoredFolder
from jitney.agents.tools.shell.inventory import Inventory
from jitney.agents.tools.shell.pool import CopyPool
from jitney.agents.tools.shell.working_copy import WorkingCopy
from jitney.memory_store.location import make_folder


class Site(NamedTuple):
    """The files that one agent's commands work on."""

    workspace: Workspace | None
    uploads: Workspace | None
    """Those beside the workspace."""
    outputs: Workspace | None
    folder: Path
    """Has what lasts from one command to the next. It is a draft's own, or else the run's."""
    is_guarded: bool
    """A person approves each change to the workspace."""

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    @property
    def kept(self) -> IgnoredFolder:
        return IgnoredFolder(self.folder / "ignored", self.folder / "removed.json")

    @property
    def is_private(self) -> bool:
        """Ignored files stay in `kept`, as they cannot go into a folder of the user's."""
        return bool(self.workspace and (self.workspace.draft or not self.workspace.root))

    @property
    def needs_copy(self) -> bool:
        return self.is_private or bool(self.workspace and self.workspace.writable)


class Workbench:
    """This process's folders for the commands of one run. Making one blocks, as do its methods.

    One thread at a time may use it. `run_folder` is this machine's for the run, in `store`.
    """

    def __init__(self, bwrap: str | None, run_folder: Path, store: Path) -> None:
        self.bwrap = bwrap
        self.store = store
        make_folder(store)
        run_folder.mkdir(parents=True, exist_ok=True)
        sweep([*store.glob(f"runs/*/{PREFIX}*"), *Path(gettempdir()).glob(f"{PREFIX}*")])
        # With no sandbox, tools would find the settings of the folders above, which may be the
        # user's project, and the store's rule to ignore all that is in it.
        self._own = ProcessFolder(run_folder if bwrap else Path(gettempdir()))
        self.folder = self._own.path
        self.pool = CopyPool(self.folder)
        self.git = GitCopies(self.folder, sandbox.bare(bwrap) if bwrap else None)
        self._latest: Inventory | None = None
        self._uploads: dict[bool, WorkingCopy] = {}
        self._overlays: dict[Path, bool] = {}

    def inventory(self, workspace: Workspace, kept: IgnoredFolder | None) -> Inventory:
        self._latest = Inventory(workspace, kept, self.store, self._latest)
        return self._latest

    def copy_of_uploads(self, uploads: Workspace) -> Path:
        """Commands only read it, so one serves all agents that have the same permissions."""
        if uploads.secrets not in self._uploads:
            self._uploads[uploads.secrets] = WorkingCopy(Path(mkdtemp(dir=self.folder)))
        copy = self._uploads[uploads.secrets]
        copy.touched()
        copy.fill(Inventory(uploads, None, self.store, None).entries, uploads.source)
        return copy.path

    def can_overlay(self, folder: Path) -> bool:
        if self.bwrap and folder not in self._overlays:
            self._overlays[folder] = sandbox.can_overlay(self.bwrap, folder, self.folder)
        return self._overlays.get(folder, False)

    def close(self) -> None:
        self._own.close()
