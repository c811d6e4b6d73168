"""A run as plain files, which either kind of store can take in.

The manifest is written last and holds each table's checksum.
"""

import base64
import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from jitney.errors import UsageError
from jitney.memory_store import upgrades
from jitney.memory_store.codec import Damaged, encode, pack, unpack
from jitney.memory_store.db import schema
from jitney.memory_store.db.database import PAGE, Database, Row, each_row, insert
from jitney.memory_store.db.sqlite import Sqlite
from jitney.memory_store.family import parent_of, root_of
from jitney.memory_store.location import PRIVATE
from jitney.memory_store.run.contents import PIECES_A_QUERY
from jitney.memory_store.run.files import copy_to_disk
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import STATUSES, RunState
from jitney.memory_store.store import Store, check_id, check_stored_id
from jitney.memory_store.tenants import check_tenant

MANIFEST = "manifest.json"
CHILDREN = "children"
"""The folder with an archive of each child run, numbered from 0."""
UNFINISHED = ".unfinished-export"
"""Marks a folder that an export is filling, so that the next may clear what a killed one left."""
_AGENT_ID = r"[\w-]{1,80}(/[\w-]{1,80})*"
_OPTIONAL = {"reason", "answer", "max_tokens", "deadline", "result", "started", "ended"}
_OPTIONAL |= {"seq", "data", "bill", "value", "decision", "detail"}
_OPTIONAL |= {"sent", "original", "latest", "due", "doubted"}


def export_run(store: Store, id: str, folder: Path) -> RunState:
    """Write the run and its children as they stand at one moment, even while they go on."""
    if store.get(id).parent:
        raise UsageError(f"Run {id} is a child, and goes with its parent. Export {root_of(id)}.")
    with _writing(folder), store.db.snapshot():
        _export(store, id, folder)
        return store.get(id)


def _export(store: Store, id: str, folder: Path) -> None:
    record = store.record(id)
    for number, child in enumerate(record.children.all()):
        _export(store, child.id, _new_child_folder(folder, number))
    for path, text in record.findings.scan():
        (folder / "findings").mkdir(PRIVATE, exist_ok=True)
        copy_to_disk(folder / "findings", path, text)
    _write_tables(store.db, id, folder)


def _new_child_folder(folder: Path, number: int) -> Path:
    (folder / CHILDREN).mkdir(PRIVATE, exist_ok=True)
    (child := folder / CHILDREN / str(number)).mkdir(PRIVATE)
    return child


@contextmanager
def open_archive(folder: Path) -> Iterator["Archive"]:
    """An export in today's format. All of it is checked before any store is touched."""
    archive = Archive(folder)
    if archive.version == len(upgrades.MIGRATIONS):
        yield archive
        return
    with TemporaryDirectory(prefix="jitney-import-") as scratch:
        archive.upgrade_into(Path(scratch))
        yield Archive(Path(scratch), name=folder)


