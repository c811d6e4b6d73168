"""How jitney uses a LangChain chat model. A provider's module overrides what differs for it."""

from collections.abc import AsyncGenerator
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

from pydantic import SecretStr

from jitney.agents.blocks import Json
from jitney.agents.models.credentials import Login, how_to_go_on, missing_key
from jitney.agents.models.model import Model
from jitney.agents.models.protocol import Denied, ModelError
from jitney.agents.models.tariff import Tariff
from jitney.agents.redaction import one_line
from jitney.errors import UsageError
from jitney.extras import require

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage, BaseMessage

TIMEOUT = 600
"""Seconds that a model may be silent."""
FLEX_TIMEOUT = 900
"""The same on the flex tier, where a call may queue before it begins."""
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "default")
"""Every word that some provider takes, for a model whose own are not listed."""
_ADDRESS_FIELDS = ("base_url", "endpoint", "endpoint_url", "region_name")


class ChatCall(NamedTuple):
    """One request, in LangChain's terms."""

    chat: Any
    tools: list[Json]
    messages: list["BaseMessage"]
    options: Json
    is_cached: bool
    """Later requests will begin with the same messages."""

    def runnable(self) -> Any:
        try:
            return self.chat.bind_tools(self.tools) if self.tools else self.chat
        except NotImplementedError:
            kind = type(self.chat).__name__
            raise Denied(f"{kind} cannot call tools, so choose another model") from None

    @property
    def config(self) -> Json:
        """With no callbacks of its own, the call would feed an outer graph's message stream."""
        return {"callbacks": []}


class Integration:
    """A chat model, called as LangChain's interface has it."""

    package: ClassVar[str] = ""
    chat_class: ClassVar[str] = ""
    extra_name: ClassVar[str | None] = None
    """The extra of jitney's that installs the package."""
    login: ClassVar[Login] = Login()

    def __init__(self, chat: Any, name: str, model: Model) -> None:
        self.name = name
        self.model = model
        self.chat = chat
        if self.package and chat.require_finish_signal is None:
            # Or a stream that was cut would pass for a whole reply.
            self.change(require_finish_signal=True)

    @classmethod
    def build(cls, model: Model) -> Any:
        """The chat model that `provider:name` stands for, with its own retries off."""
        chat_class = getattr(cls._imported(), cls.chat_class)
        source = str(model.source)
        key = cls.login.key_for(model)
        try:
            chat = chat_class(model=source.partition(":")[2], **cls.arguments(model, key))
        except Exception as error:
            cause = f"Cannot set up {source}: {one_line(str(error))}"
            if key or cls.login.own_key:
                raise UsageError(cause) from None
            variable = cls.login.keys[0]
            if cls.login.needs_key:
                raise missing_key(source, variable) from None
            raise UsageError(f"{cause} (No key was found. {how_to_go_on(variable)})") from None
        # Some classes start without one, and their SDK would then send another that it finds.
        if cls.login.needs_key and not _secrets_of(chat):
            raise missing_key(source, cls.login.keys[0])
        return chat

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        """The arguments of the chat model's class."""
        given = {"base_url": model.base_url, "api_key": key}
        return {"max_retries": 0, "timeout": TIMEOUT} | {k: v for k, v in given.items() if v}

    @classmethod
    def _imported(cls) -> Any:
        if cls.extra_name:
            return require(cls.package, cls.extra_name)
        try:
            return import_module(cls.package)
        except ImportError as error:
            install = f"pip install {cls.package.replace('_', '-')}"
            raise UsageError(f"{cls.package} is not installed. Run: {install}") from error

    def change(self, **fields: Any) -> None:
        """Set fields on a copy of the chat model, since the user's own must stay as it is."""
        self.chat = self.chat.model_copy(update=fields)

    # What the model is

    @property
    def profile(self) -> Json:
        return self.chat.profile or {}

    @property
    def window(self) -> int | None:
        return self.profile.get("max_input_tokens")

    @property
    def is_free(self) -> bool:
        return False

    @property
    def address(self) -> str:
        given = [
            str(value) for name in _ADDRESS_FIELDS if (value := getattr(self.chat, name, None))
        ]
        return " ".join(given) or self.login.address(self.model)

    @property
    def secrets(self) -> list[str]:
        return _secrets_of(self.chat)

    @property
    def account(self) -> list[str]:
        """What tells its account from another, alike in every process."""
        return self.secrets

    @property
    def asked(self) -> Tariff:
        """The tariff that its requests ask for."""
        own = vars(self.chat)
        nested = {**(own.get("model_kwargs") or {}), **(own.get("extra_body") or {})}
        return Tariff.of_request({**own, **nested, **(self.model.extra or {})})

    # Its settings

    @property
    def efforts(self) -> tuple[str, ...]:
        if levels := self.profile.get("reasoning_effort_levels"):
            return tuple(levels)
        has_field = "reasoning_effort" in type(self.chat).model_fields
        return _EFFORTS if has_field and self.profile.get("reasoning_output", True) else ()

    def with_effort(self, options: Json, effort: str) -> Json:
        return {**options, "reasoning_effort": effort}

    def extra_options(self, extra: Json) -> Json:
        """The options of a call that add these fields to the body of its request."""
        raise UsageError(
            f"{self.name} takes no extra. Give those settings to its LangChain class instead."
        )

    # Its requests

    def tool_schema(self, schema: Json) -> Json:
        return schema

    def plain_reply(self, text: str, calls: list[Json]) -> "AIMessage":
        """An earlier reply without its reasoning, which was compressed away or is another's."""
        from langchain_core.messages import AIMessage

        return AIMessage(text, tool_calls=calls)

    def with_breakpoint(self, message: "BaseMessage") -> "BaseMessage":
        """The message as the end of a prefix that is worth caching."""
        return message

    def stream(self, call: ChatCall) -> AsyncGenerator[Any, None]:
        chunks = call.runnable().astream(call.messages, call.config, **call.options)
        return cast("AsyncGenerator[Any, None]", chunks)

    # Its failures

    def status_of(self, error: Exception) -> int | None:
        """The HTTP status that an error stands for, where its own is missing or misleads."""
        return None

    def learn_from(self, failure: ModelError) -> None:
        """Change the chat model, if a refusal shows how the server wants to be called."""


def _secrets_of(chat: Any) -> list[str]:
    fields = vars(chat).values()
    return [value.get_secret_value() for value in fields if isinstance(value, SecretStr)]
