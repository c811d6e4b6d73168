"""The one retry policy for model calls."""

from collections.abc import Awaitable, Callable

import tenacity

from jitney.agents.models.protocol import Transient
from jitney.log import log

ATTEMPTS = 10
MAX_WAIT_SECONDS = 300
"""A service that asks for a longer wait stops the run, which can be resumed."""
backoff = tenacity.wait_exponential_jitter(multiplier=0.5, max=30, jitter=0.5)


def retrying(agent: str, sleep: Callable[[float], Awaitable[None]]) -> tenacity.AsyncRetrying:
    def before_sleep(state: tenacity.RetryCallState) -> None:
        wait = round(state.upcoming_sleep, 1)
        log.warning("retry", agent=agent, cause=str(_error(state)), wait=wait)

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(_is_worth_retrying),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=_wait,
        sleep=sleep,
        before_sleep=before_sleep,
        reraise=True,
    )


def _is_worth_retrying(error: BaseException) -> bool:
    return isinstance(error, Transient) and (error.wait or 0) <= MAX_WAIT_SECONDS


def _wait(state: tenacity.RetryCallState) -> float:
    asked = _error(state).wait
    return backoff(state) if asked is None else asked


def _error(state: tenacity.RetryCallState) -> Transient:
    error = state.outcome and state.outcome.exception()
    assert isinstance(error, Transient)
    return error
