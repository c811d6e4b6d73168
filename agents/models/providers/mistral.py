"""Mistral's API, and its models on any server."""

import re

from langchain_core.messages import AIMessage, BaseMessage

from jitney.agents.blocks import Json
from jitney.agents.models.credentials import Login
from jitney.agents.models.integration import Integration
from jitney.agents.models.model import Model

_MODELS = re.compile("stral|ixtral", re.IGNORECASE)


class Mistral(Integration):
    """The integration of `ChatMistralAI`, for Mistral's API."""

    package = "langchain_mistralai"
    chat_class = "ChatMistralAI"
    login = Login(("MISTRAL_API_KEY",), ("MISTRAL_BASE_URL",), "https://api.mistral.ai/v1")

    def __init__(self, chat: object, name: str, model: Model) -> None:
        super().__init__(chat, name, model)
        self.change(max_retries=0)

    def extra_options(self, extra: Json) -> Json:
        return extra


def is_mistral(name: str) -> bool:
    """Whether the model is one of Mistral's, such as Codestral or Pixtral."""
    return bool(_MODELS.search(name))


def alternated(messages: list[BaseMessage]) -> list[BaseMessage]:
    """The history with no message of the user's straight after a tool's, which they refuse."""
    result: list[BaseMessage] = []
    for message in messages:
        if message.type == "human" and result and result[-1].type == "tool":
            result.append(AIMessage("I have the results."))
        result.append(message)
    return result
