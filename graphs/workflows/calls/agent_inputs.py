"""A workflow's `inputs`, as references that an agent can read."""

from collections.abc import Mapping

from jitney.agents import sizes
from jitney.graphs.agent.finding import Finding
from jitney.memory_store.codec import encode
from jitney.memory_store.run.agents import slug

INDEX = "inputs.md"
INDEX_TOKENS = 600


def as_text(inputs: object) -> str:
    """The inputs whole, for an agent that cannot read a path."""
    texts = ((name, _text(value).strip("\n")) for name, value in _named(inputs, ""))
    return "\n\n".join(f"{name}:\n{text}" if name else text for name, text in texts)


def as_references(inputs: object) -> tuple[str, dict[str, str]]:
    """A bounded index to show the agent, and the files to put in its /notes."""
    lines = []
    files = {}
    for number, (name, value) in enumerate(_named(inputs, ""), 1):
        text = _text(value)
        if isinstance(value, Finding):
            path = value.path
            status = f" {value.status}"
        else:
            is_text = isinstance(value, str)
            file = f"inputs/{number}-{slug(name or 'input')}.{'txt' if is_text else 'json'}"
            path = f"/notes/{file}"
            status = ""
            files[file] = text
        lines.append(f"{name}: {path}{status} {sizes.human_size(len(encode(text)))}".lstrip(": "))
    whole = "\n".join(lines)
    index = sizes.listed(lines, INDEX_TOKENS, f"read /notes/{INDEX}")
    return index, files if index == whole else files | {INDEX: whole}


def _text(value: object) -> str:
    from pydantic_core import to_json

    if isinstance(value, Finding):
        return value.text
    return value if isinstance(value, str) else to_json(value, indent=1).decode()


def _named(value: object, name: str) -> list[tuple[str, object]]:
    """Open the collections that hold findings, and a mapping at the top."""
    if isinstance(value, Mapping) and (not name or _has_finding(value)):
        return [
            p
            for key, item in value.items()
            for p in _named(item, f"{name} {key}".strip() or "input")
        ]
    if isinstance(value, list | tuple) and _has_finding(value):
        return [p for n, item in enumerate(value, 1) for p in _named(item, f"{name} {n}".strip())]
    return [] if value is None and not name else [(name, value)]


def _has_finding(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_has_finding, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Finding)
