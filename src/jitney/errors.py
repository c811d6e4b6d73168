"""The errors that reach a user. Each message names the cause and the fix."""


class JitneyError(Exception):
    """The base of every error that jitney raises on purpose."""


class UsageError(JitneyError, ValueError):
    """The call itself is wrong, so making it again cannot help."""


class StoreError(JitneyError):
    """The store cannot be read or written just now. What it holds is kept."""


class LeaseLost(StoreError):
    """Another process owns the run now, so this one may not write."""


class Rejected(JitneyError):
    """A person rejected what `ctx.approve` or a graph asked."""


class ToolError(Exception):
    """Raise it in a tool to give the model an error result. Say what to do next."""


