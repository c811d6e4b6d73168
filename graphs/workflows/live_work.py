"""Doing the work that is not in the history, each piece in a task of the host's loop."""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import partial

from jitney.errors import StoreError
from jitney.graphs.agent.runner import Runner
from jitney.graphs.faults import Halt, halt_if_exhausted
from jitney.graphs.values.errors import stored_and_rebuilt
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.branches import Branch
from jitney.graphs.workflows.in_flight import shown_in_flight
from jitney.graphs.workflows.work import Claim, Done, Work


class LiveWork:
    """The work that one owner of a run has under way for its workflow."""

    def __init__(self, runner: Runner, on_change: Callable[[], None]) -> None:
        self._runner = runner
        self._on_change = on_change
        self._claims: dict[Claim, None] = {}  # a set that keeps its order
        self._is_closing = False
        self.waits: dict[Claim, Wait] = {}
        self.ended: list[Claim] = []
        """The claims whose endings have yet to be stored."""
        self.fault: BaseException | None = None
        """It stops the pass, as the workflow's own `except` must not hide it."""

    @property
    def is_working(self) -> bool:
        return len(self._claims) > len(self.waits)

    def is_working_under(self, branch: Branch) -> bool:
        return any(claim.is_under(branch) for claim in self._claims if claim not in self.waits)

    def start(self, claim: Claim, context: Context) -> None:
        self._claims[claim] = None
        # Not by create_task's `context`, which a host's task factory need not take.
        claim.task = context.run(asyncio.create_task, self._do(claim))
        claim.task.add_done_callback(partial(self._on_done, claim))

    async def close(self) -> list[Claim]:
        """Cancel what is under way. Returns the claims that are left with no ending."""
        self._is_closing = True
        claims = list(self._claims)
        for claim in claims:
            assert claim.task
            claim.task.cancel()
        while self._claims:
            await asyncio.wait([claim.task for claim in self._claims if claim.task])
        return [claim for claim in claims if not claim.ending]

    async def _do(self, claim: Claim) -> Done:
        while isinstance(result := await self._attempt(claim.work), Wait):
            self.waits[claim] = result
            self._on_change()
            try:
                await self._runner.execution.waiter.sit_out(result)
            finally:
                del self.waits[claim]
                self._on_change()
        return result

    async def _attempt(self, work: Work) -> Done | Wait:
        try:
            try:
                if work.kind not in ("step", "graph"):
                    return await work.do(self._runner)
                async with shown_in_flight(self._runner.execution.record, work.key):
                    return await work.do(self._runner)
            except Exception as error:
                halt_if_exhausted(error)
                raise
        except Halt as halt:
            self._runner.execution.halt(halt)
            return Wait()

    def _on_done(self, claim: Claim, task: asyncio.Task[Done]) -> None:
        del self._claims[claim]
        self._on_change()
        if task.cancelled() and claim.is_cancelled:
            claim.end("cancelled")
        elif task.cancelled():  # by no wish of the workflow's, so it is left for the next pass
            if not (self._is_closing or claim.is_dropped):
                self._runner.execution.halt(Halt(f"The task of {claim.work.key!r} was cancelled."))
            return
        elif (error := task.exception()) is None:
            claim.end("value", task.result().detail)
        elif isinstance(error, StoreError) or not isinstance(error, Exception):
            self.fault = self.fault or error
            return
        elif self._is_closing:  # the cancel may have caused it
            return
        else:
            stored, claim.error = stored_and_rebuilt(error, claim.work.key)
            claim.end("error", stored)
        self.ended.append(claim)
