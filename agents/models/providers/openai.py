"""OpenAI, and the services that speak its API: Azure, DeepSeek, xAI and any gateway."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langsmith import tracing_context

from jitney.agents.blocks import Json
from jitney.agents.models import integration
from jitney.agents.models.credentials import Login, custom_headers
from jitney.agents.models.integration import ChatCall, Integration
from jitney.agents.models.model import Model
from jitney.agents.models.protocol import ModelError
from jitney.agents.models.providers import gemini
from jitney.agents.models.providers.chat_completions import SIGNATURES, ReasoningClient

OWN_HOST = re.compile(r"(\w+\.)?api\.openai\.com")
_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?")
_BEFORE_REASONING = re.compile(r"(ft:)?(chatgpt|gpt-[34])")
_NEEDS_REASONING = re.compile("deepseek|kimi", re.IGNORECASE)
"""Models that refuse an earlier reply with no reasoning."""
_TURNED_AWAY = re.compile("rate_limit_exceeded|resource_unavailable")
_ACCOUNT_HEADERS = ("OpenAI-Organization", "OpenAI-Project")


class OpenAICompatible(Integration):
    """A chat model that is built on OpenAI's SDK."""

    package = "langchain_openai"

    def __init__(self, chat: Any, name: str, model: Model) -> None:
        super().__init__(chat, name, model)
        self._has_signed = False
        # LangChain never closes a kept connection, and one that outlives its event loop raises.
        headers = {"Connection": "close", **chat.model_kwargs.get("extra_headers", {})}
        if isinstance(model.source, str):
            headers |= self._withheld_headers()
        options = {**chat.model_kwargs, "extra_headers": headers}
        silence = integration.TIMEOUT
        if self.asked.tier == "flex":
            silence = integration.FLEX_TIMEOUT
            if isinstance(model.source, str) or chat.request_timeout is None:
                options["timeout"] = silence
        self.change(
            model_kwargs=options,
            include_response_headers=True,
            stream_usage=chat.stream_usage is not False,
        )
        if "stream_chunk_timeout" not in chat.model_fields_set:  # it would end a long thought
            self.change(stream_chunk_timeout=silence)
        if getattr(chat.root_async_client, "max_retries", 0):  # they would not be reserved
            client = chat.root_async_client.with_options(max_retries=0)
            self.change(root_async_client=client, async_client=client.chat.completions)
        if chat.use_responses_api or (chat.use_responses_api is None and self._needs_responses()):
            self._use_responses()

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        return {**super().arguments(model, key), "stream_usage": True}

    @property
    def address(self) -> str:
        return str(getattr(self.chat.root_async_client, "base_url", ""))

    def extra_options(self, extra: Json) -> Json:
        return {"extra_body": {**(self.chat.extra_body or {}), **extra}}

    def with_effort(self, options: Json, effort: str) -> Json:
        body = options.get("extra_body", {})
        reasoning = body.get("reasoning", self.chat.reasoning)
        if not isinstance(reasoning, dict):
            return super().with_effort(options, effort)
        # This would take the place of a separate effort.
        return {**options, "extra_body": {**body, "reasoning": reasoning | {"effort": effort}}}

    def plain_reply(self, text: str, calls: list[Json]) -> AIMessage:
        if self._is_on_responses_from((5, 3)):  # these want each message's phase back
            phase = "commentary" if calls else "final_answer"
            said: list[str | Json] = [{"type": "text", "text": text, "phase": phase}]
            return AIMessage(said if text else [], tool_calls=calls)
        reply = super().plain_reply(text, calls)
        if calls and (self._has_signed or gemini.wants_signatures(self.name)):
            stand_in = {"google": {"thought_signature": gemini.STAND_IN}}
            reply.additional_kwargs[SIGNATURES] = {calls[0]["id"]: stand_in}
        return reply

    def with_breakpoint(self, message: BaseMessage) -> BaseMessage:
        if not (self._is_on_responses_from((5, 6)) and isinstance(message.content, str)):
            return message
        mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
        block = {"type": "text", "text": message.content, **mark}
        return message.model_copy(update={"content": [block]})

    async def stream(self, call: ChatCall) -> AsyncGenerator[Any, None]:
        client = _with_reasoning(call.chat.async_client, call)
        call = call._replace(chat=call.chat.model_copy(update={"async_client": client}))
        async with aclosing(super().stream(call)) as chunks:
            async for chunk in chunks:
                chunk.additional_kwargs |= client.take()
                self._has_signed |= SIGNATURES in chunk.additional_kwargs
                yield chunk

    async def invoke_through(self, client: Any, call: ChatCall, fields: Json) -> AIMessage:
        """Make a call, unstreamed and untraced, with `client` in place of the SDK's."""
        completions = _with_reasoning(client.chat.completions, call)
        fields = fields | {"root_async_client": client, "async_client": completions}
        fields |= {"disable_streaming": True, "cache": False, "rate_limiter": None}
        call = call._replace(chat=call.chat.model_copy(update=fields | {"callbacks": None}))
        with tracing_context(enabled=False):
            message: AIMessage = await call.runnable().ainvoke(
                call.messages, call.config, **call.options
            )
        message.additional_kwargs |= completions.take()
        return message

    def status_of(self, error: Exception) -> int | None:
        """An error inside a stream has a code, and no status."""
        is_limited = _TURNED_AWAY.search(f"{getattr(error, 'code', '')} {error}")
        return 429 if is_limited and not hasattr(error, "status_code") else None

    def learn_from(self, failure: ModelError) -> None:
        """A gateway or a deployment may hide a model that takes tools only through that API."""
        if self.chat.use_responses_api is None and "/v1/responses" in str(failure):
            self._use_responses()

    def _version(self) -> tuple[int, int]:
        found = _VERSION.match(self.chat.model_name or "")
        return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

    def _reasons(self) -> bool:
        is_old = _BEFORE_REASONING.match(self.chat.model_name or "")
        return bool(self.profile.get("reasoning_output", True)) and not is_old

    def _is_on_responses_from(self, version: tuple[int, int]) -> bool:
        return bool(self.chat.use_responses_api) and self._version() >= version

    def _needs_responses(self) -> bool:
        """LangChain sends these there in any case, but only once it sees their tools."""
        return self._version() >= (6, 0)

    def _use_responses(self) -> None:
        self.change(use_responses_api=True)
        # Left to itself, the service keeps each conversation. Reasoning goes in the journal.
        if self.chat.store is None and not self.chat.use_previous_response_id:
            self.change(store=False)
        if self.chat.store is False and self.chat.include is None and self._reasons():
            self.change(include=["reasoning.encrypted_content"])

    def _withheld_headers(self) -> Json:
        """The SDK adds the headers of an OpenAI account to every request, whatever its server."""
        from openai import Omit

        names = (*_ACCOUNT_HEADERS, *custom_headers("OPENAI_CUSTOM_HEADERS"))
        omitted = dict.fromkeys(names, Omit())
        replaced = {name.lower() for name in names}
        own = self.chat.root_async_client.auth_headers.items()
        return omitted | {name: value for name, value in own if name.lower() in replaced}


