"""An agent's time limit, which does not count the time that it queues for a model call."""

import asyncio


class Clock:
    def __init__(self, seconds: float | None) -> None:
        self.timeout = asyncio.timeout(seconds)
        self._left: float | None = None

    def pause(self) -> None:
        if (when := self.timeout.when()) is not None and not self.timeout.expired():
            self._left = when - asyncio.get_running_loop().time()
            self.timeout.reschedule(None)

    def go_on(self) -> None:
        if self._left is not None:
            self.timeout.reschedule(asyncio.get_running_loop().time() + self._left)
            self._left = None
