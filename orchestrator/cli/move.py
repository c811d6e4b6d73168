"""Taking runs out of a store, into one, and away."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from jitney.errors import UsageError
from jitney.memory_store import pruning
from jitney.memory_store.archive import export_run, open_archive
from jitney.memory_store.run.state import RunState
from jitney.orchestrator import erasure
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.cli.standing import brief, headline, next_steps
from jitney.orchestrator.runtime import open_host

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@click.command()
@click.argument("id")
@click.option("--out", metavar="DIR", help="A new or empty folder.  [default: ./ID]")
@flags.store
@flags.as_json
def export(id: str, out: str | None, store: str, as_json: bool) -> None:
    """Write a run, with its findings, as plain files."""
    folder = Path(out or id).expanduser().absolute()
    with open_host(store) as host:
        run = export_run(host.store, id, folder)
        if as_json:
            terminal.print_json(brief(host.store, run) | {"archive": folder})
        else:
            terminal.print_text(str(folder))
        terminal.say(headline(host.store, run))


@click.command("import")
@click.argument("dir")
@flags.store
@flags.as_json
def import_(dir: str, store: str, as_json: bool) -> None:
    """Take an exported run into a store, where it can resume."""
    with open_archive(Path(dir).expanduser()) as archive, open_host(store) as host:
        with archive.reading():
            permissions: dict[str, list[str]] = {}
            for each in archive.family():  # a child run has permissions of its own
                for name, values in _permissions(each.run).items():
                    permissions[name] = [*dict.fromkeys([*permissions.get(name, []), *values])]
        run = archive.import_into(host.store)
        if as_json:
            terminal.print_json(brief(host.store, run) | {"permissions": permissions})
        else:
            terminal.print_text(run.id)
        terminal.say(headline(host.store, run))
        terminal.say("It carries these permissions, and uses them if it goes on:")
        for name, values in permissions.items():
            terminal.say(f"  {name}: {', '.join(map(repr, values)) or 'none'}")
        if not all(map(os.path.isdir, permissions["dir"])):
            terminal.say("Its workspace is not on this machine. To go on, put it at the same path.")
        for line in next_steps(host.store, run):
            terminal.say(line)


@click.command()
@click.option("--older-than", required=True, metavar="AGE", help="Such as 30d, 12h or 2w.")
@click.option("--dry-run", is_flag=True, help="List the runs, and delete nothing.")
@flags.store
@flags.as_json
def prune(older_than: str, dry_run: bool, store: str, as_json: bool) -> None:
    """Delete old runs that are done, failed or cancelled."""
    age = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhdw])", older_than)
    if not age:
        raise UsageError(
            f"--older-than takes a number and one of s, m, h, d, w, as in 30d, not {older_than!r}."
        )
    before = time.time() - float(age[1]) * SECONDS[age[2]]
    with open_host(store) as host:
        ids = (pruning.ended_before if dry_run else pruning.prune)(host.store, before)
        if not dry_run:
            erasure.sweep(host.store)
    if as_json:
        terminal.print_json({"runs": ids, "dry_run": dry_run})
    elif ids:
        terminal.print_text("\n".join(ids))
    runs = "1 run" if len(ids) == 1 else f"{len(ids)} runs"
    terminal.say(f"{'Would delete' if dry_run else 'Deleted'} {runs}.")


def _permissions(run: RunState) -> dict[str, list[str]]:
    """All that the run's settings let it reach, by the names of the options that grant it."""
    access = run.spec.access
    agent = run.spec.agent
    found: dict[str, Any] = vars(access) | {"reuse": run.spec.reuse, "tenant": run.tenant}
    if run.spec.embeddings:
        found["embeddings"] = run.spec.embeddings
    if check := run.spec.terms.check or (agent or {}).get("check"):
        found["check"] = check
    models = [model.settings for model in run.spec.terms.all_models()]
    if agent:
        models += [agent["model"], agent["sub_model"], agent["compression"]["summary_model"]]
        found |= {name: agent[name] for name in ("preload", "skills")}
    for name in ("base_url", "key_env"):
        found[name] = list(dict.fromkeys(each.get(name) for each in _with_fallbacks(models)))
    return {
        name: [str(item) for item in ([value] if isinstance(value, str) else value or []) if item]
        for name, value in found.items()
    }


def _with_fallbacks(models: object) -> Iterator[dict[str, Any]]:
    """The stored settings of a model, or of a list of them. A bare name has none."""
    for model in models if isinstance(models, list) else [models]:
        if isinstance(model, dict):
            yield model
            yield from _with_fallbacks(model.get("fallback"))