class Archive:
    """An exported run, checked against the tables of its format. Errors call it by `name`."""

    def __init__(self, folder: Path, name: Path | None = None, parent: str | None = None) -> None:
        self._folder = folder
        self._name = name or folder
        if not (folder / MANIFEST).is_file():
            raise UsageError(f"{folder} has no {MANIFEST}. Name a folder from `jitney export`.")
        with self.reading():
            manifest = json.loads((folder / MANIFEST).read_bytes())
            self.version = int(manifest["format"])
            _expect(self.version > 0, f"there is no format {self.version}")
        if self.version > len(upgrades.MIGRATIONS):
            raise UsageError(
                f"The archive has format {self.version}, and this jitney reads up to "
                f"{len(upgrades.MIGRATIONS)}. Upgrade jitney."
            )
        self._tables = _tables(self.version)
        with self.reading():
            for file, checksum in _checksums(folder, self._tables).items():
                _expect(manifest["sha256"][file] == checksum, f"{file} has changed")
            for table in self._tables:
                self._check_keys(table)
            if "pieces" in self._tables:
                self._check_contents()
            [self._row] = self._rows("runs")
            id = self._row["id"]
            (check_stored_id if parent else check_id)(id)
            _expect(self._row.get("parent") == parent == parent_of(id), f"{id} is out of place")
        places = (Path(CHILDREN, str(number)) for number in range(self._row.get("children") or 0))
        self.children = [Archive(folder / place, self._name / place, id) for place in places]

    def family(self) -> list["Archive"]:
        """This one, and those of its run's descendants."""
        return [self, *(each for child in self.children for each in child.family())]

    @cached_property
    def run(self) -> RunState:
        with self.reading():
            run = RunState.of(self._row)
            if run.tenant is not None:
                check_tenant(run.tenant)
            _expect(run.status in STATUSES, "the run has no known status")
            _expect(run.spec, "the run has no spec")
            return run

    def upgrade_into(self, folder: Path) -> None:
        """Write the run in today's format. It passes through a store, which is migrated."""
        path = folder / "store.db"
        with closing(Sqlite(path, upgrades.MIGRATIONS[: self.version])) as old, old.transaction():
            self._insert_rows(old)
        with closing(Sqlite(path, upgrades.MIGRATIONS)) as new, self.reading():
            _write_tables(new, self._row["id"], folder)
        for number, child in enumerate(self.children):
            child.upgrade_into(_new_child_folder(folder, number))

    def import_into(self, store: Store) -> RunState:
        """A run that was active, or has a timer, comes in stopped: no worker takes it unasked."""
        record = store.record(self.run.id)
        with store.db.transaction(record.id):
            if store.find(record.id):
                raise UsageError(
                    f"The store has a run {record.id} already. Delete it, or use another store."
                )
            family = self.family()
            for archive in family:
                archive._insert_rows(store.db)
            for archive in reversed(family):
                archive._stop_and_restore(store.record(archive.run.id))
            return record.state()

    def _stop_and_restore(self, record: Record) -> None:
        if record.state().can_be_taken:  # a child's stop may have woken it
            record.scope.update_run(cancelling=0)
            record.status.settle("stopped", f"It was exported while {self.run.status}.")
        record.findings.restore_copies([row["path"] for row in record.findings.listing()])

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Whatever is not as an export leaves it is damage."""
        try:
            yield
        except (
            OSError,
            ValueError,
            LookupError,
            TypeError,
            OverflowError,
            RecursionError,
            Damaged,
        ) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise UsageError(
                f"The archive {self._name} is damaged: {cause:.200}. Export the run again."
            ) from error

    def _insert_rows(self, db: Database) -> None:
        with self.reading():
            for name in self._tables:
                owner = {} if name == "runs" else {"run": self._row["id"]}
                for row in self._rows(name):
                    insert(db, name, row | owner)

    def _rows(self, name: str) -> Iterator[Row]:
        """The names of the columns are ours, never the archive's."""
        table = self._tables[name]
        columns = {c: kind for c, kind in table.columns.items() if c != "run"}
        optional = _OPTIONAL | table.added
        with (self._folder / f"{name}.jsonl").open("rb") as file:
            for line in file:
                given = json.loads(line.decode(errors="surrogatepass"))
                _expect(set(given) == set(columns), f"{name}.jsonl has the wrong columns")
                row: Row = {
                    c: None if given[c] is None and c in optional else _stored(c, kind, given[c])
                    for c, kind in columns.items()
                }
                if name == "agents":  # its id becomes the path of its finding
                    _expect(re.fullmatch(_AGENT_ID, row["id"]), f"{row['id']!r} is no agent's id")
                if name == "files":
                    path = row["path"]
                    is_finding = row["folder"] == "findings"
                    is_safe = not is_finding or re.fullmatch(rf"{_AGENT_ID}\.md", path)
                    _expect(is_safe, f"{path!r} is no finding's path")
                    _expect(isinstance(given["data"], str), f"{path!r} holds no text")
                if name in ("uploads", "outputs"):  # a copy is saved at this path
                    is_inside = {"", ".", ".."}.isdisjoint(row["path"].split("/"))
                    _expect(is_inside, f"{row['path']!r} is no {name[:-1]}'s path")
                yield row

    def _check_contents(self) -> None:
        sizes = Counter[str]()
        for piece in self._rows("pieces"):
            sizes[piece["content"]] += len(piece["data"] or b"")
        for upload in self._rows("uploads"):
            is_whole = upload["content"] and sizes[upload["content"]] == upload["size"]
            _expect(is_whole, f"the upload {upload['path']!r} is not all there")

    def _check_keys(self, name: str) -> None:
        seen = set()
        for row in self._rows(name):
            for number, columns in enumerate(self._tables[name].unique):
                key = (number, *(row[column] for column in columns if column != "run"))
                _expect(None in key or key not in seen, f"{name}.jsonl has a row twice")
                seen.add(key)


