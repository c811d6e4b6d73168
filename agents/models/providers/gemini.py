"""Google's Gemini API, and the thought signatures that its models want on any server."""

import base64
import re

from langchain_core.messages import AIMessage

from jitney.agents.blocks import Json
from jitney.agents.models.credentials import Login
from jitney.agents.models.integration import Integration
from jitney.agents.models.model import Model

STAND_IN = "skip_thought_signature_validator"
"""Accepted in place of the signature that the first call of each reply must carry."""
_SIGNS = re.compile(r"gemini-(?![12]\b)", re.IGNORECASE)


class Gemini(Integration):
    """The integration of `ChatGoogleGenerativeAI`, for Google's models."""

    package = "langchain_google_genai"
    chat_class = "ChatGoogleGenerativeAI"
    login = Login(
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
        "https://generativelanguage.googleapis.com",
        needs_key=False,
    )

    def __init__(self, chat: object, name: str, model: Model) -> None:
        super().__init__(chat, name, model)
        self.change(max_retries=0)

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        arguments = super().arguments(model, key)
        if key and model.base_url:  # on Vertex, the SDK would send Google's login instead
            arguments["vertexai"] = False
        return arguments

    @property
    def account(self) -> list[str]:
        return [*self.secrets, self.chat.project or ""]

    @property
    def efforts(self) -> tuple[str, ...]:
        takes_only_a_budget = self.name.startswith("google_genai:gemini-2")
        is_listed = "reasoning_effort_levels" in self.profile
        return () if takes_only_a_budget and not is_listed else super().efforts

    def extra_options(self, extra: Json) -> Json:
        return {"http_options": {"extra_body": extra}}

    def plain_reply(self, text: str, calls: list[Json]) -> AIMessage:
        """LangChain adds the stand-in only for a name with a version, unlike gemini-pro-latest."""
        if not (calls and wants_signatures(self.name)):
            return super().plain_reply(text, calls)
        # LangChain decodes a signature as base64, and the SDK encodes it in the URL-safe form.
        signature = base64.b64encode(base64.urlsafe_b64decode(STAND_IN)).decode()
        signed = {"type": "function_call_signature", "signature": signature, "index": 0}
        said: list[str | Json] = [{"type": "text", "text": text}] if text else []
        return AIMessage([*said, signed], tool_calls=calls)


def wants_signatures(name: str) -> bool:
    """Whether the model is Gemini 3 or later."""
    return bool(_SIGNS.search(name))
