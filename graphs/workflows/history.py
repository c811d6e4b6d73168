"""A workflow's history: the order in which its keys ended, and how."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from jitney.errors import UsageError
from jitney.memory_store.codec import digest
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.steps import Ending, Step, format_1_error_id


class History:
    """The history as one pass knows it. Making one reads the store, and blocks.

    One that `is_read_only` changes in memory alone.
    """

    def __init__(self, record: Record, generation: int, *, is_read_only: bool = False) -> None:
        self._record, self.generation, self._is_read_only = record, generation, is_read_only
        self._steps, self._endings = record.steps.all(), record.steps.history()
        self._times = record.steps.times() if self._steps.keys() - self._endings.keys() else {}
        self._writing = asyncio.Lock()
        self.length = max((ending.position for ending in self._endings.values()), default=0)
        self.unseen = OrderedDict((id, e) for id, e in self._endings.items() if not e.is_loose)
        """What this pass has yet to be given, in order, by the digest of each key."""

    def step(self, key: str) -> Step | None:
        return self._steps.get(digest(key))

    def matching_step(self, key: str, arguments: str) -> Step | None:
        """The key's row, if it is for these arguments. Only a retry lets them change."""
        step = self.step(key)
        if step and step.arguments != arguments and step.generation == self.generation:
            raise UsageError(
                f"The arguments of {key!r} differ from those of the last attempt. Compute them "
                "in a step, so that they are recorded, or use a new key or run id."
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
            if not self._is_read_only:
                await self._record.off_loop(self._record.record_endings, steps, placed, withdrawals)
            self.length += len(placed)
            self.note_steps(steps)
            self.unseen.update((digest(key), ending) for key, ending in placed.items())
            return placed

    async def loosen(self, position: int, discarding: Sequence[str] = ()) -> None:
        """The workflow may take another path from here, so no pass is to wait for what followed."""
        self.unseen.clear()
        if not self._is_read_only:
            await self._record.off_loop(self._record.steps.loosen, position, discarding)
