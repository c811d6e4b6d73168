"""A look at the batches of a paused run, which is not taken unless it has something to do.

A wait of a day has hundreds of looks. These need no pass, no tools and no lease, and they leave the
run's status and events alone.
"""

import asyncio
import time
from contextlib import suppress

from jitney.agents.models.endpoints import Endpoints
from jitney.agents.models.protocol import ModelError
from jitney.errors import UsageError
from jitney.graphs.model_calls.admission import ROOM_SECONDS
from jitney.graphs.model_calls.batches.collector import Collector
from jitney.graphs.waiting import earliest
from jitney.memory_store.run.batches import StoredBatch
from jitney.memory_store.run.ledger import Reservation
from jitney.memory_store.run.record import Record

PATIENCE_SECONDS = 20
"""Nothing can interrupt such a look, so one that takes longer is left to the run's owner."""


async def rests_on(record: Record) -> float | None:
    """The Unix time at which the run is next due. None if it should be taken now."""
    rest = await record.off_loop(record.batches.resting)
    if not rest or (rest.until and rest.until <= time.time()):
        return None
    endpoints = Endpoints(None)
    try:
        with suppress(ModelError, UsageError, TimeoutError):  # the owner meets it, and says why
            async with asyncio.timeout(PATIENCE_SECONDS):
                if await Collector(record, endpoints).has_work():
                    return None
            return await record.off_loop(_put_off, record)
        return None
    finally:
        await endpoints.aclose()


def _put_off(record: Record) -> float | None:
    with record.scope.write():
        batches = record.batches.open()
        queues = record.batched_calls.queues()
        if any(_may_be_sent(record, model, batches) for model in {each.model for each in queues}):
            return None
        if not (batches or queues):
            return None
        look = earliest(batch.due for batch in batches) or time.time() + ROOM_SECONDS
        return record.batches.rest_on(look)


def _may_be_sent(record: Record, model: str, batches: list[StoredBatch]) -> bool:
    """False while this model's queued calls wait for a trial, or for room under a cap."""
    on_trial = [batch.trial for batch in batches]
    for call in record.batched_calls.queued(model, 1, "", on_trial):
        worst = Reservation("", "", "batch", model, call.cost, call.prompt + call.max_tokens)
        refusal = record.ledger.refusal(worst)
        return not (refusal and refusal.held_by)
    return False
