"""The two small settings objects of an agent."""

from collections.abc import Sequence
from dataclasses import dataclass

from jitney.agents.checks import check_duration, check_lists, check_positive
from jitney.agents.models.model import ModelLike
from jitney.errors import UsageError


@dataclass(frozen=True, kw_only=True)
class Compression:
    """The settings that keep an agent's context small. Sizes are in tokens."""

    context_budget: int = 60_000
    """No request is larger. A model with a small window lowers it."""
    hot_turns: int = 3
    """The latest turns, whose results stay whole unless the budget needs their room."""
    clear_at_least: int | None = None
    """The least that a clearing must free. If it is unset, the model's prices decide when to clear,
    and at the budget a clearing that would free less than half of it gives way to a summary."""
    never_clear: Sequence[str] = ()
    """Tools whose results stay until they are summarised."""
    summary_model: ModelLike | None = None
    summary_instructions: str = ""
    """What a summary must keep, in your words."""

    def __post_init__(self) -> None:
        check_positive(self, "context_budget", "hot_turns", "clear_at_least")
        check_lists(self, "never_clear")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The bounds on one agent's work.

    An agent that reaches its `turns` or `timeout` ends as partial. Times are in seconds.
    """

    turns: int | None = None
    timeout: float | None = None
    sub_turns: int | None = 500
    sub_timeout: float | None = None
    """`turns` and `timeout` for each sub-agent that has none of its own."""
    tool_timeout: float | None = 600
    depth: int = 1
    """Levels of sub-agents below this agent. With 0 it does not delegate."""
    agents: int = 10_000
    """Delegation is refused once the run has this many sub-agents."""
    python_seconds: float = 30
    python_megabytes: int = 512
    """What one program may use. The time that it waits for tools does not count."""

    def __post_init__(self) -> None:
        check_positive(
            self, "turns", "timeout", "sub_turns", "sub_timeout", "tool_timeout", "agents"
        )
        check_positive(self, "python_seconds", "python_megabytes")
        for name in ("timeout", "sub_timeout", "tool_timeout", "python_seconds"):
            check_duration(name, getattr(self, name))
        if self.python_seconds is None or not isinstance(self.python_megabytes, int):
            raise UsageError(
                "A program always has limits. Give python_seconds a number, and python_megabytes "
                "a whole number."
            )
        if max(self.python_seconds, self.python_megabytes) > 1_000_000:
            raise UsageError("python_seconds and python_megabytes may each be at most 1,000,000.")
        if self.depth not in range(9):
            raise UsageError(f"depth must be from 0 to 8, not {self.depth!r}.")
