"""Any LangChain chat model as a provider."""

import os
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

from pydantic import SecretStr

from jitney.agents.blocks import Json
from jitney.agents.models import ollama, openai
from jitney.agents.models.failures import classify
from jitney.agents.models.model import Model
from jitney.agents.models.options import call_options
from jitney.agents.models.protocol import Denied, Reply, Request, Transient
from jitney.agents.redaction import one_line
from jitney.errors import UsageError
from jitney.extras import require

TIMEOUT = 600
"""Seconds that a model may be silent."""


class Integration(NamedTuple):
    module: str
    chat_class: str
    key: str | None
    """The environment variable that holds its key."""
    options: Json


_ONE_TRY = {"max_retries": 0, "timeout": TIMEOUT}
_LIKE_OPENAI = {**_ONE_TRY, "stream_usage": True, "include_response_headers": True}
_OLLAMA = {"num_ctx": ollama.WINDOW, "client_kwargs": {"timeout": TIMEOUT}}
PROVIDERS = {
    "azure_openai": Integration(
        "langchain_openai", "AzureChatOpenAI", "AZURE_OPENAI_API_KEY", _LIKE_OPENAI
    ),
    "bedrock": Integration("langchain_aws", "ChatBedrockConverse", None, _ONE_TRY),
    "deepseek": Integration("langchain_deepseek", "ChatDeepSeek", "DEEPSEEK_API_KEY", _LIKE_OPENAI),
    "google_genai": Integration(
        "langchain_google_genai", "ChatGoogleGenerativeAI", "GOOGLE_API_KEY", _ONE_TRY
    ),
    "groq": Integration("langchain_groq", "ChatGroq", "GROQ_API_KEY", _ONE_TRY),
    "mistralai": Integration("langchain_mistralai", "ChatMistralAI", "MISTRAL_API_KEY", _ONE_TRY),
    "ollama": Integration("langchain_ollama", "ChatOllama", None, _OLLAMA),
    "openai": Integration("langchain_openai", "ChatOpenAI", "OPENAI_API_KEY", _LIKE_OPENAI),
    "xai": Integration("langchain_xai", "ChatXAI", "XAI_API_KEY", _LIKE_OPENAI),
}
_EXTRAS = {"langchain_openai": "openai", "langchain_ollama": "ollama"}
OUTPUT_LIMITS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_MISTRAL = re.compile("stral|ixtral", re.IGNORECASE)
"""Mistral's models, such as Codestral and Pixtral, on any server."""


def chat_model(provider: str, name: str, base_url: str | None, window: int | None = None) -> Any:
    """The chat model for `provider:name`, with its own retries off."""
    if provider not in PROVIDERS:
        known = ", ".join(["anthropic", *PROVIDERS])
        raise UsageError(f"Unknown provider {provider!r}. Use one of: {known}.")
    module, chat_class, key, options = PROVIDERS[provider]
    try:
        package = require(module, _EXTRAS[module]) if module in _EXTRAS else import_module(module)
    except ImportError as error:
        install = f"pip install {module.replace('_', '-')}"
        raise UsageError(f"{module} is not installed. Run: {install}") from error
    # Or a stream that was cut passes for a whole reply. LangChain does not know Ollama's signal.
    options = {**deepcopy(options), "model": name, "require_finish_signal": provider != "ollama"}
    if window and "num_ctx" in options:
        options["num_ctx"] = window
    if base_url:
        options["azure_endpoint" if provider == "azure_openai" else "base_url"] = base_url
        if key and not os.environ.get(key):
            options["api_key"] = "none"
    try:
        return getattr(package, chat_class)(**options)
    except Exception as error:
        if key and not base_url and not os.environ.get(key):
            raise UsageError(f"{provider}:{name} needs a key. Set {key}.") from None
        raise UsageError(f"Cannot set up {provider}:{name}: {one_line(str(error))}") from None


