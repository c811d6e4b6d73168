"""What can go wrong while a run is worked on, sorted by whom it stops."""

import errno

from jitney.agents.redaction import without_secrets
from jitney.errors import UsageError
from jitney.log import log_traceback

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class Halt(Exception):
    """The exception that stops a run for a cause that is no agent's. All its work is kept."""

    def __init__(self, reason: str, status: str = "stopped") -> None:
        super().__init__(reason)
        self.reason = reason
        self.status = status


class Interrupted(Exception):
    """The exception for work that may not begin, as the run is draining."""


class Postponed(Exception):
    """The exception for an agent whose model is down. It asks again at the Unix time `until`."""

    def __init__(self, until: float) -> None:
        super().__init__(until)
        self.until = until


class Batched(Exception):
    """The exception for an agent whose call is stored for a batch, which it waits for."""


class AgentError(Exception):
    """The wrapper of what an agent's own model or validator raised. Only that agent fails."""


def halt_for(error: Exception) -> Halt:
    """The stop for an error that is being handled, and that is no agent's fault."""
    if isinstance(error, Halt):
        return error
    if isinstance(error, UsageError):
        return Halt(without_secrets(str(error)))
    log_traceback()
    return Halt(without_secrets(f"jitney or this machine failed: {type(error).__name__}: {error}"))


def halt_if_exhausted(error: BaseException) -> None:
    """Raise Halt if the error came of a lack of open files, memory or threads on this machine."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in seen:
        is_exhausted = isinstance(cause, OSError) and cause.errno in _EXHAUSTED
        if is_exhausted or (type(cause) is RuntimeError and "can't start new thread" in str(cause)):
            raise Halt(
                f"This machine has run short: {cause}. Raise its limit, or work on fewer runs at "
                "once, then resume it."
            ) from error
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
