"""Runs one program as `__main__`, and explains its error."""

import ast
import builtins
import gc
import io
import json
import linecache
import os
import random
import sys
import tempfile
import traceback
import types
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from . import bridge, copies, databases, files
from .places import SCRATCH, WORKSPACE, in_tree, setting

FILE = "<program>"
_MAY_BE_TOOLS = ("help", "copyright", "credits", "license")
_reserve = [bytes(2**21)]
"""Memory to give back, so that a MemoryError can still be explained."""
_unsaved: list[BaseException] = []
"""The errors of files that were closed by dropping them, where nothing could be raised."""


def run(description: str) -> str:
    """The program's error, or nothing."""
    given = json.loads(description)
    _prepare(given)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = f"{WORKSPACE}/program.py"
    errors = []
    for step in (partial(_execute, given["code"], vars(module)), partial(_finish)):
        try:
            step()
        except BaseException as error:
            _reserve.clear()
            errors.append(_explain(error, given))
    errors += [_explain(error, given) for error in _unsaved[:5]]
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        with suppress(AttributeError, ValueError):  # the program may have replaced or closed it
            stream.flush()  # type: ignore[union-attr]
    return "\n".join(filter(None, errors)).encode(errors="replace").decode()


def _prepare(given: dict[str, Any]) -> None:
    setting.is_running = True
    setting.clock = given["clock"]
    setting.root = given["root"]
    setting.is_writable = given["is_writable"]
    if in_tree("/tmp"):
        tempfile.tempdir = f"{SCRATCH}/tmp"
    sys.argv = ["program.py"]
    random.seed(given["seed"])
    linecache.cache[FILE] = (0, None, given["code"].splitlines(keepends=True), FILE)
    for name in given["functions"]:
        if name in _MAY_BE_TOOLS or not hasattr(builtins, name):
            setattr(builtins, name, _tool(name))


def _tool(name: str) -> Callable[..., Any]:
    def plain(value: Any) -> object:
        if isinstance(value, os.PathLike):
            return in_tree(value) or os.fspath(value)
        return bridge.plain(value)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            text = json.dumps([args, kwargs], default=plain, ensure_ascii=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"The arguments of {name} must be like JSON: {error}.") from None
        for copy in list(copies.opened.values()):
            if copy.name in text:  # the tool may look at what has been flushed
                copy.save()
        args, kwargs = json.loads(text)
        return bridge.ask("tool", name=name, args=args, kwargs=kwargs)

    call.__name__ = call.__qualname__ = name
    return call


def _execute(code: str, names: dict[str, Any]) -> None:
    """The value of a last expression is printed."""
    tree = ast.parse(code, FILE)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        return exec(compile(tree, FILE, "exec"), names)
    tree.body.pop()
    expression = compile(ast.Expression(last.value), FILE, "eval")
    exec(compile(tree, FILE, "exec"), names)
    if (value := eval(expression, names)) is not None:
        print(value)


def _finish() -> None:
    if atexit := sys.modules.get("atexit"):
        atexit._run_exitfuncs()
    if copies.opened:
        # An archive writes its index when it is dropped, so it must go before its file is closed.
        names = vars(sys.modules["__main__"])
        for name in reversed(list(names)):
            del names[name]
        gc.collect()
    databases.close_all()
    files.close_all()


def _explain(error: BaseException, given: dict[str, Any]) -> str:
    """The program's lines that led to an error, the error, and what to do about it."""
    if isinstance(error, SystemExit) and not error.code:
        return ""
    lines = []
    for frame, number in traceback.walk_tb(error.__traceback__):
        file = frame.f_code.co_filename
        if file == FILE:
            lines.append(f"line {number}: {linecache.getline(FILE, number).strip():.200}")
        elif file.startswith(f"{WORKSPACE}/"):
            lines.append(f"{in_tree(file)} line {number}, in {frame.f_code.co_name}")
    message = "".join(traceback.format_exception_only(error)).strip()[:1_000_000]
    return "\n".join([*dict.fromkeys(lines[-5:]), message, _advice(error, given)]).strip()


def _advice(error: BaseException, given: dict[str, Any]) -> str:
    if isinstance(error, MemoryError):
        limit = f"{given['megabytes']:,} MB"
        return f"The program used up its {limit}. Take one row at a time, and keep only totals."
    if isinstance(error, ModuleNotFoundError):
        return (
            "There are the standard library (but for ssl, bz2, lzma and ctypes), openpyxl, yaml, "
            "dateutil, and the workspace's .py files. Nothing can be installed."
        )
    if getattr(error, "sqlite_errorname", "") == "SQLITE_CANTOPEN":
        return "ATTACH and VACUUM INTO reach only /tmp. Use shutil.copy to and from there."
    if isinstance(error, UnicodeDecodeError) and "read" in given["functions"]:
        return (
            "open() gives a file as it is. read(path) gives the text of any encoding or document."
        )
    return ""


def _note_unraisable(event: Any) -> None:
    if isinstance(event.exc_value, OSError):
        _unsaved.append(event.exc_value)


def install() -> None:
    sys.unraisablehook = _note_unraisable
    warnings.simplefilter("ignore", DeprecationWarning)
    tempfile.tempdir = "/tmp"
    os.environ.clear()
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        buffer = io.BufferedWriter(io.FileIO(descriptor, "w", closefd=False))
        stream = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=True)
        vars(sys).update({name: stream, f"__{name}__": stream})
