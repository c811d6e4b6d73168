"""The one place where a run's batched calls are sent and collected, around its passes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from jitney.errors import StoreError
from jitney.graphs.execution import Execution
from jitney.graphs.faults import Halt, halt_for
from jitney.graphs.model_calls.batches import collector
from jitney.graphs.model_calls.batches.collector import Collector
from jitney.graphs.model_calls.batches.sender import TRIAL_ABOVE, Sender
from jitney.graphs.waiting import Wait, earliest
from jitney.memory_store.threads import to_completion

T = TypeVar("T")


class Batcher:
    """One owner's work on the batches of a run. A run that has none costs it one query."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._record = execution.record
        self._collector = Collector(self._record, execution.equipment.endpoints, self._on_answers)
        self._sender = Sender(execution, self._collector)

    async def around(self, make_pass: Callable[[], Awaitable[T | Wait]]) -> T | Wait:
        """Make passes until one ends the run, or waits for what no batch has answered yet."""
        execution = self._execution
        record = self._record
        if await record.off_loop(record.batches.are_used):
            await self._guarded(self._collector.collect())
            execution.waiter.batched = await record.off_loop(record.batched_calls.awaited)
            execution.gathering.add(0)
        while True:
            async with self._in_background():
                result = await make_pass()
            if not execution.gathering.has_begun.is_set():
                return result
            if not isinstance(result, Wait):
                await self._guarded(self._collector.wind_down())
                return result
            if wait := await self._before_pause(result):
                return wait

    async def _before_pause(self, wait: Wait) -> Wait | None:
        """Send what has gathered. None if an answer has come, so that the run goes on at once."""
        execution = self._execution
        self._collector.lacking.clear()  # the pass has connected to every model that it names
        await self._guarded(self._collector.collect())
        if not (execution.waiter.has_answer(wait) or await self._others_have_answers(wait)):
            execution.gathering.clear()
            await self._guarded(self._sender.send(is_idle=True))
        if lacking := self._collector.lacking:
            execution.halt(_no_model(min(lacking)))
        if execution.halted:
            return wait
        if execution.waiter.has_answer(wait):
            return None
        if wait.groups:  # other workers need not run those that would only go on waiting
            cancelled = await self._record.off_loop(self._record.steering.cancelled)
            wait = wait.without(execution.waiter.batched.keys() - cancelled)
        return replace(wait, look=await self._next_look())

    async def _others_have_answers(self, wait: Wait) -> bool:
        """Other workers are about to run agents whose next calls should go before the queue."""
        if not wait.groups:
            return False
        answered = await self._record.off_loop(self._record.batched_calls.answered)
        answered -= self._execution.waiter.batched.keys()
        return any(not answered.isdisjoint(needed.agents) for needed in wait.groups.values())

    async def _next_look(self) -> float | None:
        batches, queued = await self._record.off_loop(self._record.batches.workload)
        if batches or not queued:
            return earliest(batch.due for batch in batches)
        return max(self._sender.not_before, time.time() + collector.LOOK_SECONDS[0])

    @asynccontextmanager
    async def _in_background(self) -> AsyncIterator[None]:
        """Keep the batches going during a pass, as other work may take long."""
        is_over = asyncio.Event()
        task = asyncio.create_task(self._keep_going(is_over))
        try:
            yield
            if self._execution.gathering.has_begun.is_set():
                is_over.set()
                await task  # a batch that is being sent is seen through
        finally:
            if task.cancel():
                await to_completion(asyncio.wait([task]))

    async def _keep_going(self, is_over: asyncio.Event) -> None:
        gathering = self._execution.gathering
        await gathering.has_begun.wait()
        has_sent_trials = False
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(collector.LOOK_SECONDS[0] / 2):
                    await is_over.wait()
                    return
            await self._guarded(self._collector.collect())
            if gathering.is_ripe and time.time() >= self._sender.not_before:
                gathering.clear()
                has_sent_trials = False
                await self._guarded(self._sender.send())
            elif gathering.count > TRIAL_ABOVE and not has_sent_trials:
                has_sent_trials = True
                await self._guarded(self._sender.send(only_trials=True))

    async def _guarded(self, work: Coroutine[Any, Any, object]) -> None:
        """Whatever goes wrong here stops the run, and is no fault of an agent's."""
        if self._execution.halted:
            return work.close()
        try:
            await work
        except Exception as error:
            self._execution.halt(halt_for(error))
            if isinstance(error, StoreError):
                raise

    def _on_answers(self, calls: Mapping[str, str]) -> None:
        self._sender.not_before = 0  # room may have come free
        self._execution.gathering.add(0)
        self._execution.waiter.hear_answers(calls)


def _no_model(name: str) -> Halt:
    return Halt(
        f"It has calls in batches of {name}, which its code no longer names with batch=True. "
        "Put that model back, and resume the run."
    )
