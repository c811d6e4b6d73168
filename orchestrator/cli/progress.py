"""The tree of a run's agents, which is live on a terminal."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from jitney.errors import JitneyError
from jitney.graphs.forecast import Forecast, forecast
from jitney.memory_store.dollars import dollars
from jitney.memory_store.run.fan_outs import count_ended, most_telling
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.cli.terminal import one_line

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

SHOWN = 16
SHARE_OF_TIME = 0.05
"""The most of its time that the process spends on the display."""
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
    display = _Display(store, id)
    logger = logging.getLogger("jitney")
    if not sys.stderr.isatty() or logger.isEnabledFor(logging.DEBUG):
        yield
        if (run := store.find(id)) and run.agents > 1:
            _console().print(display.now(), soft_wrap=True)
        return
    from rich.live import Live

    logger.setLevel(logging.WARNING)
    with Live(console=_console(), get_renderable=display.latest, redirect_stdout=False):
        try:
            yield
        finally:
            display.expire()


def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True)


class _Display:
    """The picture of one run. That of a large run is made less often, as it takes longer."""

    def __init__(self, store: Store, id: str) -> None:
        self._record = store.record(id)
        self._picture: RenderableType = ""
        self._due = 0.0
        self._first_look: tuple[float, int] | None = None
        """When there was first a forecast, and how many of its agents had ended then."""

    def latest(self) -> "RenderableType":
        began = time.monotonic()
        if began >= self._due:
            self._picture = self.now()
            self._due = began + (time.monotonic() - began) / SHARE_OF_TIME
        return self._picture

    def expire(self) -> None:
        self._due = 0

    def now(self) -> "RenderableType":
        with suppress(JitneyError), self._record.scope.db.snapshot():
            return self._tree()
        return ""

    def _tree(self) -> "RenderableType":
        from rich.text import Text
        from rich.tree import Tree

        record = self._record
        run = record.state()
        ended = f"{count_ended(record.agents):,}/{run.agents:,} agents ended"
        title = f"{run.id}  {dollars(run.cost)} of {dollars(run.max_cost)}  {ended}"
        root = Tree(Text(title, "bold"), guide_style="dim")
        if run.status != "done" and (whole := forecast(record)) and whole.ended < whole.size:
            time_left = self._time_left(whole) if run.status == "running" else ""
            outlook = f"about {dollars(whole.cost)} for all {whole.size:,}{time_left}"
            root.label = Text.assemble((title, "bold"), "\n", outlook)
        nodes = {"": root}
        shown = most_telling(record.agents, SHOWN)
        width = max((len(one_line(each.id, 40)) + 4 * each.depth for each, _ in shown), default=0)
        for member, cost in shown:
            name = one_line(member.id, 40).ljust(width - 4 * member.depth)
            figures = f"turn {member.turns:<4} {member.context:>7,} tokens  {dollars(cost)}"
            line = Text.assemble(_MARKS[member.status], f" {name}  ", (figures, "dim"))
            if member.status == "running":
                line.append(_setback(record, member.id), "yellow")
            nodes[member.id] = nodes.get(member.parent, root).add(line)
        if run.agents > len(shown):
            root.add(Text(f"and {run.agents - len(shown):,} more", "dim"))
        return root

    def _time_left(self, whole: Forecast) -> str:
        """By the pace that this display has seen, so that no earlier pause counts."""
        now = time.monotonic()
        self._first_look = self._first_look or (now, whole.ended)
        then, ended_then = self._first_look
        if whole.ended <= ended_then:
            return ""
        seconds = (now - then) / (whole.ended - ended_then) * (whole.size - whole.ended)
        return f", {timedelta(seconds=math.ceil(seconds))} left"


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
