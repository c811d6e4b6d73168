"""The full-text index: a cache of FTS5 tables, one SQLite file for each folder that is searched.

It holds terms, not text, and ranks nothing but single tables. Whoever uses a file holds its lock,
so one process builds while the others wait, and a damaged file can be replaced safely.
"""

import fcntl
import hashlib
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from jitney.errors import StoreError

T = TypeVar("T")
Table = Literal["chunks", "texts", "names", "paths"]

UNUSED_SECONDS = 30 * 24 * 3600
COLUMNS: dict[Table, str] = {
    "chunks": "title, body",
    "texts": "title, body",
    "names": "title, name unindexed",
    "paths": "title",
}
TITLE_WEIGHT = 3.0


class Passage(NamedTuple):
    """Lines of an indexed file, at most 256. It is packed into a row's id, to save look-ups."""

    file: int
    start: int
    end: int

    def pack(self) -> int:
        return self.file << 32 | self.start << 8 | self.end - self.start

    @classmethod
    def unpack(cls, row: int) -> "Passage":
        start = row >> 8 & 0xFFFFFF
        return cls(row >> 32, start, start + (row & 0xFF))


class Known(NamedTuple):
    """The index's memory of a file. An empty `stamp` matches no file."""

    id: int
    stamp: str
    digest: str
    scans: tuple[int, ...] = ()
    """Its pages that have no text to search."""
    is_cut: bool = False
    """Only its start is in the index."""


class Document(NamedTuple):
    """A file as terms, with spaces between them."""

    path: str
    chunks: list[tuple[int, int, str, str]]
    """First line, last line, the terms of its title, the terms of its text."""
    names: list[tuple[int, str, str]]
    """Line, terms, and the name as it is written."""


