"""The tools as a program has them: `read`, `ls` and `grep` give all there is, and give data.

Their results pass the executor as plain text, so that hooks treat them as they do the model's.
"""

import asyncio
import copy
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jitney.agents.blocks import Json, clean
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.grep import all_matches
from jitney.agents.files.listing import all_files, file_size
from jitney.agents.files.paths import printable
from jitney.agents.files.patterns import split_glob
from jitney.agents.files.reading import whole_text
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Output
from jitney.agents.tools.control import FOLD, PYTHON
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import STRING, Toolbox, schema
from jitney.errors import ToolError

MAX_LISTING = 64 * 2**20
"""Characters of one result of `ls` or `grep`."""
_INTEGER, _BOOLEAN = {"type": "integer"}, {"type": "boolean"}


def program_toolbox(toolbox: Toolbox, tree: Tree) -> Toolbox:
    """The agent's own tools with the agent's own marks, but for those that steer its context."""

    def whole(name: str, function: Callable[..., str], arguments: Json) -> Tool:
        async def run(given: Json, _: ToolContext) -> Output:
            return Output(await asyncio.to_thread(function, tree, **given))

        return replace(toolbox.tools[name], schema=arguments, run=run)

    theirs = copy.copy(toolbox)
    theirs.tools = dict(toolbox.tools)
    for name in toolbox.builtin:
        if name in _WHOLE:
            theirs.tools[name] = whole(name, *_WHOLE[name])
        elif name in (FOLD, PYTHON):
            del theirs.tools[name]
    return theirs


def as_data(builtin: str | None, arguments: Json, output: Output) -> Any:
    """What a result is to a program. `builtin` is the name of the tool, if it is jitney's own.

    A hook may have masked a number. That must not lose a match, or make a folder of a file.
    """
    text = clean(output.text)
    if builtin == "grep":
        rows = (row.split("\t", 2) for row in split_lines(text))
        return [(row[0], _number(row[1]), row[2]) for row in rows if row[2:]]
    if builtin == "ls" and arguments.get("stat"):
        size = re.search(r"a file of (.*?) bytes", text)
        return {"is_file": bool(size), "size": size and _number(size[1])}
    if builtin == "ls":
        return split_lines(text)
    if output.is_json:
        with suppress(ValueError, RecursionError):
            return clean(json.loads(text))
    return text


def _number(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _read(tree: Tree, path: str, offset: int = 1, limit: int | None = None) -> str:
    text = whole_text(tree, path)
    if offset == 1 and limit is None:
        return text
    return "\n".join(split_lines(text)[offset - (offset > 0) :][:limit])


def _ls(
    tree: Tree, path: str = "", pattern: str = "", relative: bool = False, stat: bool = False
) -> str:
    """`relative` and `stat` serve `os` and `pathlib`."""
    if stat:
        return "a folder" if (size := file_size(tree, path)) is None else f"a file of {size} bytes"
    return _lines(map(printable, all_files(tree, path, pattern, relative=relative)))


def _grep(tree: Tree, pattern: str, path: str = "", glob: str = "") -> str:
    matches = all_matches(tree, pattern, *split_glob(path, glob))
    return _lines(f"{printable(file)}\t{number}\t{line}" for file, number, line in matches)


def _lines(rows: Iterable[str]) -> str:
    kept, room = [], MAX_LISTING
    for row in rows:
        kept.append(row)
        if (room := room - len(row)) < 0:
            raise ToolError(f"That is over {MAX_LISTING:,} characters. Narrow the path or pattern.")
    return "\n".join(kept)


_WHOLE: dict[str, tuple[Callable[..., str], Json]] = {
    "read": (_read, schema(["path"], path=STRING, offset=_INTEGER, limit=_INTEGER)),
    "ls": (_ls, schema([], path=STRING, pattern=STRING, relative=_BOOLEAN, stat=_BOOLEAN)),
    "grep": (_grep, schema(["pattern"], pattern=STRING, path=STRING, glob=STRING)),
}
