"""The one retry policy for model calls."""

from tenacity import RetryCallState, wait_exponential_jitter

from jitney.agents.models.protocol import Transient

ATTEMPTS = 10
MAX_WAIT_SECONDS = 300
"""A service that asks for a longer wait stops the run, which can be resumed."""
FEW_ATTEMPTS = 3
SHORT_WAIT_SECONDS = 30
"""In place of those two, for a call that can fall back, or whose run can wait in the queue."""
MAX_REFUSALS = 50
"""429s use up no attempts while other calls are answered, but some calls fit no limit."""
_backoff = wait_exponential_jitter(initial=0.5, max=SHORT_WAIT_SECONDS, jitter=0.5)


def delay(error: Transient, state: RetryCallState) -> float:
    """Seconds until the next attempt: what the service asked for, or else ever more."""
    return _backoff(state) if error.wait is None else error.wait
