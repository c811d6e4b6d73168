"""The functions of `os` that look at or change folders, for paths in the agent's tree.

`os.path`, `os.walk`, `glob`, `pathlib` and `shutil` are CPython's own, and call these.
"""

import errno
import os
import posixpath
import stat as kinds
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from io import FileIO
from typing import Any

from . import copies
from .errors import failure, native
from .places import absolute, in_tree, own, setting

_FIELDS = ("mode", "ino", "dev", "nlink", "uid", "gid", "size", "atime", "mtime", "ctime")


class Status:
    """An `os.stat_result` that asks for its date only when the program does.

    So a finding rests on a file's date only if its program looked at it.
    """

    st_dev = st_nlink = 1
    st_uid = st_gid = 0

    def __init__(self, mode: int, inode: int, size: int, date: Callable[[], int]) -> None:
        self.st_mode = mode
        self.st_ino = inode
        self._size = size
        self._date = date

    @property
    def st_size(self) -> int:
        return _unmasked(self._size, "size")

    @cached_property
    def st_mtime_ns(self) -> int:
        return _unmasked(self._date(), "date")

    @property
    def st_mtime(self) -> float:
        seconds, rest = divmod(self.st_mtime_ns, 10**9)
        return seconds + rest * 1e-9

    st_atime = st_ctime = st_mtime
    st_atime_ns = st_ctime_ns = property(lambda self: self.st_mtime_ns)

    def __getitem__(self, index: int) -> int:
        return int(getattr(self, f"st_{_FIELDS[index]}"))

    def __repr__(self) -> str:
        fields = (f"st_{name}={self[index]}" for index, name in enumerate(_FIELDS))
        return f"os.stat_result({', '.join(fields)})"


def _unmasked(number: int | str, what: str) -> int:
    if isinstance(number, str):
        raise OSError(f"A hook has masked the file's {what}. Use len(read(path)), or the tool ls.")
    return number


def _now() -> int:
    """The date of all that the program makes. A real one would get into archives, and differ."""
    return int(setting.clock * 1e9)


def _status(is_file: bool, inode: int, size: int, date: Callable[[], int] = _now) -> Status:
    return Status(kinds.S_IFREG | 0o644 if is_file else kinds.S_IFDIR | 0o755, inode, size, date)


def stat(path: Any, **options: Any) -> Any:
    if (name := in_tree(path)) is None:
        real = native.stat(own(path), **options)
        return _status(not kinds.S_ISDIR(real.st_mode), real.st_ino, real.st_size)
    inode = zlib.crc32(os.fsencode(name))
    if copy := copies.opened.get(name):
        return _status(True, inode, native.stat(copy.path).st_size)
    if name in copies.made_folders:
        return _status(False, inode, 0)
    if name in copies.removed_folders:
        raise failure(errno.ENOENT, path)
    found = copies.request("stat", name, path)
    if not found["is_file"]:
        return _status(False, inode, 0)
    return _status(True, inode, found["size"], lambda: copies.request("date", name, path))


def access(path: Any, mode: int, **_: Any) -> bool:
    is_locked = not setting.is_writable and not (in_tree(path) or "/").startswith("/")
    return posixpath.exists(path) and not (mode & os.W_OK and is_locked)


