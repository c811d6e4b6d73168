"""What `dialect` rewrites a program to call, and the built-ins that the sandbox lacks."""

import re
import sys
from collections import namedtuple
from pathlib import Path
from typing import Any

_writing: list[Any] = []
_patterns: dict[str, str] = {}
_IsoDate = namedtuple("_IsoDate", ["year", "week", "weekday"])


class _Writer:
    """A file open for writing. It is written once, when closed, so that it costs one call."""

    def __init__(self, path: Any, start: str) -> None:
        self.name, self.parts, self.closed = str(path), [start], False
        self.saved = 0
        """How many of its parts the file has."""
        _writing.append(self)

    def write(self, text: str) -> int:
        if self.closed or not isinstance(text, str):
            raise ValueError("write() takes a str, and a file that is still open.")
        self.parts.append(text)
        return len(text)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        if self.saved < len(self.parts):
            self.saved = len(self.parts)
            Path(self.name).write_text("".join(self.parts))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            _writing.remove(self)
            self.flush()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: Any) -> None:
        self.close()


class _Console:
    def write(self, text: str) -> None:
        print(text, end="")

    def flush(self) -> None:
        pass


console = _Console()


def open_file(file: Any, mode: str = "r", *ignored: Any, **options: Any) -> Any:
    """The tools find a file's encoding and newlines themselves, so the options have no use."""
    if "b" in mode or "+" in mode or "x" in mode:
        raise ValueError("Programs see files as text. Open with mode 'r', 'w' or 'a'.")
    flush_files(str(file))
    if "r" in mode:
        opened = open(file)  # noqa: SIM115
        opened.seek(0)  # this loads it, which `sorted` or `zip` could not stop to do
        return opened
    return _Writer(file, Path(file).read_text() if "a" in mode and Path(file).exists() else "")


def flush_files(name: str = "") -> None:
    """CPython closes a file once nothing refers to it, and programs count on that."""
    for file in _writing:
        if name in ("", file.name):
            file.flush()


def flushed(value: Any) -> Any:
    """For a statement such as `open(path, "w").write(text)`."""
    if _writing:
        _writing[-1].flush()
    return value


def print_to(*values: Any, file: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
    (file or console).write(sep.join([str(value) for value in values]) + end)


def show(value: Any) -> None:
    if value is not None:
        print(value)


def exit(status: Any = None) -> None:
    flush_files()
    raise SystemExit(str(status or ""))


def is_callable(value: Any) -> bool:
    return "function" in type(value).__name__ or is_type(value)


def is_type(value: Any) -> bool:
    return isinstance(value, type)


def iterator(items: Any) -> Any:
    """A program may have given the name `iter` to something else."""
    return iter(items)


def delete(container: Any, key: Any) -> None:
    container.pop(key)


# The sandbox's own versions of the next three cannot call a tool from `function` or `key`.
def map_all(function: Any, *sources: Any) -> Any:
    if len(sources) == 1:
        return iter([function(item) for item in sources[0]])
    return iter([function(*items) for items in zip(*sources)])  # noqa: B905


def filter_all(function: Any, source: Any) -> Any:
    return iter([item for item in source if (item if function is None else function(item))])


def by_key(function: Any, source: Any, key: Any = None, **options: Any) -> Any:
    """`function` is sorted, min or max."""
    items = list(source)
    if key is None and items and isinstance(items[0], Path):  # the sandbox cannot compare paths
        key = lambda path: path.parts  # noqa: E731
    if key is None or not items:
        return function(items, **options)
    keys = [key(item) for item in items]
    found = function(range(len(items)), key=lambda index: keys[index], **options)
    return [items[index] for index in found] if isinstance(found, list) else items[found]


def relative_to(path: Any, folder: Any) -> Any:
    start = Path(folder).parts
    if path.parts[: len(start)] != start:
        raise ValueError(f"{path} is not under {folder}.")
    return Path(*path.parts[len(start) :])


def isocalendar(day: Any) -> Any:
    return _IsoDate(*[int(part) for part in day.strftime("%G %V %u").split()])


def maketrans(old: Any, new: str = "", dropped: str = "") -> dict[int, Any]:
    if isinstance(old, dict):
        return {ord(key) if isinstance(key, str) else key: old[key] for key in old}
    table: dict[int, Any] = {ord(a): ord(b) for a, b in zip(old, new, strict=True)}
    table.update({ord(character): None for character in dropped})
    return table


def translate(text: str, table: dict[int, Any]) -> str:
    found = [table.get(ord(character), character) for character in text]
    return "".join([chr(new) if isinstance(new, int) else new or "" for new in found])


def pattern(source: Any) -> Any:
    """The sandbox's `$` does not match before a final newline, as Python's does."""
    if not isinstance(source, str) or "$" not in source:
        return source
    if source not in _patterns:
        tokens = re.findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", source)
        _patterns[source] = "".join([r"(?:$|(?=\n\Z))" if t == "$" else t for t in tokens])
    return _patterns[source]


def substitute(compiled: Any, repl: Any, string: str, count: int = 0) -> Any:
    """`compiled.sub`, where `repl` may be a function."""
    if isinstance(repl, str):
        return compiled.sub(repl, string, count)
    parts, position = [], 0
    for found in list(compiled.finditer(string))[: count or sys.maxsize]:
        parts += [string[position : found.start()], repl(found)]
        position = found.end()
    return "".join(parts) + string[position:]


def re_sub(source: Any, repl: Any, string: str, count: int = 0, flags: int = 0) -> Any:
    compiled = re.compile(source, flags) if isinstance(source, str) else source
    return substitute(compiled, repl, string, count)
