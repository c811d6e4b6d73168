"""The commands for schedules."""

from typing import Any, cast

import click

from jitney.orchestrator import schedules
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.cli.run import access_flags, agent_flags, agent_from
from jitney.orchestrator.options import Options
from jitney.orchestrator.runtime import open_host


@click.command()
@click.argument("name")
@click.argument("task")
@click.option("--cron", required=True, metavar="LINE", help="When, such as '0 3 * * *'.")
@click.option("--timezone", default="UTC", show_default=True, metavar="ZONE", help="Of the line.")
@access_flags
@agent_flags
@flags.caps
@click.option(
    "--reuse", is_flag=True, help="Keep the last run's findings where nothing has changed."
)
@flags.embeddings
@flags.store
@flags.as_json
def schedule(
    name: str,
    task: str,
    cron: str,
    timezone: str,
    store: str,
    embeddings: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Have a worker do TASK at each time of a cron line. The same NAME replaces the schedule."""
    agent = agent_from(given)
    with open_host(store, embeddings=embeddings) as host:
        made = host.schedule(name, agent, [task], cron, timezone, cast(Options, given))
    if as_json:
        terminal.print_json(_as_data(made))
    terminal.say(f"{name} is next due at {_when(made)}. `jitney worker` starts its runs.")


@click.command("schedules")
@flags.tenant
@flags.store
@flags.as_json
def schedules_(tenant: str | None, store: str, as_json: bool) -> None:
    """List the schedules."""
    with open_host(store) as host:
        host.store.check_exists()
        found = schedules.listed(host.store, tenant)
    if as_json:
        return terminal.print_json([*map(_as_data, found)])
    if not found:
        return terminal.say("There are no schedules.")
    rows = [[each.name, each.target, each.cron, _when(each), each.last_run or ""] for each in found]
    terminal.print_table([["NAME", "TARGET", "CRON", "NEXT", "LAST RUN"], *rows])


@click.command()
@click.argument("name")
@flags.store
@flags.as_json
def unschedule(name: str, store: str, as_json: bool) -> None:
    """Remove a schedule. Its runs stay."""
    with open_host(store) as host:
        schedules.remove(host.store, name)
    if as_json:
        terminal.print_json({"name": name, "status": "unscheduled"})


def _when(schedule: schedules.Schedule) -> str:
    return f"{schedule.next:%Y-%m-%d %H:%M:%S} {schedule.timezone}"


def _as_data(schedule: schedules.Schedule) -> dict[str, Any]:
    return vars(schedule) | {"next": schedule.next.isoformat()}
