"""A tree of files as the user's code reads it: with a program's results, and Python's errors."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from jitney.agents.files.listing import all_files
from jitney.agents.files.paths import Missing
from jitney.agents.files.reading import whole_text
from jitney.agents.files.text import SOURCE
from jitney.agents.files.tree import Tree
from jitney.errors import ToolError


def ls(tree: Tree, pattern: str | os.PathLike[str]) -> list[str]:
    with _as_os_errors():
        return list(all_files(tree, os.fspath(pattern), "", {}))


def read(tree: Tree, path: str | os.PathLike[str]) -> str:
    with _as_os_errors():
        return str(whole_text(tree, os.fspath(path)))


def read_bytes(tree: Tree, path: str | os.PathLike[str]) -> bytes:
    with _as_os_errors():
        mount, real, _ = tree.locate(os.fspath(path).removesuffix(SOURCE))
        return mount.real_bytes(real)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """In a hook, a ToolError that passed through would be taken for a refusal."""
    try:
        yield
    except ToolError as error:
        raise (FileNotFoundError if isinstance(error, Missing) else OSError)(str(error)) from None
