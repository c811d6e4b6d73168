"""The tree of a run's agents, which is live on a terminal."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from jitney.errors import JitneyError
from jitney.memory_store.run.agents import AgentState
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.cli.terminal import one_line

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

SHOWN = 16
_MARKS = {
    "pending": ("·", "dim"),
    "running": ("●", "cyan"),
    "done": ("✓", "green"),
    "partial": ("◐", "yellow"),
    "failed": ("✗", "red"),
}


@contextmanager
def showing_progress(store: Store, id: str) -> Iterator[None]:
    """Anywhere but on a terminal, the log's lines are the progress, and the tree follows them."""
    logger = logging.getLogger("jitney")
    if not sys.stderr.isatty() or logger.isEnabledFor(logging.DEBUG):
        yield
        if len(store.record(id).agents.all()) > 1:
            _console().print(_tree(store, id), soft_wrap=True)
        return
    from rich.live import Live

    logger.setLevel(logging.WARNING)
    with Live(console=_console(), get_renderable=lambda: _tree(store, id), redirect_stdout=False):
        yield


def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True)


def _tree(store: Store, id: str) -> "RenderableType":
    from rich.text import Text
    from rich.tree import Tree

    with suppress(JitneyError):
        run = store.get(id)
        record = store.record(id)
        members = record.agents.all()
        costs = record.ledger.cost_by_agent()
        ended = sum(bool(member.ended) for member in members)
        title = f"{id}  ${run.cost:.2f} of ${run.max_cost:.2f}  {ended}/{len(members)} agents ended"
        nodes = {"": Tree(Text(title, "bold"), guide_style="dim")}
        shown = _most_telling(members)
        width = max(
            (len(one_line(member.id, 40)) + 4 * member.depth for member in shown), default=0
        )
        for member in shown:
            name = one_line(member.id, 40).ljust(width - 4 * member.depth)
            cost = costs.get(member.id, 0)
            figures = f"turn {member.turns:<4} {member.context:>7,} tokens  ${cost:.2f}"
            line = Text.assemble(_MARKS[member.status], f" {name}  ", (figures, "dim"))
            if member.status == "running":
                line.append(_setback(record, member.id), "yellow")
            nodes[member.id] = nodes.get(member.parent, nodes[""]).add(line)
        if len(members) > len(shown):
            nodes[""].add(Text(f"and {len(members) - len(shown)} more", "dim"))
        return nodes[""]
    return ""


def _setback(record: Record, agent: str) -> str:
    """What has held up the agent's model call, if it has had no reply since."""
    event = record.journals.latest(agent, ["retry", "wait", "fallback", "reply"])
    if event is None or event.kind == "reply":
        return ""
    if event.kind == "wait":
        what = time.strftime("waits until %H:%M:%S", time.localtime(event.data["until"]))
    else:
        what = "retrying" if event.kind == "retry" else f"on {event.data['to']}"
    return "  " + one_line(f"{what}: {event.data['cause']}", 80)


def _most_telling(members: list[AgentState]) -> list[AgentState]:
    def urgency(member: AgentState) -> tuple[bool, bool, float]:
        return member.id != "lead", member.status != "running", -(member.ended or 0)

    return sorted(sorted(members, key=urgency)[:SHOWN], key=lambda member: member.position)
