"""Every model call of a run passes here: a slot, a reservation, retries, and the bill."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from jitney.agents.models import prices
from jitney.agents.models.endpoint import Endpoint
from jitney.agents.models.protocol import Denied, ModelError, Reply, Request, Transient
from jitney.agents.models.retry import retrying
from jitney.errors import StoreError
from jitney.graphs import telemetry
from jitney.graphs.execution import Execution, Halt
from jitney.memory_store.run.ledger import Refusal

POLL_SECONDS = 0.1
"""Calls in other processes end without telling this one."""


class Unavailable(Halt):
    """The model cannot be reached, or will not serve this key."""


@dataclass(frozen=True)
class Call:
    endpoint: Endpoint
    request: Request
    purpose: str
    """turn, summary or warm."""
    most_tokens: int
    """A size that the prompt cannot pass."""
    keep: Callable[[Reply], None] = lambda reply: None
    """Records the reply, in the transaction that pays for it."""
    on_text: Callable[[str], None] = lambda text: None
    on_sent: Callable[[], None] = lambda: None


class Calls:
    def __init__(self, execution: Execution) -> None:
        self._execution, self._ledger = execution, execution.record.ledger
        self._slots = asyncio.Semaphore(execution.run.max_parallel)
        self._one_ended = asyncio.Event()

    async def make(self, call: Call) -> Reply:
        """Raises ModelError for what is wrong with this request, and Halt for all else."""
        # A warm-up is late if it queues. The ledger still counts it among the calls in flight.
        async with nullcontext() if call.purpose == "warm" else self._slots:
            try:
                async for attempt in retrying(call.request.agent, self._sleep):
                    with attempt:
                        reply = await self._attempt(call)
            except Denied as error:
                raise Unavailable(f"{call.endpoint.name} refused: {error}") from error
            except Transient as error:
                raise Unavailable(f"{call.endpoint.name} is not answering: {error}") from error
        return reply

    async def _attempt(self, call: Call) -> Reply:
        id = await self._reserve(call)
        try:
            call.on_sent()
            reply = await self._send(call)
        except BaseException as error:
            was_refused = isinstance(error, ModelError) and not getattr(error, "billed", False)
            (self._ledger.refund if was_refused else self._ledger.lose)(id)
            raise
        else:
            self._pay(id, call, reply)
            return reply
        finally:
            self._one_ended.set()
            self._one_ended.clear()

    def _pay(self, id: str, call: Call, reply: Reply) -> None:
        bill = prices.bill(reply.usage, call.endpoint.price_at(reply.usage.prompt))
        try:
            with self._execution.record.scope.write():
                self._ledger.pay(id, bill)
                call.keep(reply)
        except StoreError:
            raise
        except Exception:  # a reply that cannot be kept was still billed, and must free its slot
            self._ledger.pay(id, bill)
            raise

    async def _send(self, call: Call) -> Reply:
        provider, _, model = call.endpoint.name.partition(":")
        attributes = {"provider.name": provider, "request.model": model or provider}
        attributes |= {"agent.id": call.request.agent}
        with telemetry.span("chat", model or provider, self._execution.run.id, attributes) as span:
            reply = await call.endpoint.provider.reply(call.request, call.on_text)
            telemetry.describe_call(span, call.request, reply)
            return reply

    async def _reserve(self, call: Call) -> str:
        """Wait until the call's worst case fits beside the calls in flight."""
        prompt, output = call.most_tokens, call.request.max_tokens
        cost = prices.worst_case(prompt, output, call.endpoint.price_at(prompt))
        while True:
            self._execution.raise_if_halted()
            answer = self._ledger.reserve(
                call.request.agent, call.purpose, call.endpoint.name, cost, prompt + output
            )
            if not isinstance(answer, Refusal):
                return answer
            if answer.limit == "max_cost":
                raise Halt(
                    f"It has used ${answer.used:.2f} of its ${answer.cap:.2f}, and the next call "
                    f"could cost ${cost:.2f}. Raise max_cost (--max-cost) to go on."
                )
            if answer.limit == "max_tokens":
                raise Halt(
                    f"It has used {answer.used:,} of its {answer.cap:,} tokens, and the next call "
                    f"could take {prompt + output:,}. Raise max_tokens (--max-tokens) to go on."
                )
            await _wait(self._one_ended, POLL_SECONDS)

    async def _sleep(self, seconds: float) -> None:
        await _wait(self._execution.halting, seconds)


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
