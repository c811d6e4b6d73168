"""The ways to name a model."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Protocol, TypeAlias

from jitney.agents.models.prices import Price
from jitney.agents.models.protocol import Provider

DEFAULT_MODEL = "anthropic:claude-sonnet-5-6"


class ChatModel(Protocol):
    """LangChain's BaseChatModel, which is slow to import."""

    @property
    def bind_tools(self) -> Any: ...


@dataclass(frozen=True)
class Model:
    """A model with settings. Wherever one is taken, its bare `source` will do too."""

    source: str | Provider | ChatModel
    """`provider:name`, `offline`, a LangChain chat model or a ScriptedModel."""
    _: KW_ONLY
    base_url: str | None = None
    client: object | None = field(default=None, repr=False)
    """A ready-made Anthropic client, such as Bedrock's or Vertex's."""
    price: Price | None = None
    window: int | None = None
    max_output: int = 16_000
    """Tokens a reply. One that is cut off is tried once more, with twice as many."""


ModelLike: TypeAlias = str | Provider | ChatModel | Model


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def is_storable(model: ModelLike) -> bool:
    """It is only names and numbers, with no password among them."""
    model = as_model(model)
    has_plain_url = not set(model.base_url or "") & set("@?")
    return isinstance(model.source, str) and model.client is None and has_plain_url


def stored_model(data: dict[str, Any]) -> Model:
    return replace(Model(**data), price=data["price"] and Price(**data["price"]))
