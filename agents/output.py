"""Typed results: an agent's last message as a value of any type that pydantic can validate."""

import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cachetools import LRUCache, cached

from jitney.agents.tools.answer_schemas import compact, type_for
from jitney.agents.tools.function import validation_problems
from jitney.errors import UsageError

REPAIRS = 2
_FENCED = re.compile(r"^```([^\n`]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"^[ \t]*([{\[])", re.MULTILINE)


class Misfit(Exception):
    """The error for a text that holds no valid value. The message says what is wrong."""


@dataclass(frozen=True)
class JsonSchema:
    """An `output` that is given as the text of a JSON Schema, as a program gives one."""

    text: str


class OutputType:
    """An agent's `output`. Get one from `output_type`."""

    def __init__(self, output: Any) -> None:
        from pydantic import TypeAdapter

        self._output = output
        self._adapter = TypeAdapter(
            type_for(json.loads(output.text)) if isinstance(output, JsonSchema) else output
        )
        # A model may have overridden these.
        self.parse: Callable[[str], Any] = getattr(
            output, "model_validate_json", self._adapter.validate_json
        )
        self._schema = getattr(output, "model_json_schema", self._adapter.json_schema)

    @cached_property
    def schema(self) -> str:
        """As the model is shown it."""
        from pydantic import PydanticUserError

        if isinstance(self._output, JsonSchema):
            return self._output.text
        try:
            return compact(self._schema())
        except PydanticUserError as error:
            raise _no_output(self._output, error) from error

    def dump(self, value: Any) -> str:
        return self._adapter.dump_json(value, by_alias=True).decode()

    def valid_json(self, text: str) -> str:
        """The JSON in `text`, bare or fenced, if it is a valid value. A string may be unquoted."""
        from pydantic import ValidationError

        candidate = text if self._output is str else _json_in(text)
        try:
            self.parse(candidate)
        except ValidationError as error:
            if error.errors()[0]["type"] in ("json_invalid", "string_type"):
                with suppress(ValidationError):
                    self.parse(quoted := json.dumps(text.strip(), ensure_ascii=False))
                    return quoted
            raise Misfit(validation_problems(error)) from error
        return candidate


def _json_in(text: str) -> str:
    """The last fence of JSON, or else the last object or array on lines of its own, or else all.

    Only the last is tried, as an earlier one that fits may be an example or a draft.
    """
    fences: list[tuple[str, str]] = _FENCED.findall(text)
    if fenced := [code for tag, code in fences if tag.strip().lower() in ("", "json")]:
        return fenced[-1]
    found = text
    prose = _FENCED.sub("", text)
    end = 0
    while opening := _OPENING.search(prose, end):
        start = end = opening.start(1)
        try:
            _, end = json.JSONDecoder().raw_decode(prose, start)
        except RecursionError:
            return text
        except ValueError as error:
            if '"' in prose[start : getattr(error, "pos", start)]:
                return prose[start:]  # broken JSON, whose parts must not pass for the whole
            end += 1
        else:
            if not prose[end:].partition("\n")[0].strip():
                found = prose[start:end]
    return found


# By id, as a type need not be hashable. An entry keeps its type alive, so the id is not reused.
@cached(LRUCache(256), key=id, lock=threading.Lock())
def output_type(output: Any) -> OutputType:
    """Raises UsageError for what is no type, or one that JSON cannot hold."""
    if isinstance(output, str | dict | list | tuple | int | float):
        raise _no_output(output, "it is a value, not a type")
    try:
        return OutputType(output)
    except (TypeError, RuntimeError, AttributeError) as error:
        raise _no_output(output, error) from error


def _no_output(output: Any, cause: object) -> UsageError:
    return UsageError(
        "output takes a type that pydantic can read from JSON, such as a model or list[Model], "
        f"not {output!r:.80}: {str(cause).partition('. ')[0]:.200}."
    )
