"""Text for people, on a terminal or a page."""

import json
import re

from jitney.graphs.values.stored import as_json
from jitney.memory_store.run.state import RunState

# Control codes, the marks that reorder text, and what stands for bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\r\n", "\n"))


def task_of(state: RunState) -> str:
    arguments = [*map(as_json, state.spec.arguments)]
    if state.spec.is_workflow:
        return f"{state.name}({json.dumps(arguments, ensure_ascii=False)[1:-1]})"
    return str(arguments[0])
