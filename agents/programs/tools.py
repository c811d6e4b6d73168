"""The tools as a program has them: `read`, `ls` and `grep` give all there is, and give data.

Each result also has a plain text, so that hooks treat it as they do the model's.
`open` and `os` use the same tools with further arguments, so the same approvals and hooks apply.
"""

import copy
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

from jitney.agents.blocks import Json, clean
from jitney.agents.files.editing import Editor
from jitney.agents.files.encoding import split_lines
from jitney.agents.files.grep import all_matches, guess_note, skipped_note
from jitney.agents.files.listing import all_files
from jitney.agents.files.paths import printable
from jitney.agents.files.patterns import split_glob
from jitney.agents.files.reading import whole_text
from jitney.agents.files.scans import note_on
from jitney.agents.files.screening import screened
from jitney.agents.files.text import Decoded
from jitney.agents.files.tree import Tree
from jitney.agents.programs import raw_files
from jitney.agents.tool_output import Output
from jitney.agents.tools import value_types
from jitney.agents.tools.control import DELEGATE, FOLD, PYTHON
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.agents.tools.toolbox import STRING, Toolbox, schema
from jitney.errors import ToolError
from jitney.memory_store.codec import encode

MAX_LISTING = 64 * 2**20
"""Characters of one result of `ls` or `grep`."""
RAW = "raw"
"""The argument of `read` and `write` that means a file's very bytes."""

_INTEGER = {"type": "integer"}
_BOOLEAN = {"type": "boolean"}
_CODEC = {"type": "string", "enum": ["utf-8", "latin-1"]}
_SCHEMAS = {
    "read": schema(["path"], path=STRING, offset=_INTEGER, limit=_INTEGER, raw=_BOOLEAN),
    "ls": schema([], path=STRING, pattern=STRING, relative=_BOOLEAN, stat=_BOOLEAN, dated=_BOOLEAN),
    "grep": schema(["pattern"], pattern=STRING, path=STRING, glob=STRING),
    "write": schema(["path", "text"], path=STRING, text=STRING, raw=_CODEC, remove=_BOOLEAN),
}


def program_toolbox(
    toolbox: Toolbox, tree: Tree, editor: Editor | None = None, *, for_hooks: bool = False
) -> Toolbox:
    """The agent's own tools with the agent's own marks, but for those that steer its context.

    `for_hooks` says that hooks will look at the results. A second look needs no `editor`.
    """
    functions: dict[str, Callable[..., Output]] = {
        "read": partial(_read, tree, for_hooks),
        "ls": partial(_ls, tree),
        "grep": partial(_grep, tree),
    }
    theirs = copy.copy(toolbox)
    theirs.tools = dict(toolbox.tools)
    for name in toolbox.builtin:
        if name in functions:
            theirs.tools[name] = _running(toolbox.tools[name], functions[name])
        elif name == "write" and editor:
            theirs.tools[name] = _write_tool(toolbox.tools[name], editor)
        elif name == DELEGATE:
            theirs.tools[name] = _delegate_tool(toolbox.tools[name])
        elif name in (FOLD, PYTHON):
            del theirs.tools[name]
    return theirs


def as_data(builtin: str | None, arguments: Json, output: Output) -> Any:
    """What a result is to a program. `builtin` is the name of the tool, if it is jitney's own."""
    if builtin == "read" and arguments.get(RAW):
        return output.content.data if output.content else encode(output.text)
    if builtin in ("ls", "grep"):
        value = output.value
        value = clean(
            _as_hooks_left_it(builtin, arguments, output.text) if value is None else value
        )
        return [*map(tuple, value)] if builtin == "grep" else value
    text = clean(output.text)
    if output.is_json:
        with suppress(ValueError, RecursionError):
            return value_types.restore(clean(json.loads(text)), output.types)
    return str(text)


def _as_hooks_left_it(tool: str, arguments: Json, text: str) -> Any:
    """The value in a text that a hook wrote. The tool's own would hold what the hook took out.

    A hook may have masked a number. That must not lose a match, or make a folder of a file.
    """
    if tool == "grep":
        rows = (row.split("\t", 2) for row in split_lines(text))
        return [[row[0], _number(row[1]), row[2]] for row in rows if row[2:]]
    if arguments.get("dated"):
        return _number(text)
    if arguments.get("stat"):
        size = re.search(r"a file of (.*?) bytes", text)
        return {"is_file": bool(size), "size": _number(size[1]) if size else 0}
    return split_lines(text)


