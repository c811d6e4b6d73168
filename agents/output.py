"""Typed results: an agent's last message as a pydantic value."""

import re
from typing import TYPE_CHECKING

from jitney.agents.tools.function import validation_problems

if TYPE_CHECKING:
    from pydantic import BaseModel

REPAIRS = 2
_FENCED = re.compile(r"^```(?:json)?[ \t]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Misfit(Exception):
    """The text does not hold a valid value. The message says what is wrong."""


def valid_json(text: str, output: "type[BaseModel]") -> str:
    """The JSON in `text`, bare or fenced, if it is a valid `output`."""
    from pydantic import ValidationError

    fenced: list[str] = _FENCED.findall(text)
    candidate = fenced[-1] if fenced else text
    try:
        output.model_validate_json(candidate)
    except ValidationError as error:
        raise Misfit(validation_problems(error)) from error
    return candidate