def _with_reasoning(completions: Any, call: ChatCall) -> ReasoningClient:
    blank = " " if _NEEDS_REASONING.search(call.chat.model_name or "") else None
    return ReasoningClient(completions, call.messages, blank)


class OpenAI(OpenAICompatible):
    """The integration of `ChatOpenAI`, for OpenAI or a gateway that speaks its API."""

    chat_class = "ChatOpenAI"
    extra_name = "openai"
    login = Login(
        ("OPENAI_API_KEY",), ("OPENAI_API_BASE", "OPENAI_BASE_URL"), "https://api.openai.com/v1"
    )

    def __init__(self, chat: Any, name: str, model: Model) -> None:
        super().__init__(chat, name, model)
        if self._is_at_openai() and not self.chat.use_responses_api and chat.store is None:
            self.change(store=False)

    def _is_at_openai(self) -> bool:
        client = self.chat.root_async_client
        return client is not None and bool(OWN_HOST.fullmatch(client.base_url.host))

    def _needs_responses(self) -> bool:
        """Reasoning models take tools only through that API, which other servers may lack."""
        return (self._is_at_openai() and self._reasons()) or super()._needs_responses()

    def _withheld_headers(self) -> Json:
        return super()._withheld_headers() if self.login.is_elsewhere(self.model) else {}


class Azure(OpenAICompatible):
    """The integration of `AzureChatOpenAI`, for deployments on Azure."""

    chat_class = "AzureChatOpenAI"
    extra_name = "openai"
    login = Login(("AZURE_OPENAI_API_KEY",), ("AZURE_OPENAI_ENDPOINT",), needs_key=False)

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        arguments = super().arguments(model, key)
        if arguments.pop("base_url", None):
            arguments["azure_endpoint"] = model.base_url
        if key:  # a token would take the key's place
            return {**arguments, "azure_ad_token": None}
        return {**arguments, "api_key": cls.login.own_key}  # or LangChain would take OpenAI's

    def _needs_responses(self) -> bool:
        return self._version() >= (5, 6)


class DeepSeek(OpenAICompatible):
    """The integration of `ChatDeepSeek`, for DeepSeek's API."""

    package = "langchain_deepseek"
    chat_class = "ChatDeepSeek"
    login = Login(("DEEPSEEK_API_KEY",), ("DEEPSEEK_API_BASE",), "https://api.deepseek.com/v1")


class XAI(OpenAICompatible):
    """The integration of `ChatXAI`, for xAI's API."""

    package = "langchain_xai"
    chat_class = "ChatXAI"
    login = Login(("XAI_API_KEY",), ("XAI_API_BASE",), "https://api.x.ai/v1")
