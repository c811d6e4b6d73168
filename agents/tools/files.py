"""The tools over the tree of paths. Their definitions are in every request, so they are terse."""

import asyncio
from collections.abc import Callable

from jitney.agents.blocks import Json
from jitney.agents.files.editing import edit, write
from jitney.agents.files.grep import grep
from jitney.agents.files.listing import ls
from jitney.agents.files.reading import read, read_outline
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool, ToolContext

_INTEGERS = ("context", "before", "after", "offset", "limit", "column")


def file_tools(tree: Tree) -> list[Tool]:
    def tool(
        name: str,
        function: Callable[..., Output],
        description: str,
        required: str,
        optional: str = "",
    ) -> Tool:
        properties = {
            parameter: {"type": "integer" if parameter in _INTEGERS else "string"}
            for parameter in f"{required} {optional}".split()
        }
        schema: Json = {"type": "object", "properties": properties}
        if required:
            schema["required"] = required.split()

        async def run(arguments: Json, _: ToolContext) -> Output:
            given = {key: arguments[key] for key in properties if arguments.get(key) is not None}
            return await asyncio.to_thread(function, tree, **given)

        read_only = function not in (write, edit)
        return Tool(name, description, schema, run, read_only, idempotent=function is write)

    return [
        tool(
            "ls",
            ls,
            "List a folder with sizes and dates, or all files under it that match a glob pattern.",
            "",
            "path pattern",
        ),
        tool(
            "grep",
            grep,
            "Find lines by regex; (?i) ignores case, \\n spans lines. "
            "glob filters files; context, before, after add lines.",
            "pattern",
            "path glob context before after",
        ),
        tool(
            "outline",
            read_outline,
            "A file's classes and functions, or headings, with line ranges.",
            "path",
        ),
        tool(
            "read",
            read,
            "Read a file, document, image or allowed URL: "
            "up to 300 lines from line offset, or a symbol by name.",
            "path",
            "offset limit column symbol encoding",
        ),
        tool("write", write, "Create or replace a file.", "path text"),
        tool("edit", edit, "Replace old, which must occur once, with new.", "path old new"),
    ]
