"""The part of a run's row that is cheap to read, for those who poll."""

import time
from dataclasses import dataclass, fields
from typing import Final

PROGRESS_EVENTS = 10
"""An owner that recorded this many events before it died was not killed by starting the run."""


class OwnerRequest:
    """The values of a run's `cancelling`: what its owner has been asked to do."""

    CANCEL: Final = 1
    RESUME: Final = 2
    """Stop, and then queue the run again. A child at rest is resumed by its parent's next pass."""
    STOP: Final = 3
    """Let the calls in flight end, and stop."""


@dataclass(frozen=True)
class RunSummary:
    """A run's row without its packed values, as it stood when it was read."""

    id: str
    name: str
    """Of its agent or workflow."""
    status: str
    created: float
    updated: float
    cursor: int
    generation: int
    """How often it has been retried."""
    agents: int
    cancelling: int
    """0, or an OwnerRequest."""
    news: int
    """0, unless a message or decision has come since its owner last looked. Each changes it."""
    crashes: int
    claimed: int
    """The cursor when its last owner took it."""
    max_cost: float
    max_tokens: int | None
    max_parallel: int
    deadline: float | None
    cost: float
    tokens: int
    unconfirmed: float
    unconfirmed_tokens: int
    tenant: str | None
    wake_at: float | None
    """When a run that is queued or waiting goes on by itself."""
    max_wait: float | None
    parent: str | None
    root_name: str | None
    """For a child, the name of its family's root. The workers that serve that serve the child."""
    children: int | None
    """How many child runs it has started."""

    @property
    def is_due(self) -> bool:
        return self.wake_at is not None and self.wake_at <= time.time()

    @property
    def crashes_if_taken(self) -> int:
        """Owners in a row that died with little done, counting the last if it never let go."""
        if self.status != "running":
            return self.crashes
        return 1 if self.cursor - self.claimed >= PROGRESS_EVENTS else self.crashes + 1


SUMMARY_COLUMNS = [column.name for column in fields(RunSummary)]
