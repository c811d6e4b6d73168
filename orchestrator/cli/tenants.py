"""The commands that concern a tenant as a whole."""

import click

from jitney.errors import UsageError
from jitney.memory_store.dollars import dollars as in_dollars
from jitney.orchestrator import erasure, tenants
from jitney.orchestrator.cli import flags, terminal
from jitney.orchestrator.runtime import open_host


@click.command(context_settings={"ignore_unknown_options": True})  # so that -5 is an amount
@click.argument("tenant")
@click.argument("dollars", required=False)
@click.option("--per", type=click.Choice(["day", "month"]), default="month", show_default=True)
@flags.store
@flags.as_json
def budget(tenant: str, dollars: str | None, per: str, store: str, as_json: bool) -> None:
    """Show a tenant's budget and spending, or set the budget. DOLLARS may be `none`."""
    with open_host(store) as host:
        host.store.check_exists()
        if dollars is not None:
            tenants.set_budget(host.store, tenant, _amount(dollars), per)
        found = tenants.budget(host.store, tenant)
        spent = tenants.spent(host.store, tenant)
    amount, per = (found.amount, found.period) if found else (None, "month")
    if as_json:
        return terminal.print_json({"tenant": tenant, "budget": amount, "per": per, "spent": spent})
    limit = "with no budget" if amount is None else f"of {in_dollars(amount)}"
    when = "today" if per == "day" else "this month"
    terminal.print_text(f"{tenant} has spent {in_dollars(spent)} {when}, {limit}.")


@click.command()
@click.argument("tenant")
@flags.store
@flags.as_json
def purge(tenant: str, store: str, as_json: bool) -> None:
    """Cancel a tenant's runs, and remove all but its budget and spending."""
    with open_host(store) as host:
        ids = erasure.purge(host.store, tenant)
    if as_json:
        terminal.print_json({"tenant": tenant, "runs": ids})
    terminal.say(f"Purged {tenant}: {len(ids)} {'run' if len(ids) == 1 else 'runs'}.")


def _amount(text: str) -> float | None:
    try:
        return None if text == "none" else float(text.removeprefix("$"))
    except ValueError:
        raise UsageError(f"A budget is a number of dollars, or `none`, not {text!r:.60}.") from None
