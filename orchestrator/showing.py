"""A run's task as text for people, on a terminal or a page."""

import json

from jitney.memory_store.run.state import RunState


def task_of(state: RunState) -> str:
    arguments = arguments_of(state)
    if state.spec.is_workflow:
        return f"{state.name}({json.dumps(arguments, ensure_ascii=False)[1:-1]})"
    return str(arguments[0])


def arguments_of(state: RunState) -> list[object]:
    """As ordinary JSON. Only a dict may be stored as anything else."""
    arguments = state.spec.arguments
    if not any(isinstance(argument, dict) for argument in arguments):
        return arguments
    from jitney.graphs.values.stored import as_json  # it would slow the start of `jitney show`

    return [*map(as_json, arguments)]
