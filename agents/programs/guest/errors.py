"""The errors of files, as CPython gives them on Linux. WASI has other numbers for them."""

import errno
import os
import posix
from collections.abc import Callable
from typing import Any

_LINUX = {
    "ENOENT": (2, FileNotFoundError, "No such file or directory"),
    "EACCES": (13, PermissionError, "Permission denied"),
    "EEXIST": (17, FileExistsError, "File exists"),
    "ENOTDIR": (20, NotADirectoryError, "Not a directory"),
    "EISDIR": (21, IsADirectoryError, "Is a directory"),
    "EINVAL": (22, OSError, "Invalid argument"),
    "ENOTEMPTY": (39, OSError, "Directory not empty"),
}
_BY_NUMBER = {error[0]: error for error in _LINUX.values()}
_BY_WASI_NUMBER = {getattr(errno, name): error for name, error in _LINUX.items()}


def failure(number: int, path: Any) -> OSError:
    _, kind, words = _BY_NUMBER[number]
    return kind(number, words, os.fspath(path))


class _Native:
    """The module `posix`, which reaches only the sandbox's own files, with Linux's errors."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return getattr(posix, name)(*args, **kwargs)
            except OSError as error:
                if known := _BY_WASI_NUMBER.get(error.errno):
                    error.errno, _, error.strerror = known
                raise

        return call


native = _Native()


def install() -> None:
    for name, (number, _, _) in _LINUX.items():
        setattr(errno, name, number)
        errno.errorcode[number] = name  # type: ignore[index]
