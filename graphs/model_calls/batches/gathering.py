"""When the calls that a process stores for a batch have gathered for long enough."""

import asyncio
import time

MOST_CALLS = 10_000
"""In one batch. The providers take more, but a batch is put together in memory."""
QUIET_SECONDS = 5.0
"""With no new call for this long, the agents that are still at work are not waited for."""
LONGEST_SECONDS = 60.0


class Gathering:
    """The calls that have come since the last batch was sent."""

    def __init__(self) -> None:
        self.has_begun = asyncio.Event()
        """Set once the run is known to have a batched call."""
        self.count = 0
        self._first: float | None = None
        self._last = 0.0

    def add(self, count: int = 1) -> None:
        """With no calls, it notes that some are likely to follow."""
        self.has_begun.set()
        self.count += count
        self._last = time.monotonic()
        self._first = self._first or self._last

    def clear(self) -> None:
        self.count = 0
        self._first = None

    @property
    def is_ripe(self) -> bool:
        if self._first is None:
            return False
        ripe_at = min(self._last + QUIET_SECONDS, self._first + LONGEST_SECONDS)
        return self.count >= MOST_CALLS or time.monotonic() >= ripe_at