def _number(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _running(tool: Tool, function: Callable[..., Output]) -> Tool:
    async def run(given: Json, _: ToolContext) -> Output:
        output: Output = await invoke(partial(function, **given), uuid4().hex)
        return output

    return replace(tool, schema=_SCHEMAS[tool.name], run=run)


def _delegate_tool(tool: Tool) -> Tool:
    more = {"schema": {"type": "object"}, "tools": _BOOLEAN}
    return replace(tool, schema=tool.schema | {"properties": tool.schema["properties"] | more})


def _write_tool(tool: Tool, editor: Editor) -> Tool:
    def write(path: str, text: str, raw: str = "", remove: bool = False) -> Output:
        if raw or remove:
            return editor.write_bytes(path, _bytes(text, raw, remove))
        return editor.write(path, text)

    def preview(arguments: Json) -> str:
        path = arguments["path"]
        text = arguments["text"]
        raw = arguments.get(RAW, "")
        remove = arguments.get("remove", False)
        if raw or remove:
            return editor.preview_bytes(path, _bytes(text, raw, remove))
        return editor.preview(path, text=text)

    def normalise(arguments: Json) -> Json:
        """The normal path of a link is its target's, which a removal must not reach."""
        with suppress(ToolError):
            if arguments.get("remove") and editor.is_through_link(arguments["path"]):
                return arguments
        return tool.normalise(arguments) if tool.normalise else arguments

    return replace(_running(tool, write), preview=preview, normalise=normalise)


def _bytes(text: str, codec: str, remove: bool) -> bytes | None:
    try:
        return None if remove else text.encode(codec)
    except UnicodeEncodeError as error:
        raise ToolError(f"{text[error.start]!r} cannot be written in {codec}.") from None


def _read(
    tree: Tree,
    for_hooks: bool,
    path: str,
    offset: int = 1,
    limit: int | None = None,
    raw: bool = False,
) -> Output:
    if raw:
        return raw_files.opened(tree, path, for_hooks=for_hooks)
    text = whole_text(tree, path)
    notes = [note_on(path, text)]
    notes += guess_note({path: text.guess}) if isinstance(text, Decoded) else []
    if offset != 1 or limit is not None:
        text = "\n".join(split_lines(screened(text, path))[offset - (offset > 0) :][:limit])
    return Output(text, notes=tuple(filter(None, notes)))


def _ls(
    tree: Tree,
    path: str = "",
    pattern: str = "",
    relative: bool = False,
    stat: bool = False,
    dated: bool = False,
) -> Output:
    """`relative` serves `os.listdir`, and `stat` and `dated` serve `os.stat`."""
    if stat or dated:
        return raw_files.status(tree, path, dated=dated)
    skipped: dict[str, list[str]] = {}
    files = raw_files.names(tree, path) if relative else all_files(tree, path, pattern, skipped)
    text, names = _listing(map(printable, files), str)
    return Output(text, value=names, notes=tuple(skipped_note(skipped)))


def _grep(tree: Tree, pattern: str, path: str = "", glob: str = "") -> Output:
    notes: list[str] = []
    found = all_matches(tree, pattern, *split_glob(path, glob), notes)
    matches = ([printable(file), number, line] for file, number, line in found)
    text, value = _listing(matches, lambda match: "\t".join(map(str, match)))
    return Output(text, value=value, notes=tuple(notes))


def _listing(items: Iterable[Any], as_row: Callable[[Any], str]) -> tuple[str, list[Any]]:
    """The text that has a row for each item, and the items."""
    rows = []
    kept = []
    room = MAX_LISTING
    for item in items:
        rows.append(as_row(item))
        kept.append(item)
        if (room := room - len(rows[-1])) < 0:
            raise ToolError(f"That is over {MAX_LISTING:,} characters. Narrow the path or pattern.")
    return "\n".join(rows), kept