class Entry:
    """An `os.DirEntry`. Its kind is known from the listing."""

    def __init__(self, folder: Any, name: str, kind: str) -> None:
        self.name: Any = os.fsencode(name) if isinstance(folder, bytes) else name
        self.path: Any = posixpath.join(folder, self.name)
        self._kind = kind

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind == "folder" or (self._kind == "link" and follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind == "file"

    def is_symlink(self) -> bool:
        return self._kind == "link"

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> Any:
        return stat(self.path)

    def inode(self) -> int:
        return int(self.stat().st_ino)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"


class Listing(Iterator[Entry]):
    """The iterator that `os.scandir` gives, in order of name."""

    def __init__(self, path: Any = None) -> None:
        folder = "." if path is None else os.fspath(path)
        self._entries = (Entry(folder, *entry) for entry in sorted(_entries(folder).items()))

    def __next__(self) -> Entry:
        return next(self._entries)

    def __enter__(self) -> "Listing":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries.close()


def _entries(path: Any) -> dict[str, str]:
    """The kind of each name in a folder."""
    if (name := in_tree(path)) is None:
        with native.scandir(os.fsdecode(own(path))) as found:
            return {entry.name: "folder" if entry.is_dir() else "file" for entry in found}
    if name in copies.removed_folders:
        raise failure(errno.ENOENT, path)
    entries: dict[str, str] = {}
    try:
        entries = copies.request("list", name, path)
    except OSError:
        if posixpath.isfile(path):
            raise failure(errno.ENOTDIR, path) from None
        if name not in copies.made_folders:
            raise
    unsaved = dict.fromkeys(copies.made_folders, "folder") | dict.fromkeys(copies.opened, "file")
    for other, kind in unsaved.items():
        if (posixpath.dirname(other) or ".") == name:
            entries[posixpath.basename(other)] = kind
    return {
        child: kind
        for child, kind in entries.items()
        if posixpath.normpath(f"{name}/{child}") not in copies.removed_folders
    }


def listdir(path: Any = None) -> list[Any]:
    return [entry.name for entry in Listing(path)]


def mkdir(path: Any, mode: int = 0o777, **_: Any) -> None:
    if (name := in_tree(path)) is None:
        native.mkdir(own(path), mode)
        return
    if posixpath.exists(path):
        raise failure(errno.EEXIST, path)
    if not posixpath.isdir(posixpath.dirname(absolute(path))):
        raise failure(errno.ENOENT, path)
    copies.removed_folders.discard(name)
    copies.made_folders.add(name)


def rmdir(path: Any, **_: Any) -> None:
    if (name := in_tree(path)) is None:
        native.rmdir(own(path))
        return
    if _entries(path):
        raise failure(errno.ENOTEMPTY, path)
    copies.request("remove", name, path)
    copies.made_folders.discard(name)
    copies.removed_folders.add(name)


def remove(path: Any, **_: Any) -> None:
    if (name := in_tree(path)) is None:
        native.unlink(own(path))
        return
    if kinds.S_ISDIR(stat(path).st_mode):
        raise failure(errno.EISDIR, path)
    copies.opened.pop(name, None)
    copies.request("remove", name, path)
    while (name := posixpath.dirname(name)) not in ("", "/"):
        copies.made_folders.add(name)  # in a bucket, a folder would go with its last file


def rename(src: Any, dst: Any, **_: Any) -> None:
    """To or from the tree it is a write and then a removal, so that no crash loses the file."""
    source = in_tree(src)
    target = in_tree(dst)
    if source is None and target is None:
        native.rename(own(src), own(dst))
        return
    is_folder = kinds.S_ISDIR(stat(src).st_mode)
    if source == target:
        return
    if is_folder:
        _move_folder(absolute(src), absolute(dst))
        return
    with open(src, "rb") as file:
        data = file.read()
    if target is None:
        with FileIO(own(dst), "w") as file:
            file.write(data)
    else:
        copies.save(target, dst, data)
    copy = copies.opened.get(source or "")
    remove(src)
    if copy and target:  # what is still to be written follows the file
        copy.name = target
        copies.opened[target] = copy


def _move_folder(source: str, target: str) -> None:
    if target.startswith(f"{source}/"):
        raise failure(errno.EINVAL, source)
    if not posixpath.exists(target):
        mkdir(target)
    elif _entries(target):
        raise failure(errno.ENOTEMPTY, target)
    for entry in Listing(source):
        if entry.is_symlink():
            raise OSError(f"{entry.path} is a link, which a program cannot move.")
        rename(entry.path, posixpath.join(target, entry.name))
    rmdir(source)


def chdir(path: Any) -> None:
    if not kinds.S_ISDIR(stat(path).st_mode):
        raise failure(errno.ENOTDIR, path)
    setting.folder = absolute(path)


def _keep_metadata(path: Any, *_: Any, **__: Any) -> None:
    """`shutil.copy` sets modes and dates, which the tree leaves to its files' owner."""
    stat(path)


def _readlink(path: Any, **_: Any) -> None:
    raise failure(errno.EINVAL, path)


def _link(*_: Any, **__: Any) -> None:
    raise OSError(errno.ENOTSUP, "A program cannot make links. Copy the file")


def install() -> None:
    vars(os).update(
        stat=stat,
        lstat=stat,
        fstat=stat,
        access=access,
        scandir=Listing,
        DirEntry=Entry,
        listdir=listdir,
        mkdir=mkdir,
        rmdir=rmdir,
        remove=remove,
        unlink=remove,
        rename=rename,
        replace=rename,
        chdir=chdir,
        getcwd=lambda: setting.folder,
        getcwdb=lambda: os.fsencode(setting.folder),
        chmod=_keep_metadata,
        utime=_keep_metadata,
        readlink=_readlink,
        link=_link,
        symlink=_link,
    )
