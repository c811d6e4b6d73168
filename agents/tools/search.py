"""The `search` tool."""

import asyncio
from typing import TYPE_CHECKING

from jitney.agents.blocks import Json
from jitney.agents.files.paths import printable
from jitney.agents.tool_output import Output, Span
from jitney.agents.tools.tool import Tool, ToolContext
from jitney.errors import JitneyError, ToolError

if TYPE_CHECKING:
    from jitney.agents.files.tree import Tree
    from jitney.agents.search.searcher import Searcher

DESCRIPTION = "Rank passages by words or a question. Start here if you don't know the exact text."
SHOWN = 10
MORE = f"\n[the best {SHOWN} of more matches; grep finds all]"
SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string"}, "path": {"type": "string"}},
    "required": ["query"],
}


def search_tool(tree: "Tree", searcher: "Searcher") -> Tool:
    def search(query: str, path: str) -> Output:
        try:
            hits = searcher.search(tree, query, path, SHOWN + 1, hurry=True)
        except JitneyError as error:
            raise ToolError(f"{error} Meanwhile, use grep.") from error
        caveat = f"\n[{hits.caveat}]" if hits.unindexed else ""
        if not hits:
            advice = " Try other words, or grep for exact text and ignored files."
            return Output(f"No matches.{caveat or advice}")
        best, more = hits[:SHOWN], MORE if hits[SHOWN:] else ""
        shown = [
            Span(hit.path, number, number)
            for hit in best
            for number in (int(line.partition("\t")[0]) for line in hit.snippet.split("\n"))
        ]
        text = "\n".join(
            f"{printable(hit.path)}:{hit.start}-{hit.end}\n{hit.snippet}" for hit in best
        )
        return Output(text + more + caveat, shown=tuple(shown), stable=text + caveat)

    async def run(arguments: Json, _: ToolContext) -> Output:
        query, path = arguments.get("query"), arguments.get("path") or ""
        if not (isinstance(query, str) and query.strip() and isinstance(path, str)):
            raise ToolError("Give `query` as a few words, and `path`, if any, as a string.")
        return await asyncio.to_thread(search, query, path)

    return Tool("search", DESCRIPTION, SCHEMA, run, read_only=True)
