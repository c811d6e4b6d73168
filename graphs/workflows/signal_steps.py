"""The signals that a workflow waits for, with `ctx.receive`."""

from functools import partial

from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.steps import Ending
from jitney.memory_store.run.waits import signal_id

_ARGUMENTS = "signal"


def signal_work(record: Record, history: History, key: str, claimed: str) -> Work:
    """The wait for the signal `key`. `claimed` is the key of this one wait in the history."""
    id, withdraw = signal_id(key), partial(record.signals.withdraw, key)

    async def do() -> Done | Wait:
        arrival = await record.off_loop(record.signals.receive, key)
        return Done(arrival.value) if arrival else Wait(frozenset([id]))

    ending, arrival = history.ending(claimed, _ARGUMENTS), history.arrivals.get(id)
    if arrival and not ending:
        ending = Ending(_ARGUMENTS, 0, "value", arrival.value, is_loose=True)
    ended = arrival.time if arrival else None
    return Work(claimed, _ARGUMENTS, 0, ending, do, ended=ended, withdraw=withdraw, is_answer=True)
