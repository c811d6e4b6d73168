"""Make the definition of a tool written elsewhere into one that every provider accepts."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from jitney.agents.blocks import Json

MAX_NAME = 64
MAX_SCHEMA = 200_000  # characters of JSON
MAX_DEPTH = 16
MAX_BRANCHES = 1000

_COMBINERS = ("allOf", "anyOf", "oneOf")
_MAPS = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "contains", "additionalProperties", "propertyNames")
_LOGIC = ("not", "if", "then", "else", *_COMBINERS)
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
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


class Repaired(NamedTuple):
    """A tool's schema in a form that every provider accepts."""

    schema: Json
    renamed: dict[str, str]
    """The tool's own name for each property that the model knows by another."""

    def for_tool(self, value: Any) -> Any:
        """The model's arguments, under the names that the tool gave them."""
        if isinstance(value, dict):
            return {self.renamed.get(key, key): self.for_tool(item) for key, item in value.items()}
        return list(map(self.for_tool, value)) if isinstance(value, list) else value


def repair(schema: object) -> Repaired:
    """A schema of draft 2020-12 with a plain object at its root, or else a ValueError.

    It may accept more than `schema` did: the tool still checks its own arguments.
    """
    if schema is None or schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise ValueError("its schema is not a JSON object")
    renamed: dict[str, str] = {}
    try:
        if len(json.dumps(schema)) > MAX_SCHEMA:
            raise ValueError(f"its schema is over {MAX_SCHEMA:,} characters")
        mended = _rewrite(_rewrite(schema, _mend), partial(_rename, renamed))
        flat = _Flattener(mended).flatten(mended, 0)
        if flat is None:
            raise ValueError("its arguments are not an object")
        flat = {key: value for key, value in flat.items() if key not in ("not", "enum", "const")}
        flat = _rewrite(flat, partial(_drop_broken_reference, flat))
        _check(flat)
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"its schema is malformed ({error})") from None
    return Repaired(flat, renamed)


def inlined(schema: Json) -> Json:
    """`schema` with each reference replaced by what it refers to, for a server that follows none.

    A reference inside its own target, or past the first MAX_BRANCHES, keeps only its type.
    """
    count = itertools.count()

    def expand(within: tuple[str, ...], node: Json) -> Json:
        if not isinstance(ref := node.pop("$ref", None), str):
            return node
        if not isinstance(target := _target(schema, ref), dict):
            return node
        if ref in within or next(count) >= MAX_BRANCHES:
            return {"type": target.get("type", "object"), **node}
        return {**_rewrite(_without_definitions(target), partial(expand, (*within, ref))), **node}

    return dict(_rewrite(_without_definitions(schema), partial(expand, ())))


def _without_definitions(node: Json) -> Json:
    return {key: value for key, value in node.items() if key not in ("$defs", "definitions")}


def _rewrite(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of a schema, with `change` made to each schema in it, from the inside out."""
    if isinstance(node, list):
        return [_rewrite(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    node = dict(node)
    for key in node.keys() & _MAPS:
        node[key] = {name: _rewrite(sub, change) for name, sub in (node[key] or {}).items()}
    for key in node.keys() & {*_NESTED, *_LOGIC}:
        node[key] = _rewrite(node[key], change)
    return change(node)


def _mend(node: Json) -> Json:
    """Put right the common slips, and what older drafts spelled otherwise."""
    node = {k: v for k, v in node.items() if v is not None or k in ("const", "default")}
    for key in ("$schema", "$id"):
        node.pop(key, None)
    if isinstance(kind := node.get("type"), str):
        node["type"] = _TYPE_OF.get(kind, kind.lower())
        if node["type"] not in _TYPES:
            del node["type"]
    for exclusive, bound in _BOUNDS.items():
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        if fixed := node.pop("items"):
            node["prefixItems"] = fixed
        if (rest := node.pop("additionalItems", None)) is False:
            node.setdefault("maxItems", len(fixed))
        elif isinstance(rest, dict):
            node["items"] = _rewrite(rest, _mend)
    if node.get("type") == "array":
        node.setdefault("items", {})
    if isinstance(required := node.get("required"), list):
        node["required"] = list(dict.fromkeys(required))
    elif required is not None:
        del node["required"]
    return node


def _rename(renamed: dict[str, str], node: Json) -> Json:
    """Give a property such as `$filter` a name that providers take, and note it in `renamed`."""

    def accepted(name: str) -> str:
        if _PROPERTY.fullmatch(name):
            return name
        renamed[tool_name(name)] = name
        return tool_name(name)

    if "properties" in node:
        node["properties"] = {accepted(name): sub for name, sub in node["properties"].items()}
    if "required" in node:
        node["required"] = list(map(accepted, node["required"]))
    return node


def _drop_broken_reference(root: Json, node: Json) -> Json:
    if "$ref" in node and _target(root, node["$ref"]) is None:
        del node["$ref"]
    return node


def _target(root: Json, ref: str) -> Any:
    """What a reference points to within `root`, or None."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable

    registry: Registry[Json] = Registry()
    try:
        return registry.resolver_with_root(Resource.opaque(root)).lookup(ref).contents
    except (Unresolvable, TypeError, ValueError):  # the last two: a step into a number, or a list
        return None


def _check(schema: Json) -> None:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError

    try:
        # With no check of formats, as patterns are JavaScript's and not Python's.
        Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
    except SchemaError as error:
        fault = f"{error.json_path}: {error.message:.200}"
        raise ValueError(f"its schema is not valid JSON Schema ({fault})") from None


class _Flattener:
    """A walker that merges the branches of a schema into one object."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._branches = 0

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
        if (node := _target(self._root, ref)) is None:
            raise ValueError(f"its schema refers to {ref}, which it does not hold")
        return node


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
