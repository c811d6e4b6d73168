"""The commands that only look."""

import json
import time

import click

from jitney.agents.context.journal import replay
from jitney.errors import UsageError
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.state import STATUSES, RunState
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.outcome import brief, describe, headline, next_steps
from jitney.orchestrator.cli.terminal import one_line, print_json, print_table, print_text, say
from jitney.orchestrator.handle import find
from jitney.orchestrator.hosting.host import Host
from jitney.orchestrator.runtime import open_host
from jitney.orchestrator.showing import task_of


@click.command()
@click.option("--status", type=click.Choice(STATUSES), help="Only those that have it.")
@click.option(
    "--limit", type=click.IntRange(1, 10**9), default=100, metavar="N", help="[default: 100]"
)
@flags.tenant
@click.option("--before", metavar="ID", help="Go on after this run, the last of a page.")
@flags.store
@flags.as_json
def runs(
    status: str | None,
    limit: int,
    tenant: str | None,
    before: str | None,
    store: str,
    as_json: bool,
) -> None:
    """List runs, newest first."""
    with open_host(store) as host:
        host.store.check_exists()
        found = host.store.runs(status, limit, tenant, before)
    if as_json:
        print_json(list(map(brief, found)))
    elif found:
        rows = [
            [r.id, r.status, f"${r.cost:.2f}", _when(r.created), one_line(task_of(r), 60)]
            for r in found
        ]
        print_table([["ID", "STATUS", "COST", "CREATED", "TASK"], *rows])
    else:
        say("No runs.")


@click.command()
@click.argument("id")
@click.option("--agent", metavar="AGENT", help="Print its finding, or with --turn its request.")
@click.option(
    "--turn", type=int, metavar="N", help="Print the request of this turn, as it was sent."
)
@flags.store
@flags.as_json
def show(id: str, agent: str | None, turn: int | None, store: str, as_json: bool) -> None:
    """Show a run's status, agents, costs and answer."""
    with open_host(store) as host:
        state = host.store.get(id)
        record = host.store.record(id)
        if turn is not None:
            request = replay(record.journals, record.agents.get(agent or LEAD).id, turn)
            parts = ("max_tokens", "tools", "system", "messages")
            click.echo(
                json.dumps(
                    {part: getattr(request, part) for part in parts}, indent=None if as_json else 2
                )
            )
        elif agent:
            member = record.agents.get(agent)
            text = member.result.get("text") or record.findings.read(member.finding)
            if text is None:
                raise UsageError(f"{agent} has written nothing yet. --turn shows a request of its.")
            (print_json if as_json else print_text)(text)
        elif as_json:
            print_json(describe(host, state))
        else:
            _overview(host, state)


@click.command()
@click.argument("id")
@click.option(
    "--after", type=click.IntRange(0, 2**62), default=0, metavar="CURSOR", help="Go on from here."
)
@flags.store
@flags.as_json
def events(id: str, after: int, store: str, as_json: bool) -> None:
    """Print a run's events, and follow them while it is active."""
    with open_host(store) as host:
        for event in find(host, id).events(after):
            if as_json:
                print_json(event)
            else:
                data = json.dumps(event.data, ensure_ascii=False)
                print_text(one_line(f"{event.cursor} {event.agent} {event.kind} {data}", 200))


def _overview(host: Host, state: RunState) -> None:
    record = host.store.record(state.id)
    costs = record.ledger.cost_by_agent()
    print_text(f"{headline(state)}\n{one_line(task_of(state), 400)}\n")
    rows = [
        [
            m.id,
            m.status,
            str(m.turns),
            f"{m.context:,}",
            f"${costs.get(m.id, 0):.3f}",
            "reused" if "reused" in m.result else m.result.get("cause", ""),
        ]
        for m in record.agents.all()
    ]
    print_table([["AGENT", "STATUS", "TURNS", "CONTEXT", "COST", ""], *rows])
    print_text("\n".join(["", *next_steps(host, state)]))
    if state.status == "done":
        print_text(
            f"\n{state.answer if isinstance(state.answer, str) else json.dumps(state.answer)}"
        )


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
