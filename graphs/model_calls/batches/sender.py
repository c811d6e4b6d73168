"""Sending the calls that have gathered, as many as the caps leave room for."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, takewhile
from uuid import uuid4

from jitney.agents.models.batches.api import BatchApi, Create, CreationFailed
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import ModelError, Request
from jitney.graphs.execution import Execution
from jitney.graphs.model_calls.admission import ROOM_SECONDS
from jitney.graphs.model_calls.batches import answers, collector
from jitney.graphs.model_calls.batches.collector import Collector, next_look
from jitney.graphs.model_calls.batches.gathering import MOST_CALLS
from jitney.graphs.model_calls.caps import over_limit
from jitney.graphs.model_calls.payment import Payment
from jitney.log import log
from jitney.memory_store.db.database import pages
from jitney.memory_store.run.batched_calls import BatchedCall
from jitney.memory_store.run.batches import StoredBatch
from jitney.memory_store.run.ledger import Refusal

MOST_BYTES = 32 * 2**20
"""Of one batch, unless it has a single request."""
TRIAL_ABOVE = 500
TRIAL_CALLS = 20
"""Of more like calls than that, this many go ahead. A batch shows its errors only at its end."""


class Sender:
    """The owner of a run, as the one who sends its batches."""

    def __init__(self, execution: Execution, collector: Collector) -> None:
        self._execution = execution
        self._record = execution.record
        self._collector = collector
        self.not_before = 0.0
        """The Unix time before which it is no use to offer the queued calls again."""

    async def send(self, *, is_idle: bool = False, only_trials: bool = False) -> None:
        """With `is_idle`, nothing else goes on, so it raises Halt if no call fits the caps."""
        record = self._record
        queues = await record.off_loop(record.batched_calls.queues)
        trials = await record.off_loop(record.batches.trials) if queues else {}
        held_back = [kind for kind, has_ended in trials.items() if not has_ended]
        for model, kind, length in queues:
            if kind not in trials and length > TRIAL_ABOVE:
                await self._send_one(model, [], is_idle, trial=kind)
                held_back.append(kind)
        for model in () if only_trials else {queue.model for queue in queues}:
            while await self._send_one(model, held_back, is_idle):
                pass

    async def _send_one(
        self, model: str, held_back: Sequence[str], is_idle: bool, trial: str = ""
    ) -> bool:
        """Send one batch. True if another may follow."""
        record = self._record
        limit = TRIAL_CALLS if trial else MOST_CALLS
        calls = await record.off_loop(record.batched_calls.queued, model, limit, trial, held_back)
        if not calls or self._execution.draining.is_set():
            return False
        calls = calls[: min(call.room for call in calls)]
        first = (await record.off_loop(record.batched_calls.data, [calls[0].id])).get(calls[0].id)
        if not first:  # it has just been withdrawn
            return True
        if not (endpoint := await self._collector.endpoint(first["model"])):
            return False
        assert endpoint.batches
        # A new key makes another model of it, which is the one that must find the batch again.
        batch = StoredBatch(uuid4().hex[:24], endpoint.batches.identity, 0, trial, 0, 0)
        if not (calls := await self._fitting(batch, endpoint, calls, first["shortest"], is_idle)):
            return False
        calls, lines = await self._written(batch, endpoint, calls)
        if not calls:
            return True
        # First, so that a crash leaves a batch in doubt only if it comes during the request itself.
        create = await _prepared(endpoint.batches.api, batch.id, lines)
        batch = batch._replace(size=len(calls), time=time.time(), due=time.time())
        if await record.off_loop(record.batches.begin, batch, calls):
            return True  # the calls or the room have changed meanwhile
        return await self._create(batch, create)

    async def _fitting(
        self,
        batch: StoredBatch,
        endpoint: Endpoint,
        calls: list[BatchedCall],
        shortest: int,
        is_idle: bool,
    ) -> list[BatchedCall]:
        """The first calls, with their worst cases, as far as those fit the caps."""
        record = self._record
        payment = Payment(self._execution, "", "batch", endpoint.name, endpoint.listing)
        calls = await asyncio.to_thread(_priced, payment, calls)
        while refusal := await record.off_loop(record.ledger.refusal, batch.reservation(calls)):
            if len(calls) > 1:
                calls = calls[: min(max(_how_many_fit(calls, refusal), 1), len(calls) - 1)]
                continue
            if not is_idle or refusal.held_by:
                self.not_before = time.time() + ROOM_SECONDS
                await record.off_loop(record.batched_calls.note_cost, calls[0])
                return []
            [call] = calls
            max_tokens = payment.shortened(call.prompt, call.max_tokens, refusal)
            if max_tokens < shortest:
                prompt = payment.worst_case(call.prompt, 0)
                raise over_limit(refusal, batch.reservation(calls), prompt)
            calls = _priced(payment, [call._replace(max_tokens=max_tokens)])
        return calls

    async def _written(
        self, batch: StoredBatch, endpoint: Endpoint, calls: list[BatchedCall]
    ) -> tuple[list[BatchedCall], list[bytes]]:
        """The first calls, as far as one batch holds them, and their lines."""
        assert endpoint.batches
        record = self._record
        held: list[BatchedCall] = []
        lines: list[bytes] = []
        size = 0
        for page in pages(calls):
            stored = await record.off_loop(record.batched_calls.data, [call.id for call in page])
            for call in (call for call in page if call.id in stored):
                request = replace(Request(**stored[call.id]["request"]), max_tokens=call.max_tokens)
                try:
                    line = await endpoint.batches.api.line(batch.call_id(call), request)
                except ModelError as error:
                    await self._collector.settle(batch, [answers.failed(call, error)])
                    continue
                size += len(line)
                if lines and size > MOST_BYTES:
                    return held, lines
                held.append(call)
                lines.append(line)
            await asyncio.sleep(0)
        return held, lines

    async def _create(self, batch: StoredBatch, create: Create) -> bool:
        """The one attempt to make a batch. If its answer is lost, the collector looks for it."""
        record = self._record
        try:
            remote = await create()
        except ModelError as error:
            if error.billed:
                log.warning("batch not confirmed", run=record.id, cause=str(error))
                if isinstance(error, CreationFailed):
                    until = collector.doubt_ends(batch, collector.LISTING_SECONDS)
                    await record.off_loop(record.batches.note, batch, "lost", doubted=until)
                return False
            calls = await record.off_loop(record.batched_calls.in_batch, batch.id)
            had_others = len(await record.off_loop(record.batches.open)) > 1
            await self._collector.refused(batch, error, had_others=had_others)
            least, most = collector.LOOK_SECONDS
            backoff = min(least * 2 ** max(call.attempts for call in calls), most)
            self.not_before = time.time() + (getattr(error, "wait", None) or backoff)
            return False
        due = next_look(time.time())
        await record.off_loop(record.batches.note, batch, "sent", remote=remote, due=due)
        log.info("batch sent", run=record.id, batch=remote, requests=batch.size)
        return True


async def _prepared(api: BatchApi, tag: str, lines: Sequence[bytes]) -> Create:
    """A failure is put off until the batch is recorded, where it counts as any other refusal."""
    try:
        return await api.prepare(tag, lines)
    except ModelError as error:
        failure = error
        failure.billed = False

    async def fail() -> str:
        raise failure

    return fail


def _priced(payment: Payment, calls: Sequence[BatchedCall]) -> list[BatchedCall]:
    worst_case = cache(payment.worst_case)
    return [call._replace(cost=worst_case(call.prompt, call.max_tokens).cost) for call in calls]


def _how_many_fit(calls: Sequence[BatchedCall], refusal: Refusal) -> int:
    def count(sizes: list[float], room: float) -> int:
        return len([*takewhile(lambda total: total <= room, accumulate(sizes))])

    dollars, tokens = refusal.room
    by_tokens = count([call.prompt + call.max_tokens for call in calls], tokens)
    return min(count([call.cost for call in calls], dollars), by_tokens)