def _stored(column: str, kind: type, value: object) -> object:
    if kind is bytes and value is not None:
        return pack(value)
    if kind is schema.Binary and isinstance(value, str):
        return base64.b64decode(value, validate=True)
    if isinstance(value, str):
        fits = kind is str and not re.search("[\0\ud800-\udfff]", value)
    else:
        fits = type(value) is kind is float or (
            type(value) is int and kind in (int, float) and abs(value) < 2**63
        )
    _expect(fits, f"{column} cannot be {value!r:.40}")
    return value


def _exported(kind: type, value: Any, run: str, what: str) -> object:
    if kind is schema.Binary and value is not None:
        return base64.b64encode(value).decode()
    return unpack(value, run, what) if kind is bytes else value


def _tables(version: int | None = None) -> dict[str, schema.Table]:
    """The tables that an archive of this format holds."""
    names = {"runs", *upgrades.run_tables(version)} - {"leases"}
    tables = {name: table for name, table in upgrades.tables(version).items() if name in names}
    tables["events"].columns.pop("position", None)  # each store gives its own
    return tables


def _write_tables(db: Database, run: str, folder: Path) -> None:
    for name in _tables():
        with _new_file(folder / f"{name}.jsonl") as file:
            for row in _stored_rows(db, name, run):
                file.write(encode(json.dumps(row, ensure_ascii=False)) + b"\n")
    manifest = {"format": len(upgrades.MIGRATIONS), "sha256": _checksums(folder, _tables())}
    with _new_file(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=2).encode())


def _new_file(path: Path) -> BinaryIO:
    """A file for its owner alone, as the folder may be one that others can read."""
    path.touch(0o600)
    return path.open("wb")


def _stored_rows(db: Database, name: str, run: str) -> Iterator[Row]:
    table = _tables()[name]
    owner, *key = table.unique[0]
    columns = {column: kind for column, kind in table.columns.items() if column != "run"}
    page = PIECES_A_QUERY if name == "pieces" else PAGE
    for row in each_row(db, name, key or [owner], within={owner: run}, page=page):
        yield {
            column: _exported(kind, row[column], run, f"a row of {name}")
            for column, kind in columns.items()
        }


def _checksums(folder: Path, tables: Iterable[str]) -> dict[str, str]:
    checksums = {}
    for path in (folder / f"{name}.jsonl" for name in tables):
        _expect(path.is_file(), f"{path.name} is missing")
        with path.open("rb") as file:
            checksums[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return checksums


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    """Fill a folder that is new or empty, and leave nothing in it on a failure."""
    try:
        folder.mkdir(PRIVATE, parents=True, exist_ok=True)
        if (folder / UNFINISHED).exists():
            _clear(folder)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Name a new folder.")
        (folder / UNFINISHED).touch()
        try:
            yield
        except BaseException:
            _clear(folder)
            raise
        (folder / UNFINISHED).unlink()
    except OSError as error:
        raise UsageError(f"{folder} cannot be written: {error}. Name another folder.") from error


def _clear(folder: Path) -> None:
    """Remove what an export writes, and nothing else."""
    for name in ("findings", CHILDREN):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in (*(f"{table}.jsonl" for table in _tables()), MANIFEST, UNFINISHED):
        (folder / name).unlink(missing_ok=True)
