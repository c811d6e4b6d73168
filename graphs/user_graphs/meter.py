"""Bills the LangChain model calls of a user's graph to the run, and stops them at its caps.

The graph sends these calls itself, so of all that the gateway does they get only its payment.
"""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from jitney.agents import sizes
from jitney.agents.context.view import PROVIDER_TOKENS
from jitney.agents.models import prices
from jitney.agents.models.failures import classify
from jitney.agents.models.langchain import OUTPUT_LIMITS
from jitney.agents.models.model import Model
from jitney.agents.models.protocol import Usage
from jitney.agents.models.tariff import Tariff
from jitney.graphs.execution import Execution, current_meter
from jitney.graphs.faults import Halt
from jitney.graphs.model_calls.admission import POLL_SECONDS
from jitney.graphs.model_calls.caps import over_limit
from jitney.graphs.model_calls.payment import Payment
from jitney.memory_store.codec import encode
from jitney.memory_store.run.ledger import Reservation

PRICE = "jitney_price"
"""The key in a chat model's `metadata` that gives its Price."""
BLOCKED_SECONDS = 10.0
"""An event loop that does not answer for this long is held up by the call that asks."""

# So LangChain adds the meter to every call, even to one that is given callbacks of its own.
register_configure_hook(current_meter, inheritable=True)
_look_up = cache(prices.look_up)


class Stopped(BaseException):
    """The exception that a node gets in place of a model call.

    `except Exception` and retries let it pass.
    """


@dataclass
class _OpenCall:
    """A call that is reserved, and has not ended."""

    payment: Payment
    prompt_tokens: int
    """An estimate, for a reply that does not say."""
    has_begun: bool = False


class Meter(BaseCallbackHandler):
    """The callback that pays for a graph's model calls.

    For a sync call, LangChain runs these methods on an event loop in another thread. So they await
    nothing that belongs to the run's own loop.
    """

    run_inline = True

    def __init__(self, execution: Execution, payer: str, on_stop: Callable[[], None]) -> None:
        self._execution = execution
        self._payer = payer
        self._loop = asyncio.get_running_loop()
        self._on_stop = on_stop
        self._open: dict[UUID, _OpenCall] = {}
        self._closed = threading.Event()
        self.stop: Exception | None = None
        """Why the graph was refused a call."""

    async def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **details: Any
    ) -> None:
        async with self._stopping_on_error():
            blocks = [{"role": m.type, **block} for m in messages[0] for block in m.content_blocks]
            await self._reserve(serialized, blocks, details)

    async def on_llm_start(self, serialized: Any, prompts: list[str], **details: Any) -> None:
        async with self._stopping_on_error():
            await self._reserve(serialized, [{"type": "text", "text": prompts[0]}], details)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if call := self._open.get(run_id):
            call.has_begun = True

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := self._open.pop(run_id, None):
            async with self._stopping_on_error():
                usage = _usage(response, call.prompt_tokens)
                await call.payment.pay(usage, Tariff.from_langchain(_message(response)))

    async def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if call := self._open.pop(run_id, None):
            async with self._stopping_on_error():
                if isinstance(error, Exception):
                    error = classify(error, begun=call.has_begun)
                await call.payment.close_unanswered(error)

    async def close(self) -> None:
        """A thread may outlive the graph. Its open call counts at its worst, and is its last."""
        self._closed.set()
        for run_id in list(self._open):
            if call := self._open.pop(run_id, None):
                await call.payment.close_unanswered()

    async def _reserve(
        self, serialized: Any, blocks: list[dict[str, Any]], details: Mapping[str, Any]
    ) -> None:
        metadata = details.get("metadata") or {}
        params = details.get("invocation_params") or {}
        model = metadata.get("ls_model_name") or serialized.get("name")
        name = f"{metadata.get('ls_provider')}:{model}"
        if details.get("batch_size", 1) > 1:  # none is sent until all are let through
            raise Halt(
                f"A graph gives {name} several prompts in one call, which cannot be capped. "
                "Call `invoke` for each, or a chat model's `batch`, then resume the run."
            )
        asked = Tariff.of_request(params)
        listing = await self._execution.record.off_loop(_listing, name, asked, metadata.get(PRICE))
        others = [block for block in blocks if block["type"] != "image"]
        text = json.dumps([others, params.get("tools")], ensure_ascii=False, default=str)
        images = sizes.IMAGE_TOKENS * (len(blocks) - len(others))
        prompt = len(encode(text)) + images + PROVIDER_TOKENS  # no token is shorter than a byte
        if listing and listing.window:
            prompt = min(prompt, listing.window)
        payment = Payment(self._execution, self._payer, "graph", name, listing)
        async with payment.reserving(f'a price (metadata={{"{PRICE}": Price(...)}})'):
            await self._admit(payment, payment.worst_case(prompt, _most_output(metadata, params)))
        self._open[details["run_id"]] = _OpenCall(payment, sizes.tokens(text) + images)

    async def _admit(self, payment: Payment, worst: Reservation) -> None:
        while not (self.stop or self._closed.is_set()):
            self._execution.raise_if_draining()
            refusal = await payment.reserve(worst)
            if not refusal:
                return
            if refusal.limit != "busy" and not refusal.held_by:
                raise over_limit(refusal, worst)
            if not await self._pause():
                raise Halt(
                    f"An async node of a graph calls {worst.model} with `invoke`, which holds up "
                    "the calls that it must wait for. Use `await ainvoke`, then resume the run."
                )
        raise Stopped

    @asynccontextmanager
    async def _stopping_on_error(self) -> AsyncIterator[None]:
        """LangChain would log a handler's Exception and send the call."""
        try:
            yield
        except (Exception, Stopped) as error:
            if isinstance(error, Exception):
                self.stop = self.stop or error
            # The stop cancels the nodes beside this one, so first let those that pay finish.
            while self._open and await self._pause():
                pass
            await asyncio.sleep(POLL_SECONDS)
            self._on_stop()
            raise Stopped from None

    async def _pause(self) -> bool:
        """Let other calls go on for a moment. False if they cannot."""
        if self._closed.is_set():
            return False
        pause = asyncio.run_coroutine_threadsafe(asyncio.sleep(POLL_SECONDS), self._loop)
        done, _ = await asyncio.wait([asyncio.wrap_future(pause)], timeout=BLOCKED_SECONDS)
        return bool(done) or asyncio.get_running_loop() is self._loop


def _listing(name: str, asked: Tariff, price: prices.Price | None) -> prices.PriceList | None:
    return prices.flat(price, asked) if price else _look_up(name, asked)


def _most_output(metadata: Mapping[str, Any], params: Mapping[str, Any]) -> int:
    given = [*map(params.get, ("max_completion_tokens", *OUTPUT_LIMITS))]
    limits = [n for n in (*given, metadata.get("ls_max_tokens")) if isinstance(n, int) and n > 0]
    return max(limits, default=Model.max_output) * (params.get("n") or 1)


def _message(response: LLMResult) -> BaseMessage | None:
    replies = response.generations[0]
    return getattr(replies[0], "message", None) if replies else None


def _usage(response: LLMResult, prompt_tokens: int) -> Usage:
    """What the provider counted, or else an estimate."""
    replies = response.generations[0]
    message = _message(response)
    counted = getattr(message, "usage_metadata", None) or {}
    if counted.get("total_cost") == 0:  # it came from LangChain's cache
        return Usage()
    written = [[reply.text for reply in replies], getattr(message, "tool_calls", [])]
    output = counted.get("output_tokens") or sizes.tokens(str(written))
    return Usage.from_langchain(counted, counted.get("input_tokens") or prompt_tokens, output)
