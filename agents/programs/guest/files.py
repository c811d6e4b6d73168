"""`open`, for paths in the agent's tree. It gives CPython's own file objects, over real copies."""

import _io
import builtins
import errno
import io
import os
import posixpath
import weakref
from typing import Any

from . import copies
from .copies import Copy
from .errors import failure, native
from .places import in_tree, own, setting

_real_open = io.open
_writing: dict[int, Copy] = {}
"""By descriptor."""
_unclosed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_inner: dict[int, Any] = {}
"""The layers under each open file, by descriptor. A collection must not close them before it."""


def open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> int:
    if flags & os.O_RDWR == os.O_RDWR:
        flags &= ~os.O_APPEND  # WASI cannot seek in such a file, so SavedFile appends by itself
    if (name := in_tree(path)) is None:
        return int(native.open(own(path), flags, mode))
    if not flags & (os.O_WRONLY | os.O_CREAT):  # in WASI, O_RDWR includes O_WRONLY
        copy = copies.opened.get(name)
        return int(native.open(copy.path if copy else _fetch(name, path), flags))
    if not (setting.is_writable or name.startswith("/")):
        reason = (
            "The workspace is read-only. Use /tmp or /notes, or the user can pass --allow write"
        )
        raise PermissionError(errno.EACCES, reason, os.fspath(path))
    if flags & os.O_EXCL and posixpath.exists(path):
        raise failure(errno.EEXIST, path)
    copy = writable_copy(name, path, flags)
    descriptor: int = native.open(copy.path, flags & ~os.O_EXCL, mode)
    _writing[descriptor] = copy
    return descriptor


def writable_copy(name: str, path: Any, flags: int) -> Copy:
    """The caller must release it."""
    if not (copy := copies.opened.get(name)):
        is_new = flags & os.O_CREAT and (flags & os.O_TRUNC or _is_missing(path))
        copy = Copy(name, path, None if is_new else _fetch(name, path))
    copy.users += 1
    return copy


def _is_missing(path: Any) -> bool:
    """Unlike `os.path.exists`, it does not take a file that is out of reach for none."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return True
    return False


def _fetch(name: str, path: Any) -> str:
    try:
        return copies.fetch(name, path)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        if name in copies.made_folders or (not is_missing and posixpath.isdir(path)):
            raise failure(errno.EISDIR, path) from None
        raise


def close_descriptor(descriptor: int) -> None:
    native.close(descriptor)
    _release(descriptor)


def _release(descriptor: int) -> None:
    if copy := _writing.pop(descriptor, None):
        copy.release()


class SavedFile(io.FileIO):
    """A raw file that is saved to the tree when it is closed, if it is one of the tree's."""

    def write(self, data: Any, /) -> int:
        if "a" in self.mode:
            self.seek(0, os.SEEK_END)
        return super().write(data)

    def close(self) -> None:
        if not self.closed:
            descriptor = self.fileno()
            _inner.pop(descriptor, None)
            super().close()
            if self.closefd:
                _release(descriptor)

    def __del__(self) -> None:
        self.close()  # unlike FileIO's own finalizer, this one reports a failure


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    opener = opener or open_descriptor
    is_writing = set(mode) & set("wax+")
    if not is_writing or ("b" in mode and (encoding or errors or newline is not None)):
        return _real_open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    if encoding and encoding != "locale":
        "".encode(encoding)  # an unknown one must not empty the file
    name = file if isinstance(file, int) else os.fspath(file)
    raw = SavedFile(name, mode.replace("t", ""), closefd, opener)
    opened: Any = raw
    if buffering:
        size = buffering if buffering > 1 else io.DEFAULT_BUFFER_SIZE
        opened = (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw, size)
        _inner[raw.fileno()] = raw
    if "b" not in mode:
        _inner[raw.fileno()] = opened
        opened = io.TextIOWrapper(opened, encoding, errors, newline, buffering == 1)
        opened.mode = mode
    _unclosed[id(opened)] = opened
    return opened


def truncate(path: Any, length: int) -> None:
    with open_file(path, "r+b", closefd=not isinstance(path, int)) as file:
        file.truncate(length)


def close_all() -> None:
    """Save what the program left open, as CPython does at its exit."""
    for file in [*_unclosed.values(), *_inner.values()]:
        try:
            file.close()
        except ValueError as error:
            if "detached" not in str(error):
                raise
    for copy in list(copies.opened.values()):
        copy.save()


def install() -> None:
    for module in (builtins, io, _io):  # the import system opens source files through `_io`
        vars(module).update(open=open_file)
    vars(os).update(open=open_descriptor, close=close_descriptor, truncate=truncate)
