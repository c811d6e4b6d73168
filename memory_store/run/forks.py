"""The mark that a fork has, until somebody first works on it."""

from jitney.memory_store.run.journals import Journals
from jitney.memory_store.run.scope import Scope

FORKED = "fork"
"""The kind of the event that says of which run this one is a copy."""


def is_new_fork(scope: Scope) -> bool:
    """Whether the run is a fork that no process has taken yet."""
    return not scope.run_row("claimed")["claimed"] and bool(Journals(scope).latest("", [FORKED]))
