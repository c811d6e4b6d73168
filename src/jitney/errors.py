"""The errors that reach a user. Each message names the cause and the fix."""


class JitneyError(Exception):
    """The base of every error that jitney raises on purpose."""


class UsageError(JitneyError, ValueError):
    """The error for a call that is itself wrong, so making it again cannot help."""


class StoreError(JitneyError):
    """The error for a store that cannot be read or written just now. What it holds is kept."""


class LeaseLost(StoreError):
    """The error for a write to a run that another process now owns."""


class RunBusy(JitneyError):
    """The error for a run that a live process holds."""


class Rejected(JitneyError):
    """The error for a person's rejection of what `ctx.approve` or a graph asked."""


class Conflict(JitneyError):
    """The error for a draft whose changes clash with those made to the workspace since."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(paths)
        self.paths = paths

    def __str__(self) -> str:
        return (
            f"Nothing was applied, as somebody else has changed the same part of "
            f"{listed_paths(self.paths)}. Redo the work on the files as they are now."
        )


class ToolError(Exception):
    """The error that a tool raises to give the model an error result. Say what to do next."""


def listed_paths(paths: list[str], most: int = 10) -> str:
    """The first of these paths, for an error's message."""
    more = f", and {len(paths) - most:,} more" if paths[most:] else ""
    return ", ".join(paths[:most]) + more
