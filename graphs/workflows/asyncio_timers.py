"""asyncio's own timers on a workflow's loop, and their keys.

Whether `asyncio.timeout` fires before a step ends decides a workflow's path as much as the step's
result does. So a timer that fires is in the history, under a key that it has in every pass.
"""

import heapq
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jitney.graphs.workflows.branches import Branch

if TYPE_CHECKING:
    from jitney.graphs.workflows.event_loop import Callback


@dataclass(eq=False)
class Timer:
    """A call that a branch has asked for after some seconds, as `asyncio.timeout` does."""

    branch: Branch
    seconds: float
    callback: "Callback"
    due: float
    """By the loop's clock for timers."""
    key: str = ""
    place: str = ""
    """Before the key that it guards, or else after the key that it follows."""
    order: int = 0
    """Among those that were set together, in the same place."""

    @property
    def detail(self) -> dict[str, Any]:
        """What its ending records, to tell it from those, and to show where a timeout fired."""
        limit = {} if self.is_sleep else {"limit": self.place}
        return {"seconds": self.seconds, "order": self.order, **limit}

    @property
    def is_live(self) -> bool:
        return not self.callback.cancelled()

    @property
    def is_sleep(self) -> bool:
        """It is of `asyncio.sleep`, and puts no limit on other work."""
        return getattr(self.callback.function, "__module__", "") == "asyncio.futures"


class Timers:
    """The timers of a loop. Their clock stands still during a replay and a pause."""

    def __init__(self) -> None:
        self.unnamed: list[Timer] = []
        self._heap: list[tuple[float, int, Timer]] = []
        self._numbers = itertools.count()
        self._lost = time.monotonic()
        self._stopped_at: float | None = self._lost

    def now(self) -> float:
        return (self._stopped_at or time.monotonic()) - self._lost

    def stop_clock(self) -> None:
        self._stopped_at = self._stopped_at or time.monotonic()

    def start_clock(self) -> None:
        if self._stopped_at:
            self._lost += time.monotonic() - self._stopped_at
            self._stopped_at = None

    def add(self, timer: Timer) -> None:
        self.unnamed.append(timer)
        self.put_back([timer])

    def put_back(self, timers: Sequence[Timer]) -> None:
        for timer in timers:
            heapq.heappush(self._heap, (timer.due, next(self._numbers), timer))

    def live(self) -> list[Timer]:
        self._heap = [entry for entry in self._heap if entry[-1].is_live]
        heapq.heapify(self._heap)
        return [entry[-1] for entry in self._heap]

    def seconds_to_next(self) -> float | None:
        while self._heap and not self._heap[0][-1].is_live:
            heapq.heappop(self._heap)
        return self._heap[0][0] - self.now() if self._heap else None

    def pop_due(self) -> list[Timer]:
        due = []
        while (seconds := self.seconds_to_next()) is not None and seconds <= 0:
            due.append(heapq.heappop(self._heap)[-1])
        return due


class TimerKeys:
    """The namer of one pass's timers. A timer goes by the key that it guards, or else follows."""

    def __init__(self) -> None:
        self._using: list[Branch] = []
        self._counts: Counter[str] = Counter()

    def note_use(self, branch: Branch, key: str) -> None:
        for each in branch.upwards():
            if each.before is None:
                self._using.append(each)
            each.before = min(key, each.before or key)

    def note_end(self, branch: Branch, key: str) -> None:
        for each in branch.upwards():
            each.after = key

    def name(self, timers: list[Timer], recorded: Callable[[str], Any]) -> None:
        """Name the timers of one run of the loop. `recorded` gives a fired timer's `detail`.

        How many were set together counts too, so that new code which drops one does not give its
        key to another.
        """
        groups: dict[str, list[Timer]] = {}
        for timer in timers:
            timer.place = _place(timer)
            group = groups.setdefault(timer.place, [])
            timer.order = len(group)
            group.append(timer)
        for place, group in groups.items():
            numbers = range(self._counts[place] + 1, self._counts[place] + 1 + len(group))
            self._counts[place] += len(group)
            keys = [f"\0timer {number}, one of {len(group)} {place}" for number in numbers]
            for key, timer in zip(keys, _in_order(group, [*map(recorded, keys)]), strict=True):
                timer.key = key
        while self._using:
            self._using.pop().before = None


def _in_order(group: list[Timer], details: list[Any]) -> list[Timer]:
    """By their seconds. If those are not as recorded, as with jitter, by when each was set."""
    by_seconds = sorted(group, key=lambda timer: timer.seconds)
    pairs = zip(details, by_seconds, strict=True)
    if all(detail["seconds"] == timer.seconds for detail, timer in pairs if detail):
        return by_seconds
    fired = {detail["order"] for detail in details if detail}
    others = (timer for timer in by_seconds if timer.order not in fired)
    return [group[detail["order"]] if detail else next(others) for detail in details]


def _place(timer: Timer) -> str:
    branch = timer.branch
    return f"before {branch.before}" if branch.before else f"after {branch.after}"
