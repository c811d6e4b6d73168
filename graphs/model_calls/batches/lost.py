"""The search for a batch whose id was lost, among those that its provider lists."""

import time
from contextlib import aclosing

from jitney.agents.models.batches.api import BatchApi, Candidate, Gone
from jitney.memory_store.run.batches import StoredBatch
from jitney.memory_store.run.record import Record

KEPT_SECONDS = 29 * 86_400
"""How long the providers keep results."""


async def candidates(record: Record, api: BatchApi, batch: StoredBatch) -> list[Candidate]:
    """The provider's batches that may be this one, and are no other of the store's."""
    listed = await api.candidates(batch.id, batch.size, batch.time)
    known = await record.off_loop(record.batches.known_among, [each.batch.id for each in listed])
    return [each for each in listed if each.batch.id not in known]


async def is_same(api: BatchApi, batch: StoredBatch, candidate: Candidate) -> bool:
    """Whether a candidate can be shown, by now, to be this batch."""
    if candidate.is_certain or not candidate.batch.has_ended:
        return candidate.is_certain
    try:
        async with aclosing(api.results(candidate.batch)) as results:
            async for result in results:
                if result.id.startswith(batch.id):
                    return True
    except Gone:
        # If it is as old as ours, it may be ours, and must not be bought again unasked.
        return has_lapsed(batch)
    return False


def has_lapsed(batch: StoredBatch) -> bool:
    return time.time() > batch.time + KEPT_SECONDS
