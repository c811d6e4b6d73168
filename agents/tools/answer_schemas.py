"""The JSON Schema of an agent's result: as the model is shown it, and as a check of a value."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

from jitney.agents.blocks import Json

MAX_CHARACTERS = 20_000
"""Of a schema that a program gives."""
PATTERN_SECONDS = 0.1
MOST_PROBLEMS = 8


def compact(schema: Json) -> str:
    """Without spaces, or the titles that only repeat the name of a field."""
    return _text(json.loads(json.dumps(schema), object_hook=_without_plain_titles))


def checked_text(schema: Json) -> str:
    """The text of a schema from a program. Raises ValueError if no value could be checked by it."""
    from jsonschema import Draft202012Validator, SchemaError

    if len(text := _text(schema)) > MAX_CHARACTERS:
        raise ValueError(f"it has {len(text):,} characters, and may have {MAX_CHARACTERS:,}")
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message:.200}") from None
    except RecursionError:
        raise ValueError("it is nested too deep") from None
    json.loads(text, object_hook=_refuse_outside_reference)
    return text


def type_for(schema: Json) -> Any:
    """A type for pydantic, whose values are those that fit the schema."""
    from jsonschema import Draft202012Validator, validators
    from pydantic import AfterValidator, JsonValue
    from referencing import Registry

    kind = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    validator = kind(schema, registry=Registry())  # an empty one, so that nothing is fetched

    def check(value: object) -> object:
        if errors := list(islice(validator.iter_errors(value), MOST_PROBLEMS)):
            raise ValueError("; ".join(f"{e.json_path}: {e.message:.200}" for e in errors))
        return value

    return Annotated[JsonValue, AfterValidator(check)]


def _text(schema: Json) -> str:
    return json.dumps(schema, separators=(",", ":"), ensure_ascii=False)


def _without_plain_titles(node: Json) -> Json:
    fields = node.get("properties")
    for name, field in fields.items() if isinstance(fields, dict) else ():
        if isinstance(field, dict) and field.get("title") == name.title().replace("_", " "):
            del field["title"]
    return node


def _refuse_outside_reference(node: Json) -> Json:
    if isinstance(target := node.get("$ref"), str) and not target.startswith("#"):
        raise ValueError(f"it refers to {target!r:.80}, which it does not hold")
    return node


def _pattern(validator: Any, pattern: str, value: object, schema: Json) -> Iterator[Exception]:
    """A model wrote the pattern, so it gets a time limit."""
    import regex
    from jsonschema import ValidationError

    if isinstance(value, str) and not regex.search(pattern, value, timeout=PATTERN_SECONDS):
        yield ValidationError(f"{value!r} does not match {pattern!r}")
