"""All that passes through Temporal: ids, counts and times, never a task, a result or a reason."""

from dataclasses import dataclass, field
from typing import Literal

from jitney.graphs.waiting import Group, Pause

WORKFLOW = "jitney-run"
NEWS = "news"
ADVANCE = "advance"
RECLAIM = "reclaim"
SETTLE = "settle"

State = Literal["ended", "parked", "unfinished", "stopped", "failed", "left"]
"""Of the agent: it has ended; it waits for sub-agents, a person or a time; or any worker may
go on with it.

Of the run: it must stop, or fail, for the reason that is in the store; or it is no longer the
workers' to work on.
"""


@dataclass(frozen=True)
class Job:
    """The input of an activity: the agent to work on."""

    run: str
    agent: str
    """`lead` stands for a workflow's own code, too."""
    is_alone: bool = False
    """None of its sub-agents is being worked on."""
    deaths: int = 0
    """Workers in a row that died on it, with no progress between."""
    progress: int = -1
    """How far it had come when the last of them died."""


@dataclass(frozen=True)
class Report:
    """The result of an activity: how far its agent came, and what it needs next."""

    state: State
    needed: dict[str, Group] = field(default_factory=dict)
    claim: int | None = None
    """The run's cursor when it was taken, which tells this spell of work from any other."""
    live: int = 1
    """How many agents of one depth may be live."""
    deaths: int = 0
    progress: int = -1
    """Both as in the agent's next Job."""
    pause: Pause | None = None
    """What else it waits for, if it is parked. If the run was left to rest, until when."""
    needs_no_other: bool = False
    """A workflow has cancelled any group that `needed` does not name."""
    steered: list[str] | None = None
    """Those of `needed` that have a message or a cancel to see, or have such an agent below them.

    Unless it is None, news wakes the agent while its groups are under way.
    """
    deliveries: int = 0
    """How often a provider's batches have answered calls of the run."""


@dataclass(frozen=True)
class Settlement:
    """The input of the activity that stores a run's status when its work stops."""

    run: str
    status: str
    claim: int | None
    pause: Pause = field(default_factory=Pause)
