"""What a run will cost in all, judged by the agents of each fan-out that have ended."""

from collections import defaultdict
from typing import NamedTuple

from jitney.memory_store.run.fan_outs import BegunAgent, FanOutTotals, progress
from jitney.memory_store.run.record import Record


class Forecast(NamedTuple):
    """The whole of a run, as far as its fan-outs show it."""

    cost: float
    ended: int
    """How many agents of those fan-outs have ended."""
    size: int
    """How many they will have."""


class _Unknown(Exception):
    """The exception for a fan-out whose size is unknown, or none of whose agents has ended."""


def forecast(record: Record) -> Forecast | None:
    """None while there is nothing to judge by. It blocks."""
    with record.scope.db.snapshot():
        cost = record.state().cost
        tree = _FanOutTree(*progress(record.agents, record.history))
    try:
        to_come = tree.to_come("")
    except _Unknown:
        return None
    return Forecast(cost + to_come, tree.ended, tree.size) if tree.size else None


def cost_of_whole(record: Record) -> float | None:
    """`run.forecast`. It blocks."""
    if (run := record.state()).status == "done":
        return run.cost
    found = forecast(record)
    return found.cost if found else None


class _FanOutTree:
    """The fan-outs of a run, each below the agent that began it."""

    def __init__(self, fan_outs: list[FanOutTotals], begun: list[BegunAgent]) -> None:
        self.ended = 0
        self.size = 0
        self._below: dict[str, list[FanOutTotals]] = defaultdict(list)
        self._begun: dict[tuple[str, str], list[BegunAgent]] = defaultdict(list)
        for fan_out in fan_outs:
            self._below[fan_out.parent].append(fan_out)
        for agent in begun:
            self._begun[agent.parent, agent.fan_out].append(agent)

    def to_come(self, parent: str) -> float:
        """What has yet to be spent below an agent, or below the workflow. It counts the agents."""
        return sum(map(self._to_come_in, self._below.get(parent, ())))

    def _to_come_in(self, fan_out: FanOutTotals) -> float:
        begun = self._begun.get((fan_out.parent, fan_out.id), ())
        if fan_out.size == 1:  # it has no like, but its own sub-agents may
            return sum(self.to_come(agent.id) for agent in begun)
        if fan_out.size is None or not fan_out.ended:
            raise _Unknown
        self.ended += fan_out.ended
        self.size += fan_out.size
        left = fan_out.size - fan_out.ended
        return max(left * _usual_cost(fan_out) - sum(map(self._spent, begun)), 0)

    def _spent(self, agent: BegunAgent) -> float:
        spent = agent.cost
        for fan_out in self._below.get(agent.id, ()):
            spent += fan_out.cost + sum(map(self._spent, self._begun[agent.id, fan_out.id]))
        return spent


def _usual_cost(fan_out: FanOutTotals) -> float:
    """The first agent is left out, as it alone has paid to put their setup in the cache."""
    if fan_out.ended == 1:
        return fan_out.cost
    return (fan_out.cost - fan_out.first_cost) / (fan_out.ended - 1)