def describe(chat_model: Any) -> tuple[str, int | None]:
    """The model's `provider:name`, and its window if that is known."""
    kind = type(chat_model).__name__
    known = {integration.chat_class: name for name, integration in PROVIDERS.items()}
    provider = known.get(kind) or chat_model._get_ls_params().get("ls_provider")
    names = (getattr(chat_model, field, None) for field in ("model_name", "model", "model_id"))
    name = next((name for name in names if name and isinstance(name, str)), kind)
    profile = chat_model.profile or {}
    window = getattr(chat_model, "num_ctx", None) or profile.get("max_input_tokens")
    return f"{provider}:{name}", window


class LangChainProvider:
    """`settings` gives the effort and the extra fields of every call, a summary's too."""

    def __init__(self, chat_model: Any, settings: Model | None = None) -> None:
        from jitney.agents.models.translate import Dialect

        name, _ = describe(chat_model)
        if openai.speaks_openai(chat_model):
            chat_model = openai.adapted(chat_model, TIMEOUT)
        self._options = call_options(name, chat_model, settings) if settings else {}
        self._is_ollama = is_ollama = type(chat_model).__name__ == PROVIDERS["ollama"].chat_class
        self.is_free = is_ollama and ollama.is_local(chat_model)
        self._model = chat_model
        self._dialect = Dialect(
            name,
            has_phases=openai.has_phases(chat_model),
            alternates=bool(_MISTRAL.search(name)),
            parameters=ollama.parameters if is_ollama else dict,
        )
        self._limited: dict[int, Any] = {}

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        from jitney.agents.models import translate

        if request.max_tokens == 0:  # a warm-up, and there is no cache here to warm
            return Reply([], "max_tokens")
        model, dialect = self._limited_to(request.max_tokens), self._dialect
        options = deepcopy(self._options)
        if self._is_ollama and "options" in options:
            options["options"] = ollama.own_options(model) | options["options"]
        if request.tools:
            try:
                model = model.bind_tools([translate.tool(spec, dialect) for spec in request.tools])
            except NotImplementedError:
                kind = type(model).__name__
                raise Denied(f"{kind} cannot call tools, so choose another model") from None
        chunks: list[Any] = []
        messages = translate.messages(request, dialect)
        async with aclosing(self._stream(model, messages, options)) as stream:
            async for chunk in stream:
                if not chunks:
                    on_text("")
                chunks.append(chunk)
                if text := str(chunk.text):
                    on_text(text)
        headers = chunks[0].response_metadata.get("headers", {}) if chunks else {}
        return replace(translate.reply(chunks, request, dialect), headers=headers)

    async def aclose(self) -> None:
        """LangChain gives no way to close the connections of a chat model."""

    async def _stream(
        self, model: Any, messages: list[Any], options: Json
    ) -> AsyncGenerator[Any, None]:
        begun, is_whole = False, not self._is_ollama
        try:
            # With no callbacks of its own, the call would feed an outer graph's message stream.
            async with aclosing(model.astream(messages, {"callbacks": []}, **options)) as stream:
                async for chunk in stream:
                    begun, is_whole = True, is_whole or chunk.response_metadata.get("done", False)
                    yield chunk
            if not is_whole:
                raise EOFError("the reply ended early")
        except Exception as error:
            if "No generation chunks" in str(error):
                raise Transient("the server's answer held no message; check the base URL") from None
            fields = vars(self._model).values()
            keys = [v.get_secret_value() for v in fields if isinstance(v, SecretStr)]
            raise classify(error, begun=begun, secrets=keys) from None

    def _limited_to(self, max_tokens: int) -> Any:
        """A copy of the model that writes at most `max_tokens`, or its own lower limit."""
        model = self._model
        field = next((name for name in OUTPUT_LIMITS if name in type(model).model_fields), None)
        if field is None:
            return model
        limits = (max_tokens, getattr(model, field), (model.profile or {}).get("max_output_tokens"))
        limit = min(limit for limit in limits if limit and limit > 0)
        if limit not in self._limited:
            self._limited[limit] = model.model_copy(update={field: limit})
        return self._limited[limit]
