"""What a run and its child runs changed in its workspace, as if one run had done it all."""

from collections import defaultdict
from itertools import pairwise

from jitney.memory_store.run.changes import Changes, FileChange
from jitney.memory_store.run.edits import StoredEdit
from jitney.memory_store.run.record import Record


class FamilyChanges(Changes):
    """The changes of a run, and of the descendants that work in its workspace. Making it blocks."""

    def __init__(self, record: Record) -> None:
        super().__init__(record.scope)
        self.runs = [record]
        """The run itself comes first."""
        self._places: dict[str, list[tuple[Record, str]]] = defaultdict(list)
        """By path: each run that changed the file, and the path that it has there."""
        for path in record.changes.paths():
            self._places[path].append((record, path))
        for run, folder in _sharing_workspace(record):
            self.runs.append(run)
            for path in run.changes.paths():
                if not path.startswith("/"):
                    self._places[folder + path].append((run, path))

    def paths(self) -> list[str]:
        return sorted(self._places)

    def of(self, path: str) -> FileChange | None:
        places = self._places.get(path, [])
        changes = {run: change for run, inner in places if (change := run.changes.of(inner))}
        if len(changes) < 2:
            return next((change._replace(path=path) for change in changes.values()), None)
        log: list[tuple[StoredEdit, Record]] = [
            (edit, run) for run, inner in places for edit in run.edits.logged(inner)
        ]
        log.sort(key=lambda entry: entry[0].time)
        in_order = [changes[run] for _, run in log] or [*changes.values()]
        return FileChange(
            path,
            in_order[0].original,
            in_order[-1].latest,
            [version for change in changes.values() for version in change.versions],
            is_mixed=any(first.new != second.old for (first, _), (second, _) in pairwise(log)),
        )

    def clear(self) -> None:
        with self.scope.write():
            for run in self.runs:
                run.changes.clear()


def _sharing_workspace(record: Record) -> list[tuple[Record, str]]:
    """The descendants whose workspace lies in the run's, each with the path that leads there."""
    run = record.state()
    if not (run.children and run.spec.access.dir):
        return []
    top = _as_folder(run.spec.access.dir)
    states = record.children.states([each.id for each in record.children.descendants()])
    folders = {each.id: _as_folder(dir) for each in states if (dir := each.spec.access.dir)}
    return [
        (record.relative(id), folder.removeprefix(top))
        for id, folder in folders.items()
        if folder.startswith(top)
    ]


def _as_folder(dir: str) -> str:
    return dir.rstrip("/") + "/"
