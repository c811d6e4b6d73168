"""The folders that concern one command, and the sandbox or the plain process made of them."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from jitney.agents.files.workspace import Workspace
from jitney.agents.tools.shell import environment, sandbox
from jitney.agents.tools.shell.git_history import GitCopies, GitCopy, Repository
from jitney.agents.tools.shell.inventory import Inventory
from jitney.agents.tools.shell.process import Launch
from jitney.agents.tools.shell.sandbox import CommandSandbox


@dataclass
class Places:
    """The folders of one command. Its methods block."""

    store: Path
    temporary: Path
    """Empty, and for this command alone."""
    scratch: Path
    kept: Path
    """Has the ignored files that are not the user's."""
    workspace: Workspace | None = None
    inventory: Inventory | None = None
    copy: Path | None = None
    """Where the inventory is laid out. With none, the command reads the user's own folder."""
    is_of_uploads: bool = False
    """The workspace is the run's uploads."""
    is_writable: bool = False
    writes_through: bool = False
    """Ignored files that are too large to copy are written in the user's own folder."""
    uploads: Path | None = None
    outputs: Path | None = None
    git: GitCopy | None = None
    """What stands in for `.git`. It is held here until the command ends."""
    written: list[Path] = field(default_factory=list)
    """The user's own folders in which the command can write."""

    @property
    def root(self) -> Path | None:
        return self.workspace.root if self.workspace else None

    def in_sandbox(self, bwrap: str, git: GitCopies, overlays: Callable[[Path], bool]) -> Launch:
        """`overlays` tells whether a folder can lie under another."""
        root = self.root
        home = sandbox.UPLOADS if self.is_of_uploads else sandbox.WORKSPACE
        home = sandbox.seen_at(root) if root else home
        withheld = self._withheld()
        hidden = [top / path for top in (root, self.kept) if top for path in withheld]
        path = environment.SYSTEM_PATH
        named = {}
        outer = active = environment.active_environment()
        if active:
            if root and active.resolve().is_relative_to(root):
                active = home / active.resolve().relative_to(root)
                outer = None
            path = f"{active}/bin:{path}"
            named["VIRTUAL_ENV"] = active
        if outer and not (self.workspace and self.workspace.secrets):
            hidden += environment.activation_scripts(outer)
        box = CommandSandbox(bwrap, self.temporary, [*hidden, self.store])
        box.show(environment.python_folders(outer), beside=home)
        if source := self.copy or root:
            box.bind(source, home, writable=self.is_writable)
        if self.inventory:
            self._mount_large(box, self.inventory, home, overlays)
        if root and (repository := Repository.of(root)):
            self._mount_git(box, repository, git, home, withheld)
        if self.uploads:
            box.bind(self.uploads, sandbox.UPLOADS)
        if self.uploads or self.is_of_uploads:
            named["UPLOADS"] = sandbox.UPLOADS
        if self.outputs:
            box.bind(self.outputs, sandbox.OUTPUTS, writable=True)
            named["OUTPUTS"] = sandbox.OUTPUTS
        argv = box.argv(self.scratch, home if source else None)
        return Launch(argv, Path("/"), environment.variables(path, sandbox.SCRATCH, named))

    def unconfined(self, git: GitCopies) -> Launch:
        """With nothing to mount them, links lead to the folders that are not copied."""
        root = self.root
        folders = {"UPLOADS": self.copy if self.is_of_uploads else self.uploads}
        folders["OUTPUTS"] = self.outputs
        if self.inventory and self.copy:
            folders["GIT_CEILING_DIRECTORIES"] = self.copy.parent
            for path in self.inventory.large:
                self.inventory.link(path, self._layers(path)[-1])
            if root and (repository := Repository.of(root)):
                self.git = git.current(repository, ())
                self.inventory.link(".git", self.git.folder)
        named = {name: folder for name, folder in folders.items() if folder}
        path = os.environ.get("PATH", environment.SYSTEM_PATH)
        variables = environment.variables(path, self.scratch, named)
        if root and self.copy and (active := environment.active_environment()):
            # Else an editable install would import the user's files, not the command's.
            inner = [str(self.copy / each) for each in environment.editable_folders(active, root)]
            variables |= {"PYTHONPATH": os.pathsep.join(inner)} if inner else {}
        return Launch([], self.copy or self.scratch, variables)

    def _withheld(self) -> list[str]:
        if self.inventory:
            return self.inventory.withheld
        return self.workspace.withheld() if self.workspace else []

    def _layers(self, folder: str) -> list[Path]:
        """The real folders that make up a large one, the user's first."""
        tops = filter(None, (self.root, self.kept))
        return [path for top in tops if (path := top / folder).is_dir() and path.resolve() == path]

    def _mount_large(
        self,
        box: CommandSandbox,
        inventory: Inventory,
        home: Path,
        overlays: Callable[[Path], bool],
    ) -> None:
        assert self.copy and self.workspace
        may_keep = self.workspace.writable
        for path, top in inventory.take_large_files().items():
            is_ignored = bool(inventory.ignored.top(path, is_folder=False))
            is_open = may_keep if Path(top) == self.kept else self.writes_through and is_ignored
            box.bind(Path(top, path), home / path, writable=is_open)
        for path in sorted(inventory.large):
            layers = self._layers(path)
            own = self.kept / path
            if self.writes_through:
                box.bind(layers[0], home / path, writable=True)
                self.written.append(layers[0])
            elif layers == [own]:
                box.bind(own, home / path, writable=may_keep)
            elif self.is_writable and own.resolve() == own and overlays(layers[0]):
                changes = own if may_keep else Path(mkdtemp(dir=self.temporary))
                changes.mkdir(parents=True, exist_ok=True)
                below = [layer for layer in layers if layer != changes]
                box.overlay([*below, self.copy / path], changes, home / path)
            else:
                box.bind(layers[0], home / path)

    def _mount_git(
        self,
        box: CommandSandbox,
        repository: Repository,
        git: GitCopies,
        home: Path,
        withheld: list[str],
    ) -> None:
        """`.git` is always read-only, as git would later run a changed hook outside the sandbox."""
        assert self.root and self.workspace
        is_worktree = repository.own != repository.common
        if self.workspace.secrets:
            box.substitute(self.root / ".git", home / ".git")
            box.show([repository.common] if is_worktree else [], beside=home)
            return
        self.git = git.current(repository, withheld)
        if is_worktree:
            pointer = self.temporary / "git"
            pointer.write_text(f"gitdir: {sandbox.GIT}\n")
            box.substitute(self.git.folder, sandbox.GIT)
            box.substitute(pointer, home / ".git")
        else:
            box.substitute(self.git.folder, home / ".git")
