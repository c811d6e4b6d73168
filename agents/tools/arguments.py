"""Checks a call's arguments against its tool's schema, mending the slips that models make.

Often there is only a JSON schema: an MCP tool's, or a stored one. pydantic cannot read those, so it
would need a translator as long as this, and its lax mode takes `true` for 1. jsonschema only
checks, and mends nothing.
"""

import json
from typing import Any

from jitney.agents.blocks import Json
from jitney.errors import ToolError

_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
    "null": type(None),
}


def checked(arguments: Json, schema: Json) -> Json:
    if "_unparsed" in arguments:
        raise ToolError("The arguments were not valid JSON. Send the call again.")
    return _object(arguments, schema, schema, "")


def _object(value: Json, schema: Json, root: Json, where: str) -> Json:
    properties = schema.get("properties", {})
    required = schema.get("required", [])
    is_open = not properties or schema.get("additionalProperties") or "patternProperties" in schema
    problems = [f"Missing {where}{name}." for name in required if name not in value]
    problems += [
        f"Unknown {where}{name}." for name in value if name not in properties and not is_open
    ]
    if problems:
        names = ", ".join(f"{name} (required)" if name in required else name for name in properties)
        raise ToolError(f"{' '.join(problems[:5])} The valid names are: {names}.")
    return {
        name: _value(item, properties.get(name), root, f"{where}{name}")
        for name, item in value.items()
        if item is not None or name in required or "null" in _options(properties.get(name), root)
    }


def _value(value: Any, schema: object, root: Json, where: str) -> Any:
    if isinstance(value, str) and isinstance(schema, dict) and schema.get("type") == "string":
        return value
    options = _options(schema, root)
    if not options:
        return value
    for candidate in (value, _other_reading(value)):
        for kind, option in options.items():
            if not isinstance(candidate, _TYPES[kind]) or (candidate is None and value is not None):
                continue
            if isinstance(candidate, bool) and kind != "boolean":
                continue
            if isinstance(candidate, list):
                items = option.get("items")
                return [
                    _value(item, items, root, f"{where}[{i}]") for i, item in enumerate(candidate)
                ]
            if isinstance(candidate, dict):
                return _object(candidate, option, root, f"{where}.")
            return candidate
    raise ToolError(f"{where} must be of type {' or '.join(options)}, not {value!r:.80}.")


def _other_reading(value: Any) -> Any:
    """JSON sent as a string, a whole number sent as a float, or a string sent as a number."""
    if isinstance(value, str):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value) if type(value) in (int, float) else value


def _options(schema: object, root: Json, depth: int = 0) -> dict[str, Json]:
    """The types that a schema allows, each with its part of the schema. Empty if any will do."""
    if not isinstance(schema, dict) or depth > 8:
        return {}
    if reference := schema.get("$ref"):
        return _options(root.get("$defs", {}).get(reference.rpartition("/")[2]), root, depth + 1)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        each = [_options(branch, root, depth + 1) for branch in branches]
        kinds = [kind for options in each for kind in options]
        # Choosing between two shapes of one type is left to the tool.
        merged = {k: o if kinds.count(k) == 1 else {} for opts in each for k, o in opts.items()}
        return merged if all(each) else {}
    kinds = schema.get("type", [])
    return {
        kind: schema for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind in _TYPES
    }
