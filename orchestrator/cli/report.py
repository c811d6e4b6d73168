"""The command that writes a run's report."""

from pathlib import Path

import click

from jitney.errors import UsageError
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.terminal import say


@click.command()
@click.argument("id")
@click.option("--out", metavar="FILE", help="Where to write it; - is stdout.  [default: ID.html]")
@click.option("--full", is_flag=True, help="Cut no long text, however large the page gets.")
@flags.store
def report(id: str, out: str | None, full: bool, store: str) -> None:
    """Write a run's report: one HTML page that needs no network."""
    from jitney.orchestrator.report.page import page_of
    from jitney.orchestrator.runtime import open_host

    with open_host(store) as host:
        page = page_of(host.store, id, full=full).encode()
    if out == "-":
        click.echo(page, nl=False)
        return
    path = Path(out or f"{id}.html")
    try:
        path.write_bytes(page)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Give --out a file in a folder that exists."
        ) from error
    say(f"Report: {path}")
