"""`jitney runs` and `jitney show`. They start quickly, as they import little but the store."""

import json
import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import click

from jitney.errors import UsageError
from jitney.memory_store.dollars import dollars
from jitney.memory_store.run.agent_names import agent_named
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.state import STATUSES, RunState
from jitney.memory_store.store import Store
from jitney.orchestrator.activity import Member, members
from jitney.orchestrator.cli import flags
from jitney.orchestrator.cli.standing import brief, headline, next_steps
from jitney.orchestrator.cli.terminal import one_line, print_json, print_table, print_text, say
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
    with closing(Store(store)) as opened:
        opened.check_exists()
        found = opened.runs(status, limit, tenant, before)
        if as_json:
            print_json([brief(opened, run) for run in found])
            return
    if found:
        rows = [
            [r.id, r.status, dollars(r.cost), _when(r.created), one_line(task_of(r), 60)]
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
    with closing(Store(store)) as opened:
        state = opened.get(id)
        record = opened.record(id)
        if turn is not None:
            from jitney.agents.context.journal import replay

            request = replay(record.journals, agent_named(record.agents, agent or LEAD).id, turn)
            parts = ("max_tokens", "tools", "system", "messages")
            click.echo(
                json.dumps(
                    {part: getattr(request, part) for part in parts}, indent=None if as_json else 2
                )
            )
        elif agent:
            member = agent_named(record.agents, agent)
            text = member.result.get("text") or record.findings.read(member.finding)
            if text is None:
                raise UsageError(f"{agent} has written nothing yet. --turn shows a request of its.")
            (print_json if as_json else print_text)(text)
        elif as_json:
            from jitney.orchestrator.cli.outcome import describe
            from jitney.orchestrator.runtime import open_host

            with open_host(store) as host:
                print_json(describe(host, state) | {"agents": members(record)})
        else:
            _overview(opened, state)


def _overview(store: Store, state: RunState) -> None:
    record = store.record(state.id)
    states = {agent.id: agent for agent in record.agents.all()}
    print_text(f"{headline(store, state)}\n{one_line(task_of(state), 400)}\n")
    rows = [
        _row(_as_shown(m, state), None if m.is_step else states.get(m.id)) for m in members(record)
    ]
    for child in record.children.all():
        rows.append([child.id, child.status, "", "", dollars(child.cost), "a child run"])
    print_table([["AGENT", "STATUS", "TURNS", "CONTEXT", "COST", ""], *rows])
    print_text("\n".join(["", *next_steps(store, state)]))
    if state.status == "done":
        print_text(
            f"\n{state.answer if isinstance(state.answer, str) else json.dumps(state.answer)}"
        )


def _as_shown(member: Member, run: RunState) -> Member:
    """An agent's row stays `running` until it ends, though its run may have ended first."""
    if member.status == "running" and run.status in ("stopped", "cancelled", "failed"):
        return replace(member, status="unfinished", since=None)
    return member


def _row(member: Member, state: AgentState | None) -> list[str]:
    remark = member.activity
    if member.activity and member.since:
        remark += f", for {timedelta(seconds=max(int(time.time() - member.since), 0))}"
    if state is None:
        return [one_line(member.id, 60), member.status, "", "", "", remark]
    remark = remark or ("reused" if "reused" in state.result else state.result.get("cause", ""))
    figures = [str(member.turns), f"{state.context:,}", dollars(member.cost)]
    return [member.id, member.status, *figures, remark]


def _when(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))
