"""`jitney check`."""

import os
from dataclasses import replace
from typing import Any

import click

from jitney.agents.files.bucket import is_bucket
from jitney.errors import UsageError
from jitney.graphs.reuse.staleness import FRESH, STALE, Standing, standings
from jitney.memory_store.run.agents import LEAD
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.terminal import DONE, FAILED, one_line, print_json, print_table, say
from jitney.orchestrator.options import checked_workspace
from jitney.orchestrator.runtime import open_host
from jitney.orchestrator.sync import run_sync

NAMED = 5


@click.command()
@click.argument("id")
@click.option(
    "--dir",
    metavar="DIRECTORY",
    help="Where its workspace is now.  [default: where it was]",
)
@flags.embeddings
@flags.store
@flags.as_json
def check(id: str, dir: str | None, embeddings: str | None, store: str, as_json: bool) -> int:
    """List the findings whose evidence has changed.

    It calls no model. Exit status: 0 if all are fresh, 1 if any is stale or cannot be checked.
    """
    with open_host(store, embeddings=embeddings) as host:
        run = host.store.get(id)
        if run.status not in ("done", "failed"):
            raise UsageError(f"Run {id} cannot be checked yet: it is {run.status}. Let it finish.")
        access = run.spec.access
        if dir and not access.dir:
            raise UsageError(f"Run {id} had no workspace. Leave out --dir.")
        if (dir := checked_workspace(dir) or access.dir) and not (
            is_bucket(dir) or os.path.isdir(dir)
        ):
            raise UsageError(
                f"The workspace of run {id}, {dir}, has moved or gone. Give --dir where it is now."
            )
        allow = [permission for permission in access.allow if permission != "shell"]
        access = replace(access, dir=dir, allow=allow)
        equipment = host.resources.equip(id, access, embeddings=run.spec.embeddings)
        found = run_sync(standings(host.store.record(id), equipment), instead="")
    rows = list(map(_row, found))
    doubtful = [row for row in rows if row["status"] != FRESH]
    if as_json:
        print_json(rows)
    else:
        print_table([[row["path"] or "answer", row["status"], _why(row)] for row in doubtful])
    say(f"Run {id}: {len(rows) - len(doubtful)} of {len(rows)} fresh.")
    return FAILED if doubtful else DONE


def _row(standing: Standing) -> dict[str, Any]:
    member = standing.member
    return {
        "agent": member.id,
        "path": None if member.id == LEAD else f"/findings/{member.finding}",
        "status": standing.status,
        "changed": sorted(standing.changed),
        "unchecked": sorted(standing.unchecked),
    }


def _why(row: dict[str, Any]) -> str:
    what, names = (
        ("changed", row["changed"])
        if row["status"] == STALE
        else ("cannot check", row["unchecked"])
    )
    more = f", and {len(names) - NAMED} more" if names[NAMED:] else ""
    return f"{what}: {', '.join(one_line(name, 200) for name in names[:NAMED])}{more}"
