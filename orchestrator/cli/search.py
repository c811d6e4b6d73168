"""`jitney search`: the agents' search, for people."""

import sys
from contextlib import closing
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING

import click

from jitney.errors import JitneyError, UsageError
from jitney.memory_store.db.sqlite import reporting_failures
from jitney.memory_store.location import cache_folder, local_folder, make_folder
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.terminal import one_line, print_json, print_text, say, start_logging

if TYPE_CHECKING:
    from jitney.agents.search.searcher import Hit


@click.command()
@click.argument("query")
@click.option("--dir", "folder", default=".", metavar="DIR", help="The folder to search.")
@click.option("--limit", type=click.IntRange(1, 1000), default=10, help="The most hits to print.")
@flags.store
@flags.embeddings
@flags.as_json
def search(
    query: str, folder: str, store: str, limit: int, embeddings: str | None, as_json: bool
) -> None:
    """Rank a folder's passages for QUERY. With -, read a query a line, and print JSON lines."""
    from jitney.agents.files.scans import listed
    from jitney.agents.files.tree import Tree
    from jitney.agents.files.workspace import Workspace
    from jitney.agents.search.searcher import Searcher
    from jitney.errors import ToolError

    root = Path(folder).expanduser()
    if not root.is_dir():
        raise UsageError(f"{folder} is not a folder. Give --dir the folder to search.")
    if not query.strip():
        raise UsageError("The query is empty. Give a few words, or - to read queries from stdin.")
    with reporting_failures(local_folder(store)):
        make_folder(local_folder(store))
    if sys.stderr.isatty():
        start_logging(verbose=False)  # for the progress of the index
    workspace = Workspace.on_disk(root, hidden=[local_folder(store)])
    tree = Tree(workspace, {})
    queries = (
        (line.decode(errors="replace") for line in sys.stdin.buffer) if query == "-" else [query]
    )
    with closing(Searcher(cache_folder(store), embeddings)) as searcher:
        for text in queries:
            try:
                hits = searcher.search(tree, text, limit=limit, hurry=query != "-")
            except ToolError as error:
                raise JitneyError(str(error)) from error
            if as_json or query == "-":
                print_json([hit._asdict() for hit in hits])
            else:
                _print(hits)
            if hits.unindexed:
                say(hits.caveat)
            if hits.cut:
                say(hits.cut_note)
            if hits.scans:
                say(f"Not searched, as they have no text: {one_line(listed(hits.scans), 4000)}.")


def _print(hits: list["Hit"]) -> None:
    if not hits:
        say("No matches.")
    for hit in hits:
        click.secho(f"{one_line(hit.path, 1024)}:{hit.start}-{hit.end}", bold=True)
        print_text(indent(hit.snippet, "  "))
