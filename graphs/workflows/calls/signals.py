"""The signals that a workflow waits for, with `ctx.receive`."""

from typing import TYPE_CHECKING

from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.history import Ending, redone_key
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.waits import signal_id

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner

_ARGUMENTS = "signal"


def signal_work(history: History, signal: str, key: str) -> Work:
    """One wait for a signal. `key` is that of this wait in the history."""
    id = signal_id(signal)

    async def do(runner: "Runner") -> Done | Wait:
        record = runner.execution.record
        arrival = await record.off_loop(record.signals.receive, signal)
        return Done(arrival.value) if arrival else Wait(frozenset([id]))

    def arrived() -> Ending | None:
        arrival = history.arrivals.get(id)
        return arrival and Ending("signal", _ARGUMENTS, 0, "value", arrival.value, arrival.time)

    def withdraw(record: Record) -> None:
        record.signals.withdraw(signal)

    recorded = history.ending("signal", key, _ARGUMENTS)
    redone = history.start(redone_key(key))
    generation = redone.generation if redone else 0
    return Work("signal", key, _ARGUMENTS, generation, recorded, do, arrived, withdraw)
