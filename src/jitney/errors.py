"""The errors that reach a user. Each message names the cause and the fix."""


class JitneyError(Exception):
    """The base of every error that jitney raises on purpose."""


class UsageError(JitneyError, ValueError):
    """The error for a call that is itself wrong, so making it again cannot help."""


class StoreError(JitneyError):
    """The error for a store that cannot be read or written just now. What it holds is kept."""


class LeaseLost(StoreError):
    """The error for a write to a run that another process now owns."""


class Rejected(JitneyError):
    """The error for a person's rejection of what `ctx.approve` or a graph asked."""


class ToolError(Exception):
    """The error that a tool raises to give the model an error result. Say what to do next."""


