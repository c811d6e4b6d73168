"""`jitney search`: the agents' search, for people."""

import json
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jitney.memory_store.errors import JitneyError, UsageError
from jitney.memory_store.location import DEFAULT_STORE, cache_folder, local_folder

if TYPE_CHECKING:
    from jitney.agents.search.searcher import Hit

# Control codes, the marks that reorder text, and what stands for bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@click.command()
@click.argument("query")
@click.option("--dir", "folder", default=".", metavar="DIR", help="The folder to search.")
@click.option("--store", default=DEFAULT_STORE, help="The store, which keeps the index.")
@click.option("--limit", type=click.IntRange(1, 1000), default=10, help="The most hits to print.")
@click.option("--embeddings", metavar="NAME", help="Rank by meaning too, with this ONNX model.")
@click.option("--json", "as_json", is_flag=True, help="Print the hits as a JSON list.")
def search(
    query: str, folder: str, store: str, limit: int, embeddings: str | None, as_json: bool
) -> None:
    """Rank a folder's passages for QUERY. With -, read a query a line, and print JSON lines."""
    from jitney.agents.files.tree import Tree
    from jitney.agents.files.workspace import Workspace
    from jitney.agents.search.searcher import Searcher
    from jitney.agents.tools.tool import ToolError

    root = Path(folder).expanduser()
    if not root.is_dir():
        raise UsageError(f"{folder} is not a folder. Give --dir the folder to search.")
    if not query.strip():
        raise UsageError("The query is empty. Give a few words, or - to read queries from stdin.")
    workspace = Workspace(root, hidden=[local_folder(store)])
    tree = Tree(workspace, {})
    queries = (
        (line.decode(errors="replace") for line in sys.stdin.buffer) if query == "-" else [query]
    )
    with closing(Searcher(cache_folder(store), embeddings)) as searcher:
        for text in queries:
            try:
                hits = searcher.search(tree, text, limit=limit)
            except ToolError as error:
                raise JitneyError(str(error)) from error
            if as_json or query == "-":
                click.echo(json.dumps([hit._asdict() for hit in hits]))
            else:
                _print(hits)


def _print(hits: list["Hit"]) -> None:
    if not hits:
        click.echo("No matches.", err=True)
    for hit in hits:
        click.secho(_UNPRINTABLE.sub("\ufffd", f"{hit.path}:{hit.start}-{hit.end}"), bold=True)
        for line in hit.snippet.split("\n"):
            click.echo("  " + _UNPRINTABLE.sub("\ufffd", line))
