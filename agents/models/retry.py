"""The one retry policy for model calls."""

import random

from jitney.agents.models.protocol import Transient

ATTEMPTS = 10
MAX_WAIT_SECONDS = 300
"""A service that asks for a longer wait stops the run, which can be resumed."""
FEW_ATTEMPTS = 3
SHORT_WAIT_SECONDS = 30
"""In place of those two, for a call that can fall back, or whose run can wait in the queue."""
MAX_REFUSALS = 50
"""429s use up no attempts while other calls are answered, but some calls fit no limit."""


def delay(error: Transient, failures: int) -> float:
    """Seconds until the next attempt: what the service asked for, or else ever more."""
    if error.wait is not None:
        return error.wait
    return min(0.5 * 2.0**failures + random.uniform(0, 0.5), SHORT_WAIT_SECONDS)
