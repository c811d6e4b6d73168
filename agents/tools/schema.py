"""Make the definition of a tool written elsewhere into one that every provider accepts."""

import hashlib
import json
import re
from typing import Any

from jitney.agents.blocks import Json

MAX_NAME = 64
MAX_SCHEMA = 200_000  # characters of JSON
MAX_DEPTH = 16
MAX_BRANCHES = 1000

_COMBINERS = ("allOf", "anyOf", "oneOf")
_TYPES = {"array", "boolean", "integer", "null", "number", "object", "string"}
_TYPE_OF = {
    "bool": "boolean",
    "dict": "object",
    "float": "number",
    "int": "integer",
    "list": "array",
    "str": "string",
}


def tool_name(name: str) -> str:
    """`name` if it is well formed. Else a likeness, with a digest that keeps it apart."""
    clean = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    if clean == name and 0 < len(name) <= MAX_NAME:
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
    return f"{clean[: MAX_NAME - 7]}_{digest}"


def repair(schema: object) -> Json:
    """A schema with a plain object at its root. Raises ValueError if there can be none.

    It may accept more than `schema` did: the tool still checks its own arguments.
    """
    if schema is None or schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise ValueError("its schema is not a JSON object")
    try:
        if len(json.dumps(schema)) > MAX_SCHEMA:
            raise ValueError(f"its schema is over {MAX_SCHEMA:,} characters")
        flat = _Flattener(schema).flatten(_mend(schema), 0)
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its schema is malformed ({error})") from None
    if flat is None:
        raise ValueError("its arguments are not an object")
    dropped = ("$schema", "not", "enum", "const")
    return {key: value for key, value in flat.items() if key not in dropped}


def _mend(node: Any) -> Any:
    """Put right the common slips, at any depth."""
    if isinstance(node, list):
        return [_mend(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    for key in ("properties", "$defs", "definitions"):
        if key in node:
            node[key] = {name: _mend(sub) for name, sub in (node[key] or {}).items()}
    for key in ("items", "prefixItems", "additionalProperties", *_COMBINERS):
        if key in node:
            node[key] = _mend(node[key])
    if isinstance(kind := node.get("type"), str):
        node["type"] = _TYPE_OF.get(kind, kind.lower())
        if node["type"] not in _TYPES:
            del node["type"]
    if node.get("type") == "array":
        node.setdefault("items", {})
    if not isinstance(node.get("required", []), list):
        del node["required"]
    return node


class _Flattener:
    def __init__(self, root: Json) -> None:
        self._root, self._branches = root, 0

    def flatten(self, node: Json, depth: int) -> Json | None:
        """`node` as one object with the properties of all its branches, or None for no object."""
        self._branches += 1
        if depth > MAX_DEPTH or self._branches > MAX_BRANCHES:
            raise ValueError("its schema refers to itself, or has too many branches at its root")
        kind = node.get("type", "object")
        if "object" not in (kind if isinstance(kind, list) else [kind]):
            return None
        flat = {key: value for key, value in node.items() if key not in ("$ref", *_COMBINERS)}
        flat |= {"type": "object", "properties": dict(node.get("properties", {}))}
        groups = [[branch] for branch in node.get("allOf", [])]
        groups += [node[key] for key in ("anyOf", "oneOf") if node.get(key)]
        groups += [[self._resolve(node["$ref"])]] if "$ref" in node else []
        for group in groups:
            choices = [choice for branch in group if (choice := self.flatten(branch, depth + 1))]
            if not choices:
                return None
            _absorb(flat, choices)
        return flat

    def _resolve(self, ref: str) -> Any:
        head, *steps = ref.split("/")
        node: Any = self._root if head == "#" else None
        for step in steps:
            node = (node or {}).get(step.replace("~1", "/").replace("~0", "~"))
        if node is None:
            raise ValueError(f"its schema refers to {ref}, which it does not hold")
        return _mend(node)


def _absorb(flat: Json, choices: list[Json]) -> None:
    """Add to `flat` what any of `choices` offers, and require what all of them require."""
    offers: dict[str, list[Json]] = {}
    for choice in choices:
        for name, shape in choice["properties"].items():
            if shape not in offers.setdefault(name, []):
                offers[name].append(shape)
    for name, shapes in offers.items():
        flat["properties"].setdefault(name, shapes[0] if len(shapes) == 1 else {"anyOf": shapes})
    needs = [choice.get("required", []) for choice in choices]
    if shared := [name for name in needs[0] if all(name in need for need in needs)]:
        flat["required"] = list(dict.fromkeys([*flat.get("required", []), *shared]))
    if all(needs) and any(need != needs[0] for need in needs):
        hint = "Give " + ", or ".join(" and ".join(need) for need in needs) + "."
        flat["description"] = f"{flat.get('description', '')} {hint}".strip()
