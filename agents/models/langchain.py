"""Any LangChain chat model as a provider."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from copy import deepcopy
from typing import Any

from tenacity import AsyncRetrying, TryAgain, retry_never

from jitney.agents.blocks import Json
from jitney.agents.models import translate
from jitney.agents.models.credentials import NO_KEY
from jitney.agents.models.failures import classify
from jitney.agents.models.integration import ChatCall, Integration
from jitney.agents.models.model import Model
from jitney.agents.models.protocol import (
    Denied,
    Description,
    ModelError,
    Reply,
    Request,
    TooManyTokens,
    Transient,
)
from jitney.agents.models.providers import bedrock, gemini, groq, mistral, ollama, openai
from jitney.errors import UsageError

PROVIDERS: dict[str, type[Integration]] = {
    "azure_openai": openai.Azure,
    "bedrock": bedrock.Bedrock,
    "deepseek": openai.DeepSeek,
    "google_genai": gemini.Gemini,
    "groq": groq.Groq,
    "mistralai": mistral.Mistral,
    "ollama": ollama.Ollama,
    "openai": openai.OpenAI,
    "xai": openai.XAI,
}
OUTPUT_LIMITS = ("max_tokens", "max_output_tokens", "num_predict", "max_new_tokens")
_HISTORY = ("messages", "input", "contents", "previous_response_id", "conversation")
_OURS = {
    "model": "Name the model in Model(...)",
    "tools": "Use Agent(tools=...)",
    "num_ctx": "Use window",
    **dict.fromkeys((*OUTPUT_LIMITS, "max_completion_tokens", "maxOutputTokens"), "Use max_output"),
    **dict.fromkeys((*_HISTORY, "stream", "stream_options", "n", "candidateCount"), "Leave it out"),
}
"""Fields that jitney must control to bound a context and cap its cost, with what to do instead."""
_SECTIONS = ("options", "generationConfig", "generation_config")
"""Where some APIs keep the settings that others have at the top."""


class LangChainProvider:
    """The provider for a chat model, or for `provider:name` with one of PROVIDERS.

    Its effort and extra fields go with every call, a summary's too.
    """

    def __init__(self, model: Model) -> None:
        self.integration = integration = _integration(model)
        self._options = _call_options(integration, model)
        is_named = isinstance(model.source, str)
        self._is_keyless = is_named and integration.login.key_for(model) == NO_KEY
        self._most_output: int | None = None
        """The longest reply that the account's rate limit leaves room for, once that is known."""
        self.description = Description(
            integration.name,
            window=integration.window,
            address=integration.address,
            account=tuple(integration.account),
            asked=integration.asked,
            is_free=integration.is_free,
        )

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        if request.max_tokens == 0:  # a warm-up, which LangChain has no way to send
            return Reply([], "max_tokens")
        return await AsyncRetrying(retry=retry_never)(self._attempt, request, on_text)

    async def aclose(self) -> None:
        """LangChain gives no way to close the connections of a chat model."""

    async def reply_through(self, client: Any, request: Request, **fields: Any) -> Reply:
        """The reply of an unstreamed call to a stand-in for OpenAI's client.

        `fields` are set on the chat model for this call.
        """
        integration = self.integration
        assert isinstance(integration, openai.OpenAICompatible)
        call = self._call(request, self._output_limit(request))
        message = await integration.invoke_through(client, call, fields)
        return translate.reply([message], request, integration.name)

    def failure_of(
        self, error: Exception, *, begun: bool = False, has_output: bool = False
    ) -> ModelError:
        return classify(
            error,
            begun=begun,
            has_output=has_output,
            status=self.integration.status_of(error),
            secrets=self.integration.secrets,
            is_keyless=self._is_keyless,
        )

    async def _attempt(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        chat = self.integration.chat
        limit = self._output_limit(request)
        try:
            return await self._send(request, limit, on_text)
        except ModelError as failure:
            self._learn_from(failure)
            # A refusal costs nothing, so a request that it has changed needs no new reservation.
            is_changed = chat is not self.integration.chat or limit > self._output_limit(request)
            if is_changed and not failure.billed:
                raise TryAgain from None
            has_history = len(request.messages) > 1 or not request.turn
            if isinstance(failure, TooManyTokens) and not has_history:
                raise Denied(
                    "its first request is above the account's limit of tokens a minute, so "
                    f"have that raised, or give it a shorter task or fewer tools ({failure})"
                ) from None
            raise

    async def _send(self, request: Request, limit: int, on_text: Callable[[str], None]) -> Reply:
        chunks: list[Any] = []
        async with aclosing(self._stream(self._call(request, limit))) as stream:
            async for chunk in stream:
                if not chunks:
                    on_text("")
                chunks.append(chunk)
                if text := str(chunk.text):
                    on_text(text)
        return translate.reply(chunks, request, self.integration.name)

    def _call(self, request: Request, limit: int) -> ChatCall:
        integration = self.integration
        chat = integration.chat
        if field := _limit_field(chat):
            chat = chat.model_copy(update={field: limit})
        messages = translate.messages(request, integration)
        if mistral.is_mistral(integration.name):
            messages = mistral.alternated(messages)
        tools = [translate.tool(spec, integration) for spec in request.tools]
        is_cached = any("cache_control" in block for block in request.system)
        return ChatCall(chat, tools, messages, deepcopy(self._options), is_cached)

    async def _stream(self, call: ChatCall) -> AsyncGenerator[Any, None]:
        """The reply's chunks. A fault of the caller's is not taken for the model's."""
        integration = self.integration
        begun = has_output = False
        try:
            async with aclosing(integration.stream(call)) as stream:
                async for chunk in stream:
                    begun = True
                    has_output = has_output or _has_output(chunk)
                    yield chunk
        except ModelError:
            raise
        except Exception as error:
            if "No generation chunks" in str(error):  # a bare ValueError
                raise Transient("the server's answer held no message; check the base URL") from None
            raise self.failure_of(error, begun=begun, has_output=has_output) from None

    def _learn_from(self, failure: ModelError) -> None:
        self.integration.learn_from(failure)
        if isinstance(failure, TooManyTokens) and failure.window:
            # The share that a reply gets of a small window.
            share = max(failure.window // 4, 1)
            self._most_output = min(share, self._most_output or share)

    def _output_limit(self, request: Request) -> int:
        """The request's `max_tokens`, or a lower limit of the model's or the account's."""
        chat = self.integration.chat
        own = getattr(chat, field) if (field := _limit_field(chat)) else None
        listed = self.integration.profile.get("max_output_tokens")
        limits = (request.max_tokens, own, listed, self._most_output)
        return min(limit for limit in limits if limit and limit > 0)


def _integration(model: Model) -> Integration:
    if isinstance(model.source, str):
        kind = PROVIDERS[model.source.partition(":")[0]]
        return kind(kind.build(model), model.source, model)
    chat = model.source
    classes = [each.__name__ for each in type(chat).__mro__]
    names = (getattr(chat, field, None) for field in ("model_name", "model", "model_id"))
    name = next((name for name in names if name and isinstance(name, str)), classes[0])
    for provider, kind in PROVIDERS.items():
        if kind.chat_class in classes:
            return kind(chat, f"{provider}:{name}", model)
    kind = openai.OpenAICompatible if "BaseChatOpenAI" in classes else Integration
    return kind(chat, f"{_maker(type(chat))}:{name}", model)


def _maker(chat_class: type) -> str:
    """The provider of a chat model: `fireworks` for one of langchain-fireworks's."""
    for each in chat_class.__mro__:
        family, _, maker = each.__module__.partition(".")[0].partition("_")
        if family == "langchain" and maker not in ("", "core", "community", "openai"):
            return maker
    return chat_class.__name__.removeprefix("Chat").removesuffix("Chat").lower()


def _call_options(integration: Integration, model: Model) -> Json:
    """`effort` and `extra` as the options of a call. Raises UsageError if known to fail."""
    for key in _fields(model.extra or {}):
        if key in _OURS:
            raise UsageError(f"extra cannot set {key}, which jitney controls. {_OURS[key]}.")
    options = integration.extra_options(model.extra) if model.extra else {}
    if model.effort is None:
        return options
    name = integration.name
    taken = integration.efforts
    if not taken:
        raise UsageError(f"{name} takes no effort. Leave it out, or choose a model that does.")
    if model.effort not in taken:
        raise UsageError(f"{name} takes an effort of {', '.join(taken)}; not {model.effort!r:.40}.")
    return integration.with_effort(options, model.effort)


def _fields(extra: Json) -> Iterator[str]:
    yield from extra
    for section in extra.keys() & _SECTIONS:
        if not isinstance(extra[section], dict):
            raise UsageError(f"{section} in extra takes a dict, not {extra[section]!r:.60}.")
        yield from extra[section]


def _limit_field(chat: Any) -> str | None:
    return next((name for name in OUTPUT_LIMITS if name in type(chat).model_fields), None)


def _has_output(chunk: Any) -> bool:
    return bool(chunk.content or chunk.additional_kwargs or chunk.tool_calls)
