"""What Ollama needs beyond LangChain's defaults."""

import json
import os
import re
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.tools.schema import inlined
from jitney.errors import UsageError

WINDOW = 32_768
"""Ollama's own default is small, and it silently drops what does not fit."""
EFFORTS = ("none", "low", "medium", "high", "max")
_FIELDS = {"options": "options", "keep_alive": "keep_alive", "think": "reasoning"}
"""The fields of a request that `extra` may set, and LangChain's name for each."""
_SENT = ("type", "description", "enum", "items")
"""All that Ollama's client sends of an argument's schema."""


def is_local(model: Any) -> bool:
    """It is not one of the models that Ollama hosts, and charges for."""
    host = model.base_url or os.environ.get("OLLAMA_HOST", "")
    return not (re.search(r"[:-]cloud$", model.model) or re.search(r"\bollama\.com\b", host))


def call_options(extra: Json) -> Json:
    if unknown := sorted(extra.keys() - _FIELDS.keys()):
        raise UsageError(
            f"Ollama takes no field {unknown[0]!r:.40}. extra may set {', '.join(_FIELDS)}; "
            "a setting such as temperature goes inside options."
        )
    return {_FIELDS[key]: value for key, value in extra.items()}


def own_options(model: Any) -> Json:
    """Those that the chat model would send, if the `options` of a call did not replace them all."""
    from ollama import Options

    given = {name: getattr(model, name, None) for name in Options.model_fields}
    return {name: value for name, value in given.items() if value is not None}


def parameters(schema: Json) -> Json:
    """A tool's schema in the form that reaches the model whole."""
    schema = inlined(schema)
    properties = {name: _argument(shape) for name, shape in schema.get("properties", {}).items()}
    return {**schema, "properties": properties}


def _argument(shape: Json | bool) -> Json:
    """A union becomes a list of types. What else the client would drop goes in the description."""
    if isinstance(shape, bool):
        return {}
    choices = [c for c in shape.get("anyOf") or shape.get("oneOf") or () if isinstance(c, dict)]
    if len(others := [choice for choice in choices if choice.get("type") != "null"]) == 1:
        shape = {**others[0], **{k: v for k, v in shape.items() if k not in ("anyOf", "oneOf")}}
    sent = {key: shape[key] for key in _SENT if key in shape}
    if choices and all(isinstance(choice.get("type"), str) for choice in choices):
        sent["type"] = list(dict.fromkeys(choice["type"] for choice in choices))
    rest = {k: v for k, v in shape.items() if k not in (*_SENT, "title") and v is not None}
    if rest:
        text = json.dumps(rest, ensure_ascii=False)
        sent["description"] = f"{shape.get('description', '')} Schema: {text}".lstrip()
    return sent
