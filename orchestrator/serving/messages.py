"""A user's message as the start of a run, for the servers that hold conversations."""

import inspect
import json
from contextlib import suppress

from jitney.agents.agent import Agent
from jitney.errors import UsageError
from jitney.graphs.workflows.context import Workflow
from jitney.orchestrator.options import NewRun, Options, Target, new_run


def check_takes_message(target: Target, method: str) -> None:
    if not isinstance(target, Agent | Workflow):
        raise UsageError(f"{method} takes an Agent or a @workflow function, not {target!r:.60}.")
    if isinstance(target, Workflow):
        try:
            inspect.signature(target.function).bind("ctx", "message")
        except TypeError as error:
            raise UsageError(
                f"{method} gives {target.name} one argument, the last user message: {error}. "
                "Call it from a workflow that takes just that."
            ) from error


def run_on_message(target: Target, message: str, options: Options) -> NewRun:
    """A workflow gets the message as text, or as JSON if its type takes no text."""
    try:
        return new_run(target, [message], options)
    except UsageError:
        if isinstance(target, Workflow):
            with suppress(json.JSONDecodeError, RecursionError):
                return new_run(target, [json.loads(message)], options)
        raise
