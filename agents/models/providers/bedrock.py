"""Amazon Bedrock's Converse API, and the errors that Bedrock gives to any client."""

import os
import re
from collections.abc import AsyncGenerator
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.models.blocking import on_own_thread
from jitney.agents.models.credentials import NO_KEY, Login
from jitney.agents.models.integration import ChatCall, Integration
from jitney.agents.models.model import Model
from jitney.agents.models.providers import claude

MAX_CONNECTIONS = 1_000
_FAILED_DEPENDENCY = 424
_STATUS_OF_EXCEPTION = {
    "throttling": 429,
    "validation": 400,
    "accessdenied": 403,
    "internalserver": 500,
    "modelstreamerror": 500,
    "modeltimeout": 408,
    "serviceunavailable": 503,
}
_EXCEPTION = re.compile(rf"\b({'|'.join(_STATUS_OF_EXCEPTION)})Exception\b", re.IGNORECASE)
_CREDENTIALS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")


class Bedrock(Integration):
    """The integration of `ChatBedrockConverse`, for models on Amazon Bedrock."""

    package = "langchain_aws"
    chat_class = "ChatBedrockConverse"
    login = Login(
        ("AWS_BEARER_TOKEN_BEDROCK",),
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
        needs_key=False,
    )

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        from botocore import UNSIGNED  # type: ignore[import-untyped]
        from botocore.config import Config  # type: ignore[import-untyped]

        arguments = super().arguments(model, key)
        arguments["config"] = Config(max_pool_connections=MAX_CONNECTIONS)
        if key:  # a signed request would show the key's id and the session's token
            arguments |= dict.fromkeys(_CREDENTIALS)
        if key == NO_KEY:
            arguments["api_key"] = ""
            arguments["config"] = arguments["config"].merge(Config(signature_version=UNSIGNED))
        return arguments

    @property
    def address(self) -> str:
        return str(self.chat.client.meta.endpoint_url)

    @property
    def account(self) -> list[str]:
        chat = self.chat
        key_id = None if chat.aws_session_token else chat.aws_access_key_id  # or it soon changes
        keys = [key.get_secret_value() for key in (chat.bedrock_api_key, key_id) if key]
        return [*keys, chat.credentials_profile_name or os.environ.get("AWS_PROFILE", "")]

    @property
    def efforts(self) -> tuple[str, ...]:
        """LangChain ignores an effort that it does not list."""
        return tuple(self.profile.get("reasoning_effort_levels") or ())

    def extra_options(self, extra: Json) -> Json:
        return {"additional_model_request_fields": extra}

    def stream(self, call: ChatCall) -> AsyncGenerator[Any, None]:
        options = call.options
        if call.is_cached and self._has_cache():
            options = {**options, "cache_control": {"type": "ephemeral"}}
        return on_own_thread(call.runnable().stream(call.messages, call.config, **options))

    def status_of(self, error: Exception) -> int | None:
        return status_of(error)

    def _has_cache(self) -> bool:
        """A model with no cache refuses a request that marks one."""
        version = claude.version(self.chat.base_model_id or self.chat.model_id)
        return version is not None and version >= (3, 7)


def status_of(error: Exception) -> int | None:
    """The status that an error stands for. In a stream it has only a name, and a 424 passes."""
    if named := _EXCEPTION.search(str(error)):
        return _STATUS_OF_EXCEPTION[named[1].lower()]
    return 500 if getattr(error, "status_code", None) == _FAILED_DEPENDENCY else None
