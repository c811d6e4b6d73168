"""The tools over the tree of paths. Their definitions are in every request, so they are terse."""

import asyncio
from collections.abc import Callable
from functools import partial
from uuid import uuid4

from jitney.agents.blocks import Json
from jitney.agents.files.editing import Editor
from jitney.agents.files.grep import grep
from jitney.agents.files.listing import ls
from jitney.agents.files.normal_paths import normal_arguments
from jitney.agents.files.reading import read, read_outline
from jitney.agents.files.tree import Tree
from jitney.agents.tool_output import Output
from jitney.agents.tools.invoke import invoke
from jitney.agents.tools.threads import on_spare_thread
from jitney.agents.tools.tool import Tool, ToolContext

_INTEGERS = ("context", "before", "after", "offset", "limit", "column", "page")


def file_tools(tree: Tree, editor: Editor | None = None) -> list[Tool]:
    writer = editor or Editor(tree)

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

        def given(arguments: Json) -> Json:
            return {key: arguments[key] for key in properties if arguments.get(key) is not None}

        async def run(arguments: Json, _: ToolContext) -> Output:
            if name in ("ls", "write", "edit"):
                return await asyncio.to_thread(function, **given(arguments))
            # These wait for the hooks, which may need the loop's own threads.
            work = partial(function, **given(arguments))
            output: Output = await invoke(work, uuid4().hex, on_spare_thread)
            return output

        normalise = partial(normal_arguments, tree, name)
        if name not in ("write", "edit"):
            return Tool(name, description, schema, run, read_only=True, normalise=normalise)
        return Tool(
            name,
            description,
            schema,
            run,
            normalise=normalise,
            idempotent=name == "write",
            preview=lambda arguments: writer.preview(**given(arguments)),
            is_private=lambda arguments: writer.is_private(arguments["path"]),
        )

    return [
        tool(
            "ls",
            partial(ls, tree),
            "List a folder with sizes and dates, or all files under it matching a glob pattern.",
            "",
            "path pattern",
        ),
        tool(
            "grep",
            partial(grep, tree),
            "Find lines by regex; (?i) ignores case, \\n spans lines. "
            "glob filters files; context, before, after add lines.",
            "pattern",
            "path glob context before after",
        ),
        tool(
            "outline",
            partial(read_outline, tree),
            "A file's classes and functions, or headings, with line ranges.",
            "path",
        ),
        tool(
            "read",
            partial(read, tree),
            "Read a file, document, image or allowed URL: "
            "up to 300 lines from line offset, or a named symbol. "
            "page shows a PDF page as an image.",
            "path",
            "offset limit column symbol encoding page",
        ),
        tool("write", writer.write, "Create or replace a file.", "path text"),
        tool("edit", writer.edit, "Replace old, which must occur once, with new.", "path old new"),
    ]
