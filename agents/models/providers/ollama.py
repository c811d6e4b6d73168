"""Ollama."""

import json
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from langchain_core.exceptions import IncompleteStreamError

from jitney.agents.blocks import Json
from jitney.agents.models import integration
from jitney.agents.models.credentials import Login
from jitney.agents.models.integration import ChatCall, Integration
from jitney.agents.models.model import Model
from jitney.agents.tools.schema import inlined
from jitney.errors import UsageError

WINDOW = 32_768
"""Ollama's own default is small, and it silently drops what does not fit."""
EFFORTS = ("none", "low", "medium", "high", "max")
_FIELDS = {"options": "options", "keep_alive": "keep_alive", "think": "reasoning"}
"""The fields of a request that `extra` may set, and LangChain's name for each."""
_SENT = ("type", "description", "enum", "items")
"""All that Ollama's client sends of an argument's schema."""


class Ollama(Integration):
    """The integration of `ChatOllama`, for a local or hosted Ollama server."""

    package = "langchain_ollama"
    chat_class = "ChatOllama"
    extra_name = "ollama"
    login = Login(("OLLAMA_API_KEY",), ("OLLAMA_HOST",), "http://127.0.0.1:11434", needs_key=False)

    def __init__(self, chat: Any, name: str, model: Model) -> None:
        super().__init__(chat, name, model)
        # LangChain does not know Ollama's signal of the end, so `stream` looks for it.
        self.change(num_ctx=model.window or chat.num_ctx or WINDOW, require_finish_signal=False)

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        client: Json = {"timeout": integration.TIMEOUT, "auth": _forbid_truncation}
        if key:
            client["headers"] = {"authorization": f"Bearer {key}"}
        return {"base_url": model.base_url, "client_kwargs": client}

    @property
    def window(self) -> int | None:
        return int(self.chat.num_ctx)

    @property
    def is_free(self) -> bool:
        """Ollama charges for the models that it hosts."""
        is_hosted = re.search(r"\bollama\.com\b", self.address)
        return not (is_hosted or re.search(r"[:-]cloud$", self.chat.model))

    @property
    def secrets(self) -> list[str]:
        headers = (self.chat.client_kwargs or {}).get("headers") or {}
        key = headers.get("authorization", "").removeprefix("Bearer ") or self.login.own_key
        return [key] if key else []

    @property
    def efforts(self) -> tuple[str, ...]:
        return EFFORTS

    def with_effort(self, options: Json, effort: str) -> Json:
        return {**options, "reasoning": effort != "none" and effort}

    def extra_options(self, extra: Json) -> Json:
        if unknown := sorted(extra.keys() - _FIELDS.keys()):
            raise UsageError(
                f"Ollama takes no field {unknown[0]!r:.40}. extra may set {', '.join(_FIELDS)}; "
                "a setting such as temperature goes inside options."
            )
        return {_FIELDS[key]: value for key, value in extra.items()}

    def tool_schema(self, schema: Json) -> Json:
        """The schema in the form that reaches the model whole."""
        schema = inlined(schema)
        arguments = schema.get("properties", {}).items()
        return {**schema, "properties": {name: _argument(shape) for name, shape in arguments}}

    async def stream(self, call: ChatCall) -> AsyncGenerator[Any, None]:
        if "options" in call.options:  # they would replace all of the chat model's own
            options = _own_options(call.chat) | call.options["options"]
            call = call._replace(options={**call.options, "options": options})
        is_whole = False
        async with aclosing(super().stream(call)) as chunks:
            async for chunk in chunks:
                is_whole = is_whole or chunk.response_metadata.get("done", False)
                yield chunk
        if not is_whole:
            raise IncompleteStreamError


def _forbid_truncation(request: Any) -> Any:
    """The request with `truncate` off, so that Ollama refuses what it would silently shorten.

    A model's own window may be less than is asked for. Ollama's client has no argument for this
    field, and `auth` is the one hook of httpx that may replace a request.
    """
    body = {**json.loads(request.content), "truncate": False}
    headers = {name: value for name, value in request.headers.items() if name != "content-length"}
    return type(request)(
        request.method, request.url, headers=headers, json=body, extensions=request.extensions
    )


def _own_options(chat: Any) -> Json:
    from ollama import Options

    given = {name: getattr(chat, name, None) for name in Options.model_fields}
    return {name: value for name, value in given.items() if value is not None}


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
