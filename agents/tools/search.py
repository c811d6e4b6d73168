"""The `search` tool."""

from functools import partial
from typing import TYPE_CHECKING
from uuid import uuid4

from jitney.agents.blocks import Json
from jitney.agents.files import scans
from jitney.agents.files.normal_paths import normal_arguments
from jitney.agents.files.paths import printable
from jitney.agents.tool_output import Excerpt, Heading, Output
from jitney.agents.tools.invoke import invoke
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
            hits = searcher.search(tree, query, path, SHOWN, hurry=True)
        except JitneyError as error:
            raise ToolError(f"{error} Meanwhile, use grep.") from error
        caveat = f"\n[{hits.caveat}]" if hits.unindexed else ""
        unsearched = f"\n{scans.note(hits.scans)}" if hits.scans else ""
        unsearched += f"\n[{hits.cut_note}]" if hits.cut else ""
        if not hits:
            advice = " Try other words, or grep for exact text and ignored files."
            return Output(f"No matches.{caveat or advice}{unsearched}")
        more = MORE if hits.has_more else ""
        rows: list[str] = []
        shown = []
        headings = []
        for hit in hits:
            title = f"{printable(hit.path)}:{hit.start}-{hit.end}"
            headings.append(Heading(hit.path, len(rows), len(title)))
            numbers = enumerate(hits.shown[hit], len(rows) + 1)
            shown += [Excerpt(hit.path, number, number, row) for row, number in numbers]
            rows += [title, *hit.snippet.split("\n")]
        text = "\n".join(rows)
        notes = caveat + unsearched
        return Output(
            text + more + notes, shown=tuple(shown), headings=tuple(headings), stable=text + notes
        )

    async def run(arguments: Json, _: ToolContext) -> Output:
        query = arguments.get("query")
        path = arguments.get("path") or ""
        if not (isinstance(query, str) and query.strip() and isinstance(path, str)):
            raise ToolError("Give `query` as a few words, and `path`, if any, as a string.")
        # It waits for the hooks, which may need the loop's own threads.
        output: Output = await invoke(partial(search, query, path), uuid4().hex)
        return output

    normalise = partial(normal_arguments, tree, "search")
    return Tool("search", DESCRIPTION, SCHEMA, run, read_only=True, normalise=normalise)
