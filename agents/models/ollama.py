"""What Ollama needs beyond LangChain's defaults."""

import json
import os
import re
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.tools.schema import inlined

WINDOW = 32_768
"""Ollama's own default is small, and it silently drops what does not fit."""
_SENT = ("type", "description", "enum", "items")
"""All that Ollama's client sends of an argument's schema."""


def is_local(model: Any) -> bool:
    """It is not one of the models that Ollama hosts, and charges for."""
    host = model.base_url or os.environ.get("OLLAMA_HOST", "")
    return not (re.search(r"[:-]cloud$", model.model) or re.search(r"\bollama\.com\b", host))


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
