"""Groq."""

from jitney.agents.blocks import Json
from jitney.agents.models.credentials import Login, custom_headers
from jitney.agents.models.integration import Integration
from jitney.agents.models.model import Model


class Groq(Integration):
    """The integration of `ChatGroq`, for models that Groq hosts."""

    package = "langchain_groq"
    chat_class = "ChatGroq"
    login = Login(("GROQ_API_KEY",), ("GROQ_API_BASE", "GROQ_BASE_URL"), "https://api.groq.com")

    @classmethod
    def arguments(cls, model: Model, key: str | None) -> Json:
        from groq import Omit

        arguments = super().arguments(model, key)
        if cls.login.is_elsewhere(model):
            omitted = dict.fromkeys(custom_headers("GROQ_CUSTOM_HEADERS"), Omit())
            headers = {**omitted, "Authorization": f"Bearer {key}"}
            arguments["model_kwargs"] = {"extra_headers": headers}
        return arguments

    @property
    def address(self) -> str:
        return str(self.chat.groq_api_base or self.login.own_address)

    def extra_options(self, extra: Json) -> Json:
        return {"extra_body": extra}
