"""`jitney diff`, `jitney apply` and `jitney rollback`."""

import sys

import click

from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.standing import command
from jitney.orchestrator.cli.terminal import print_json, printable, say
from jitney.orchestrator.handle import find
from jitney.orchestrator.runtime import open_host
from jitney.orchestrator.undo import agents_with_drafts

MAX_NAMED = 20


@click.command()
@click.argument("id")
@click.option("--agent", metavar="AGENT", help="Show only the draft of this agent.")
@flags.store
def diff(id: str, agent: str | None, store: str) -> None:
    """Show what a run changed in the workspace, or in its draft."""
    with open_host(store) as host:
        text = find(host, id).diff(agent)
        if agent is not None and not text:
            say(f"{agent} has no changes in a draft of its own.")
        elif agent is None and (ids := agents_with_drafts(host.store.record(id))):
            more = f" and {len(ids) - MAX_NAMED:,} more" if ids[MAX_NAMED:] else ""
            show = command(host.store, "diff", id, "--agent", ids[0])
            say(f"Agents with drafts: {', '.join(ids[:MAX_NAMED])}{more}. To see one: {show}")
    # A pipe gets the exact text, so that `git apply` takes it.
    click.echo(printable(text) if sys.stdout.isatty() else text.encode(errors="replace"), nl=False)


@click.command()
@click.argument("id")
@flags.store
@flags.as_json
def apply(id: str, store: str, as_json: bool) -> None:
    """Merge a run's draft into the workspace."""
    with open_host(store) as host:
        paths = find(host, id).apply()
    if as_json:
        print_json({"id": id, "applied": paths})
    elif paths:
        say(f"Run {id}: {_files(paths)} changed.")
    else:
        say(f"Run {id} has nothing new to apply. A draft is applied once, even after a rollback.")


@click.command()
@click.argument("id")
@flags.store
@flags.as_json
def rollback(id: str, store: str, as_json: bool) -> None:
    """Undo what a run changed in the workspace."""
    with open_host(store) as host:
        paths = find(host, id).rollback()
    if as_json:
        print_json({"id": id, "restored": paths})
    else:
        say(f"Run {id}: {_files(paths)} put back.")


def _files(paths: list[str]) -> str:
    return f"{len(paths):,} file{'s' * (len(paths) != 1)}"
