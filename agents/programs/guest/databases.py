"""`sqlite3.connect`, for paths in the agent's tree. SQLite opens its files in C, past `open`."""

import os
import posixpath
import weakref
from contextlib import suppress
from importlib import import_module
from typing import Any, BinaryIO
from urllib.parse import unquote

from . import files
from .copies import Copy
from .places import in_tree, own

_sqlite: Any = import_module("sqlite3")  # the rules on importing it are for jitney's own store
_real_connect = _sqlite.connect
_unclosed: weakref.WeakSet[Any] = weakref.WeakSet()
_LOG_MARK = 18
"""Where a database's header says whether it has a write-ahead log."""
_WITH_LOG = b"\2\2"
_WITHOUT_LOG = b"\1\1"
_logged: weakref.WeakSet[Copy] = weakref.WeakSet()


class _Saved:
    """A connection whose database is saved to the tree when it is closed."""

    copy: Copy | None = None

    def close(self) -> None:
        super().close()  # type: ignore[misc]
        copy = self.copy
        self.copy = None
        if copy and copy in _logged and copy.users == 1 and copy.is_changed:
            with open(copy.path, "r+b") as file:
                file.seek(_LOG_MARK)
                file.write(_WITH_LOG)
        if copy:
            copy.release()

    def __del__(self) -> None:
        if self.copy:
            self.close()


def connect(database: Any, *arguments: Any, **options: Any) -> Any:
    path = os.fsdecode(database)
    query = ""
    if is_uri := bool(options.get("uri")) and path.startswith("file:"):
        path, _, query = path.removeprefix("file:").partition("?")
        path = unquote(path).removeprefix("//")
    if path in ("", ":memory:") or "mode=memory" in query:
        return _real_connect(database, *arguments, **options)
    if (name := in_tree(path)) is None:
        return _real_connect(database if is_uri else own(path), *arguments, **options)
    must_exist = {"mode=ro", "mode=rw"} & set(query.split("&"))
    copy = files.writable_copy(name, path, 0 if must_exist else os.O_CREAT)
    if copy.users == 1:
        _fold_log(copy, path)
    factory = type("Connection", (_Saved, options.pop("factory", _sqlite.Connection)), {})
    target = f"file:{copy.path}?{query}" if is_uri else copy.path
    connection = _real_connect(target, *arguments, factory=factory, **options)
    connection.copy = copy
    if copy in _logged and posixpath.exists(f"{path}-wal"):
        # Somebody has it open. To replace the file under their log would damage it.
        connection.execute("PRAGMA query_only = ON")
    _unclosed.add(connection)
    return connection


def _fold_log(copy: Copy, path: str) -> None:
    """This SQLite has no write-ahead log, so a database's log is written into the copy."""
    with open(copy.path, "r+b") as file:
        if file.read(20)[_LOG_MARK:] == _WITH_LOG:
            _logged.add(copy)
            with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as log:
                _apply_log(log, file)
            file.seek(_LOG_MARK)
            file.write(_WITHOUT_LOG)
    copy.mark_saved()  # only the program's own changes count


def _apply_log(log: BinaryIO, file: BinaryIO) -> None:
    """Write the pages of each commit. The format is at https://sqlite.org/fileformat.html."""
    header = log.read(32)
    page_size = int.from_bytes(header[8:12])
    salt = header[16:24]
    pages = {}
    while len(frame := log.read(24 + page_size)) == 24 + page_size and frame[8:16] == salt:
        pages[int.from_bytes(frame[:4])] = frame[24:]
        if pages_after_commit := int.from_bytes(frame[4:8]):
            for number, page in pages.items():
                file.seek((number - 1) * page_size)
                file.write(page)
            file.truncate(pages_after_commit * page_size)
            pages.clear()


def close_all() -> None:
    for connection in sorted(_unclosed, key=lambda each: each.copy.path if each.copy else ""):
        connection.close()


def install() -> None:
    _sqlite.connect = _sqlite.dbapi2.connect = connect