class Index:
    """An open full-text index of one folder: its files, chunks, names and vectors."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def files(self) -> dict[str, Known]:
        rows = self._db.execute("select path, id, stamp, digest, scans, is_cut from files")
        return {
            path.decode(errors="surrogateescape"): Known(
                id, stamp, digest, tuple(map(int, scans.split())), bool(is_cut)
            )
            for path, id, stamp, digest, scans, is_cut in rows
        }

    def add(
        self,
        path: str,
        stamp: str,
        digest: str,
        document: Document,
        scans: tuple[int, ...] = (),
        is_cut: bool = False,
    ) -> Known:
        run = self._db.execute
        sql = "insert into files (path, stamp, digest, scans, is_cut) values (?, ?, ?, ?, ?)"
        name = path.encode(errors="surrogateescape")
        file = run(sql, (name, stamp, digest, " ".join(map(str, scans)), is_cut)).lastrowid or 0
        if document.chunks:
            top = Passage(file, 0, 0).pack()
            title = " ".join([document.path] * 3 + [terms for _, terms, _ in document.names])
            body = " ".join(chunk[3] for chunk in document.chunks)
            run("insert into paths (rowid, title) values (?, ?)", (top, document.path))
            run("insert into texts (rowid, title, body) values (?, ?, ?)", (top, title, body))
            self._db.executemany(
                "insert into chunks (rowid, title, body) values (?, ?, ?)",
                [
                    (Passage(file, start, end).pack(), *rest)
                    for start, end, *rest in document.chunks
                ],
            )
            self._db.executemany(
                "insert into names (rowid, title, name) values (?, ?, ?)",
                [(Passage(file, line, line).pack(), *rest) for line, *rest in document.names],
            )
        return Known(file, stamp, digest, scans, is_cut)

    def restamp(self, file: int, stamp: str) -> None:
        self._db.execute("update files set stamp = ? where id = ?", (stamp, file))

    def remove(self, file: int) -> None:
        self._db.execute("delete from files where id = ?", (file,))
        rows = (Passage(file, 0, 0).pack(), Passage(file + 1, 0, 0).pack())
        for table in COLUMNS:
            self._db.execute(f"delete from {table} where rowid >= ? and rowid < ?", rows)
        self._db.execute("delete from vectors where chunk >= ? and chunk < ?", rows)

    def commit(self) -> None:
        self._db.commit()

    def match(
        self,
        table: Table,
        groups: Mapping[float, Sequence[str]],
        limit: int,
        files: Sequence[int] | None = None,
    ) -> dict[Passage, float]:
        """The best rows by BM25, summed over groups of phrases that each have a weight."""
        one = (
            f"select rowid as id, -bm25({table}, {TITLE_WEIGHT}) * ? as score"
            f" from {table} where {table} match ?"
        )
        if files is not None:
            one += f" and rowid >> 32 in ({', '.join(f'{file:d}' for file in files)})"
        pairs = [(weight, _any(phrases)) for weight, phrases in groups.items() if phrases]
        if not pairs:
            return {}
        # `limit -1` keeps SQLite from moving bm25() into the sum, where it cannot run.
        sql = (
            f"select id, sum(score) as total from ({' union all '.join([one] * len(pairs))}"
            " limit -1) group by id order by total desc, id limit ?"
        )
        rows = self._db.execute(sql, [*(value for pair in pairs for value in pair), limit])
        return {Passage.unpack(row): score for row, score in rows}

    def in_a_name(self, term: str) -> bool:
        """Whether any name or path has this term."""
        sql = "select 1 from names(:term) union all select 1 from paths(:term) limit 1"
        return self._db.execute(sql, {"term": _any([term])}).fetchone() is not None

    def definitions(self, name: str, term: str) -> list[Passage]:
        """Where `name`, which has `term` among its terms, is defined with just that spelling."""
        sql = "select rowid from names where names match ? and name = ?"
        return [Passage.unpack(row) for (row,) in self._db.execute(sql, (_any([term]), name))]

    def chunks(self) -> list[Passage]:
        return [Passage.unpack(row) for (row,) in self._db.execute("select rowid from chunks")]

    def vectors(self, model: str) -> dict[Passage, bytes]:
        rows = self._db.execute("select chunk, vector from vectors where model = ?", (model,))
        return {Passage.unpack(row): vector for row, vector in rows}

    def add_vectors(self, model: str, vectors: Mapping[Passage, bytes]) -> None:
        rows = [(chunk.pack(), model, vector) for chunk, vector in vectors.items()]
        self._db.executemany("replace into vectors (chunk, model, vector) values (?, ?, ?)", rows)


def using(folder: Path, key: str, version: int, work: Callable[[Index], T]) -> T:
    """Do `work` on the index named `key`. One that is damaged or of another version starts anew."""
    path = folder / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:32]}.db"

    def attempt() -> T:
        with closing(_open(path, version)) as db, db:
            return work(Index(db))

    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not path.exists():
            _drop(folder, lambda lock: time.time() - lock.stat().st_mtime > UNUSED_SECONDS)
        with _locked(path.with_suffix(".lock")) as lock:
            os.pwrite(lock, os.fsencode(key), 0)  # for `forget`; it also dates the last use
            try:
                return attempt()
            except (sqlite3.DatabaseError, KeyError):  # a KeyError: its tables disagree
                _unlink(path)
                return attempt()
    except (OSError, sqlite3.Error) as error:
        raise StoreError(
            f"The search index in {folder} cannot be written: {error}."
            " Free some space, or choose another --store."
        ) from error


def forget(folder: Path, prefix: str) -> None:
    """Drop every index whose key starts with `prefix`."""
    forget_if(folder, lambda key: key.startswith(prefix))


def forget_if(folder: Path, is_unwanted: Callable[[str], bool]) -> None:
    _drop(folder, lambda lock: is_unwanted(os.fsdecode(lock.read_bytes())))


def _any(phrases: Sequence[str]) -> str:
    return " OR ".join('"{}"'.format(phrase.replace('"', '""')) for phrase in phrases)


def _open(path: Path, version: int) -> sqlite3.Connection:
    db = sqlite3.connect(path)
    try:
        db.execute("pragma synchronous = off")
        found = db.execute("pragma user_version").fetchone()[0]
        if found == 0:
            _create(db)
            db.execute(f"pragma user_version = {version:d}")
        elif found != version:
            raise sqlite3.DatabaseError(f"index version {found}, not {version}")
    except BaseException:
        db.close()
        raise
    return db


def _create(db: sqlite3.Connection) -> None:
    db.execute(
        "create table files"
        " (id integer primary key, path blob, stamp text, digest text, scans text, is_cut integer)"
    )
    db.execute(
        "create table vectors (chunk integer, model text, vector blob, primary key (chunk, model))"
    )
    for table, names in COLUMNS.items():
        # The terms arrive ready, so the tokenizer only has to split at spaces.
        db.execute(f"create virtual table {table} using fts5({names}, tokenize=ascii)")
        # Fewer, larger segments: else merging them makes a build grow faster than its folder.
        db.execute(f"insert into {table} ({table}, rank) values ('hashsize', {8 * 2**20})")
    db.commit()


@contextmanager
def _locked(path: Path) -> Iterator[int]:
    while True:
        lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock).st_nlink:  # else it was dropped while we waited
                yield lock
                return
        finally:
            os.close(lock)


def _drop(folder: Path, unwanted: Callable[[Path], bool]) -> None:
    for lock in folder.glob("*.lock"):
        with suppress(FileNotFoundError):
            if unwanted(lock):
                with _locked(lock):
                    _unlink(lock.with_suffix(".db"))
                    lock.unlink()


def _unlink(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".db-journal").unlink(missing_ok=True)
