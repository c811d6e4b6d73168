"""A run's task as text for people, on a terminal or a page."""

import json

from jitney.graphs.values.stored import as_json
from jitney.memory_store.run.state import RunState


def task_of(state: RunState) -> str:
    arguments = [*map(as_json, state.spec.arguments)]
    if state.spec.is_workflow:
        return f"{state.name}({json.dumps(arguments, ensure_ascii=False)[1:-1]})"
    return str(arguments[0])
