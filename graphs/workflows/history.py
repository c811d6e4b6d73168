"""A workflow's history: the order in which its keys ended, and how."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from jitney.errors import UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.steps import Ending, Step, format_1_error_id, kept_id


class History:
    """The history as one pass knows it. Making one reads the store, and blocks.

    One that `is_read_only` changes in memory alone. One that `keeps` lets arguments change.
    """

    def __init__(
        self, record: Record, generation: int, *, is_read_only: bool = False, keeps: bool = False
    ) -> None:
        self._record, self.generation, self._is_read_only = record, generation, is_read_only
        self._steps, self._endings = record.steps.all(), record.steps.history()
        self._times = record.steps.times() if self._steps.keys() - self._endings.keys() else {}
        self._writing = asyncio.Lock()
        self.keeps = keeps
        self._unwritten: list[Callable[[], None]] = []
        self.read_at = time.time()
        self.arrivals = record.signals.arrivals() | record.approvals.arrivals()
        """The signals and decisions that had come by `read_at`, by id."""
        self.newest_generation = 0
        """The latest retry in which any key that this pass has used was done."""
        self.length = max((ending.position for ending in self._endings.values()), default=0)
        self.unseen = OrderedDict((id, e) for id, e in self._endings.items() if not e.is_loose)
        """What this pass has yet to be given, in order, by the digest of each key."""

    def step(self, key: str) -> Step | None:
        return self._steps.get(digest(key))

    def kept_arguments(self, key: str, arguments: str, *, or_ending: bool = False) -> str:
        """Under `on_change="keep"`, those that the key had before. Else those that it has now.

        After a retry that has redone earlier work, a change comes of that work and is not kept.
        """
        old = self.step(key) or (self._endings.get(digest(key)) if or_ending else None)
        if not (self.keeps and old and old.generation >= self.newest_generation):
            return arguments
        if arguments != old.arguments:
            self.note_kept(key, arguments)
        return old.arguments

    def note_kept(self, key: str, arguments: str) -> None:
        """Have an event say, once for these arguments, that a key kept what it did with others."""
        noted = self._steps.get(kept_id(key))
        if not (noted and noted.arguments == arguments):
            self._unwritten.append(partial(self._record.steps.note_kept, key, arguments))

    def matching_step(self, key: str, arguments: str) -> Step | None:
        """The key's row, if it is for these arguments. Only a retry lets them change."""
        step = self.step(key)
        if step and step.arguments != arguments and step.generation == self.generation:
            raise UsageError(
                f"The arguments of {key!r} differ from those of the last attempt. Compute them "
                "in a step, so that they are recorded, or use a new key or run id. If the code has "
                'changed, @workflow(on_change="keep") keeps what was done.'
            )
        return step if step and step.arguments == arguments else None

    def ending(self, key: str, arguments: str) -> Ending | None:
        ending = self._endings.get(digest(key))
        return ending if ending and ending.arguments == arguments else None

    def format_1_ending(self, key: str, arguments: str) -> Ending | None:
        """A caught error or a cancel that was stored before there was a history."""
        step = self._steps.get(format_1_error_id(key))
        if not step or step.arguments != arguments:
            return None
        if "cancelled" in step.value:
            return Ending(arguments, step.generation, "cancelled", is_loose=True)
        return Ending(arguments, step.generation, "error", step.value, is_loose=True)

    def rank(self, key: str, ending: Ending, ended: float | None) -> tuple[float, float]:
        """Orders loose endings. Those that never had a position go last, by the time they ended."""
        return ending.position or math.inf, ended or self._times.get(digest(key), 0)

    def note_steps(self, steps: Mapping[str, Step]) -> None:
        """These rows have been stored."""
        self._steps.update((digest(key), step) for key, step in steps.items())

    def forget_step(self, key: str) -> None:
        """Its row goes with the next write."""
        self._unwritten.append(partial(self._record.steps.forget, key))

    async def flush(self) -> None:
        if self._unwritten:
            await self.append({}, {}, [])

    async def append(
        self,
        endings: Mapping[str, Ending],
        steps: Mapping[str, Step],
        withdrawals: Sequence[Callable[[], None]],
    ) -> dict[str, Ending]:
        """Store endings as the next in order, with the results of their steps."""
        async with self._writing:
            placed = {
                key: replace(ending, position=position, is_loose=False)
                for position, (key, ending) in enumerate(endings.items(), self.length + 1)
            }
            writes, self._unwritten = [*withdrawals, *self._unwritten], []
            if not self._is_read_only:
                await self._record.off_loop(self._record.record_endings, steps, placed, writes)
            self.length += len(placed)
            self.note_steps(steps)
            self.unseen.update((digest(key), ending) for key, ending in placed.items())
            return placed

    async def loosen(self, position: int, discarding: Sequence[str] = ()) -> None:
        """The workflow may take another path from here, so no pass is to wait for what followed."""
        self.unseen.clear()
        if not self._is_read_only:
            await self._record.off_loop(self._record.steps.loosen, position, discarding)
