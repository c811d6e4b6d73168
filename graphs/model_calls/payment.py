"""The one path by which a model call is billed, whoever sends it."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from uuid import uuid4

from jitney.agents.models import prices
from jitney.agents.models.protocol import ModelError, Reply, Usage
from jitney.agents.models.tariff import Tariff
from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import AgentError, Interrupted
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.model_calls.caps import check_unpriced
from jitney.memory_store.rate_limits import RateUpdate
from jitney.memory_store.run.journals import NewEvent
from jitney.memory_store.run.ledger import Bill, P, Refusal, Reservation

HOW_TO_PRICE = "a price (Model(price=...), --price)"
_UNPRICED = prices.flat(prices.FREE)
"""A model with no listing is bounded by a token cap instead."""


@dataclass(frozen=True)
class Payment:
    """One attempt's entry in the ledger: reserved at its worst, then paid, refunded or lost.

    Only `pay_and_keep` needs the run's own event loop.
    """

    execution: Execution
    payer: str
    purpose: str
    model: str
    listing: prices.PriceList | None
    id: str = field(default_factory=lambda: uuid4().hex[:16])

    @asynccontextmanager
    async def reserving(self, how_to_price: str) -> AsyncIterator[None]:
        """The wait for a reservation. Raises Halt if the model needs a price, and has none."""
        record = self.execution.record
        if not self.listing:
            await record.off_loop(check_unpriced, self.execution, self.model, how_to_price)
        try:
            yield
        except (asyncio.CancelledError, Interrupted):  # it may be reserved, but was not sent
            await record.off_loop(record.ledger.refund, self.id)
            raise

    def dearest_at(self, prompt: int) -> prices.Price:
        """The highest price that the reply can turn out to have."""
        return (self.listing or _UNPRICED).dearest_at(prompt)

    def worst_case(self, prompt: int, output: int) -> Reservation:
        cost = prices.worst_case(prompt, output, self.dearest_at(prompt))
        return Reservation(self.id, self.payer, self.purpose, self.model, cost, prompt + output)

    def shortened(self, prompt: int, output: int, refusal: Refusal) -> int:
        """The longest reply for which a cap leaves room. A tenant's budget leaves none."""
        if refusal.standing:
            return 0
        worst = self.worst_case(prompt, output)
        dollars, tokens = refusal.room
        if refusal.limit == "max_tokens":
            return output - math.ceil(worst.tokens - tokens)
        rate = self.dearest_at(prompt).output / 1e6
        return output - max(math.ceil((worst.cost - dollars) / rate), 1) if rate else 0

    async def reserve(
        self, worst: Reservation, rate: RateUpdate[P] | None = None
    ) -> Refusal | P | None:
        record = self.execution.record
        return await record.off_loop(record.ledger.reserve, worst, rate)

    async def pay(self, usage: Usage, served: Tariff) -> None:
        record = self.execution.record
        await record.off_loop(record.ledger.pay, self.id, self._bill(usage, served))

    async def pay_and_keep(self, call: ModelCall, reply: Reply) -> None:
        """Pay for an agent's reply and put it in the journal, in one transaction."""
        bill = self._bill(reply.usage, reply.tariff)
        is_paid = False

        def write(events: list[NewEvent]) -> None:
            nonlocal is_paid
            record = self.execution.record
            record.record_reply(self.id, bill, [*kept.streamed, *events], kept.progress)
            is_paid = True

        try:
            kept = await call.keep(reply, call.request.max_tokens)
            await call.journal.append(*kept.events, write=write)
        except Exception as error:
            if is_paid or isinstance(error, StoreError):
                raise
            await self.pay(reply.usage, reply.tariff)  # one that cannot be kept was billed too
            raise AgentError from error

    async def close_unanswered(self, error: BaseException | None = None) -> None:
        """Keep the worst case counted, unless `error` shows that the call cost nothing."""
        record = self.execution.record
        is_free = isinstance(error, ModelError) and not error.billed
        await record.off_loop(record.ledger.refund if is_free else record.ledger.lose, self.id)

    def _bill(self, usage: Usage, served: Tariff) -> Bill:
        return bill_for(self.listing, usage, served)


def bill_for(listing: prices.PriceList | None, usage: Usage, served: Tariff) -> Bill:
    return prices.bill(usage, (listing or _UNPRICED).price_at(usage.prompt, served))
