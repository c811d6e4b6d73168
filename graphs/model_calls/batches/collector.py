"""Following the batches that have been sent, and paying for their replies.

It needs none of the run's code, so it also serves a run that is at rest.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress

from tenacity import AsyncRetrying, retry_if_result, stop_after_delay, wait_fixed

from jitney.agents.blocks import Json
from jitney.agents.models.batches.api import (
    BatchApi,
    Gone,
    QueueFull,
    RemoteBatch,
    Unanswered,
)
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.endpoints import Endpoints
from jitney.agents.models.protocol import (
    Denied,
    ModelError,
    RateLimited,
    Reply,
    TooLarge,
    Transient,
)
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.batches import answers, lost
from jitney.graphs.model_calls.batches.models import find_endpoint
from jitney.graphs.model_calls.payment import bill_for
from jitney.log import log
from jitney.memory_store.run.batched_calls import BatchedCall
from jitney.memory_store.run.batches import Settled, StoredBatch
from jitney.memory_store.run.record import Record

LOOK_SECONDS = (1.0, 120.0)
"""The least and the most time between two looks at a batch. Between them, a tenth of its age."""
DOUBT_SECONDS = 10.0
"""How long something must stay missing before it is given up. A large batch gets more."""
LISTING_SECONDS = 60.0
"""How long a batch may take to be listed, once the provider has answered that it failed."""
SENDING_SECONDS = 600.0
"""How long the provider may be at a request that it has not answered. Its SDK waits as long."""
CALLS_A_SECOND = 100
"""The slowest that a provider is thought to take in a batch."""
CANCEL_SECONDS = 10.0
"""How long a cancel waits for its batches to end. Later, a worker or a resume pays for them."""
PAGE = 500
"""Replies that are paid for in one transaction."""

OnAnswers = Callable[[Mapping[str, str]], None]
"""It is given the ids of the calls that have just been answered, by their agents."""


class Collector:
    """The owner of a run's lease, as the one who follows its batches."""

    def __init__(
        self, record: Record, endpoints: Endpoints, on_answers: OnAnswers = lambda calls: None
    ) -> None:
        self._record = record
        self._endpoints = endpoints
        self._on_answers = on_answers
        self.lacking: set[str] = set()
        """The names of the models that could not be found, since it was last cleared."""

    async def endpoint(self, identity: Json) -> Endpoint | None:
        found = await asyncio.to_thread(find_endpoint, self._endpoints, self._record.id, identity)
        if not found:
            self.lacking.add(identity["name"])
        return found

    async def collect(self, *, at_once: bool = False, cancels: bool = False) -> bool:
        """Look at each batch that is due, or `at_once` at all. True if any is still open.

        Raises Halt for what a person must see to.
        """
        record = self._record
        batches = await record.off_loop(record.batches.open)
        left = len(batches)
        for batch in batches:
            is_due = at_once or (batch.due or 0) <= time.time()
            if is_due and (endpoint := await self.endpoint(batch.model)):
                left -= await _BatchLook(self, record, endpoint, batch).make(cancels)
        return bool(left)

    async def has_work(self) -> bool:
        """Whether `collect` has more to do than to put off the next looks, which this does."""
        record = self._record
        for batch in await record.off_loop(record.batches.open):
            if (batch.due or 0) <= time.time():
                endpoint = await self.endpoint(batch.model)
                if not endpoint or await _BatchLook(self, record, endpoint, batch).shows_work():
                    return True
        return False

    async def wind_down(self) -> None:
        """Cancel the open batches, and give them a moment to end, so that they can be paid for."""

        async def look() -> bool:
            return await self.collect(at_once=True, cancels=True) and not self.lacking

        await until_ended(look)

    async def settle(self, batch: StoredBatch, settled: Sequence[Settled]) -> None:
        await self._record.off_loop(self._record.batches.settle, batch, settled)
        self._announce(settled)

    async def end(
        self, batch: StoredBatch, rest: Sequence[Settled], stage: str, *, is_lost: bool = False
    ) -> None:
        record = self._record
        await record.off_loop(record.batches.end, batch, rest, stage, may_be_billed=is_lost)
        log.info(f"batch {stage}", run=record.id, batch=batch.remote, requests=batch.size)
        self._announce(rest)

    async def refused(self, batch: StoredBatch, error: ModelError, *, had_others: bool) -> None:
        """End a batch that the provider would not begin, and so did not bill.

        `had_others` says that the run had other batches there, which make room as they end.
        """
        record = self._record
        calls = await record.off_loop(record.batched_calls.in_batch, batch.id)
        log.warning("batch refused", run=record.id, model=batch.model["name"], cause=str(error))
        if had_others and isinstance(error, QueueFull | RateLimited):
            rest = [*map(answers.requeued, calls)]
        elif isinstance(error, QueueFull | TooLarge) and len(calls) > 1:
            rest = [answers.requeued(call._replace(room=len(calls) // 2)) for call in calls]
        else:
            if not isinstance(error, Transient | Denied | TooLarge):  # no one request is to blame
                error = Denied(f"its batch was not accepted ({error})")
            rest = [answers.failed(call, error) for call in calls]
        await self.end(batch._replace(trial=""), rest, "refused")

    def _announce(self, settled: Sequence[Settled]) -> None:
        self._on_answers(
            {each.call.agent: each.call.id for each in settled if not each.call.is_out}
        )


class _BatchLook:
    """One look at one batch."""

    def __init__(
        self, collector: Collector, record: Record, endpoint: Endpoint, batch: StoredBatch
    ) -> None:
        assert endpoint.batches
        self._collector = collector
        self._record = record
        self._endpoint = endpoint
        self._api: BatchApi = endpoint.batches.api
        self._batch = batch
        self._is_same_account = endpoint.service == batch.model["service"]

    async def make(self, cancels: bool) -> bool:
        """True if the batch has ended."""
        try:
            if await self._follow(cancels):
                return True
        except Transient as error:
            log.warning("batch not reached", run=self._record.id, cause=str(error))
        except ModelError as error:
            raise Halt(
                f"{self._endpoint.name} would not show the batch {self._batch.remote}: {error}. "
                "The batch goes on, so resume the run with the key that it was sent with."
            ) from None
        await self._note(due=next_look(self._batch.time))
        return False

    async def shows_work(self) -> bool:
        """Whether `make` would come further."""
        try:
            if await (self._has_ended() if self._batch.remote else self._may_be_settled()):
                return True
        except Transient as error:
            log.warning("batch not reached", run=self._record.id, cause=str(error))
        await self._note(due=next_look(self._batch.time))
        return False

    async def _has_ended(self) -> bool:
        remote = await self._api.look(self._batch.remote)
        if isinstance(remote.refusal, QueueFull):
            return not await self._is_behind_others()
        return remote.has_ended

    async def _may_be_settled(self) -> bool:
        """For a batch whose id was lost."""
        if found := await lost.candidates(self._record, self._api, self._batch):
            return any(each.is_certain or each.batch.has_ended for each in found)
        return time.time() > (self._batch.doubted or 0)

    async def _follow(self, cancels: bool) -> bool:
        if not self._batch.remote and not await self._find():
            return self._batch.state == "ended"
        try:
            remote = await self._api.look(self._batch.remote)
            if remote.refusal:
                if isinstance(remote.refusal, QueueFull) and await self._is_behind_others():
                    return False
                had_others = self._batch.doubted is not None
                await self._collector.refused(self._batch, remote.refusal, had_others=had_others)
            elif not remote.has_ended:
                if cancels and not self._batch.is_cancelled:
                    await self._cancel()
                return False
            elif not await self._read(remote):
                return False
        except Gone as error:
            if not (lost.has_lapsed(self._batch) or self._is_same_account):
                raise
            return await self._lapse(str(error))
        with suppress(ModelError):
            await self._api.delete(remote)
        return True

    async def _is_behind_others(self) -> bool:
        """To send its calls again while an earlier batch fills the queue would only fail again."""
        batches = await self._record.off_loop(self._record.batches.open)
        first = next(each for each in batches if each.model["name"] == self._batch.model["name"])
        if first.id != self._batch.id:
            await self._note(doubted=time.time())
        return first.id != self._batch.id

    async def _cancel(self) -> None:
        with suppress(ModelError):  # it may have ended meanwhile; else the next look asks again
            await self._api.cancel(self._batch.remote)
            await self._note("cancelled", is_cancelled=1)

    async def _find(self) -> bool:
        """Look for a batch whose id was lost. If it was never made, its calls are queued again."""
        batch = self._batch
        if batch.doubted is None:
            seconds = max(batch.time + SENDING_SECONDS - time.time(), DOUBT_SECONDS)
            await self._note("lost", doubted=doubt_ends(batch, seconds))
        has_waited = time.time() > (batch.doubted or math.inf)  # the listing must be as late
        candidates = await lost.candidates(self._record, self._api, batch)
        for candidate in candidates:
            if await lost.is_same(self._api, batch, candidate):
                await self._note("found", remote=candidate.batch.id, doubted=None)
                return True
        if has_waited and all(each.batch.has_ended for each in candidates):
            error = Transient("its batch was never made")
            rest = [answers.failed(call, error) for call in await self._calls()]
            # Another key may not see the batches of the one that sent it.
            is_lost = not self._is_same_account
            await self._collector.end(batch._replace(trial=""), rest, "unsent", is_lost=is_lost)
            self._batch = batch._replace(state="ended")
        return False

    async def _read(self, remote: RemoteBatch) -> bool:
        """Store the results that are not stored yet. False if some may still turn up."""
        batch = self._batch
        unanswered = {batch.call_id(call): call for call in await self._calls()}
        page: list[Settled] = []
        refusals: list[ModelError] = []
        succeeded = 0
        async with aclosing(self._api.results(remote)) as results:
            async for id, outcome in results:
                succeeded += isinstance(outcome, Reply)
                if call := unanswered.pop(id, None):
                    page.append(self._settled(call, outcome))
                    if not isinstance(outcome, Reply | Transient | Denied):
                        refusals.append(outcome)
                elif not id.startswith(batch.id):
                    log.warning("unknown result ignored", batch=remote.id, id=id[:80])
                if len(page) >= PAGE:
                    await self._collector.settle(batch, page)
                    page = []
                    await asyncio.sleep(0)
        if batch.trial and refusals and not (succeeded or remote.succeeded):
            await self._collector.end(batch, [*map(answers.requeued, await self._calls())], "ended")
            raise _failed_trial(batch, refusals[0])
        if unanswered and succeeded < remote.succeeded:
            await self._collector.settle(batch, page)
            return await self._lapse("some replies that it billed are not among its results")
        missing = Transient("its batch gave no result for it")
        page += [answers.failed(call, missing) for call in unanswered.values()]
        trial = batch.trial if succeeded else ""  # or it has shown nothing
        await self._collector.end(batch._replace(trial=trial), page, "ended")
        return True

    def _settled(self, call: BatchedCall, outcome: Reply | ModelError) -> Settled:
        if isinstance(outcome, Reply):
            bill = bill_for(self._endpoint.listing, outcome.usage, outcome.tariff)
            return answers.replied(call, outcome, bill)
        if isinstance(outcome, Unanswered) and self._batch.is_cancelled:
            return answers.requeued(call)
        return answers.failed(call, outcome)

    async def _lapse(self, cause: str) -> bool:
        """Give up the results that are missing, once they have been so for long enough."""
        if self._batch.doubted is None:  # the provider may still be writing them out
            await self._note(doubted=doubt_ends(self._batch, DOUBT_SECONDS))
            return False
        if time.time() <= self._batch.doubted:
            return False
        calls = await self._calls()
        error = answers.Lapsed(
            f"{len(calls):,} of the results of the batch {self._batch.remote} cannot be had, as "
            f"{cause}. They may have been billed, so they count against the cap at their worst "
            "case. Resume the run to buy them again."
        )
        rest = [answers.failed(call, error) for call in calls]
        await self._collector.end(self._batch, rest, "lapsed", is_lost=True)
        return True

    async def _calls(self) -> list[BatchedCall]:
        return await self._record.off_loop(self._record.batched_calls.in_batch, self._batch.id)

    async def _note(self, stage: str = "", **changes: object) -> None:
        record = self._record
        self._batch = await record.off_loop(record.batches.note, self._batch, stage, **changes)


async def until_ended(look: Callable[[], Awaitable[bool]]) -> None:
    """Look at cancelled batches while `look` says that one is open, but not for long."""
    retrying = AsyncRetrying(
        retry=retry_if_result(bool),
        wait=wait_fixed(LOOK_SECONDS[0] / 2),
        stop=stop_after_delay(CANCEL_SECONDS),
        retry_error_callback=lambda _: None,
    )
    await retrying(look)


def doubt_ends(batch: StoredBatch, seconds: float) -> float:
    return time.time() + seconds + batch.size / CALLS_A_SECOND


def next_look(sent: float) -> float:
    now = time.time()
    least, most = LOOK_SECONDS
    return now + min(max((now - sent) / 10, least), most)


def _failed_trial(batch: StoredBatch, error: ModelError) -> Halt:
    return Halt(
        f"{batch.model['name']} answered none of the first {batch.size:,} requests, so the others "
        f"were not sent: {str(error).rstrip('.')}. Mend the cause and resume the run. "
        "A resume with nothing changed sends them all."
    )
