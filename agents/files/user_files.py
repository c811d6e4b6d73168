"""The user's files in an agent's tree, by the paths that edits have."""

from contextlib import AbstractContextManager, nullcontext

from jitney.agents.files.disk import Disk
from jitney.agents.files.source import Source
from jitney.agents.files.tree import Tree
from jitney.memory_store.run.edits import NEW_FILE, Edit, Version


class UserFiles:
    """The sources of the workspace and of the uploads beside it, as one. Nothing is withheld."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree

    def place(self, path: str) -> tuple[Source, str]:
        """The source that has a path, and the path within it."""
        if path.startswith("/") and (place := self._tree.mounted(path)):
            return place[0].source, place[1]
        assert self._tree.workspace
        return self._tree.workspace.source, path

    def locked(self) -> AbstractContextManager[None]:
        """A lock that keeps other runs from writing to the workspace, if that is a folder."""
        source = self._tree.workspace and self._tree.workspace.source
        return source.locked() if isinstance(source, Disk) else nullcontext()

    def version(self, path: str) -> Version | None:
        source, inner = self.place(path)
        return source.version(inner)

    def mode(self, path: str) -> int | None:
        source, inner = self.place(path)
        return source.mode(inner)

    def paths_in(self, folder: str) -> list[str]:
        source, inner = self.place(folder)
        return [folder.removesuffix(inner) + path for path in source.paths_in(inner)]

    def check_edit(self, edit: Edit) -> None:
        source, inner = self.place(edit.path)
        source.check_edit(edit._replace(path=inner))

    def as_kept(self, edit: Edit) -> Edit | None:
        """What is left of an edit where there are no modes or folders, as in a bucket."""
        if self.place(edit.path)[0].root:
            return edit
        new = edit.new and Version(edit.new.data, NEW_FILE)
        return None if edit.is_of_folder or new == edit.old else edit._replace(new=new)

    def swap(self, edit: Edit) -> bool:
        source, inner = self.place(edit.path)
        return source.swap(edit._replace(path=inner))
