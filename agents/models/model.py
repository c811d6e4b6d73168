"""The ways to name a model."""

import json
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Protocol, TypeAlias

from jitney.agents.models.prices import Price
from jitney.agents.models.protocol import Provider
from jitney.errors import UsageError
from jitney.memory_store.codec import digest

DEFAULT_MODEL = "anthropic:claude-sonnet-5-6"
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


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
    key_env: str | None = None
    """The environment variable that holds the key. Without it, `base_url` gets no key."""
    client: object | None = field(default=None, repr=False)
    """A ready-made Anthropic client, such as Bedrock's or Vertex's."""
    price: Price | None = None
    window: int | None = None
    max_output: int = 16_000
    """Tokens a reply. One that is cut off is tried once more, with twice as many."""
    effort: str | None = None
    """How hard the model works on a reply, in its provider's words: low, medium, high and so on."""
    extra: dict[str, Any] | None = field(default=None, hash=False)
    """More fields for each request, as JSON. They are stored with the run, so keep secrets out."""
    batch: bool = False
    """Send its calls in batches, which cost half as much and may take up to a day."""
    fallback: "ModelLike | Sequence[ModelLike] | None" = None
    """The models that answer, in order, when this one is down or refuses."""
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    """Limits for all the processes that share a store, beside those that the service states."""

    def __post_init__(self) -> None:
        if self.effort is not None and not (isinstance(self.effort, str) and self.effort):
            raise UsageError(f"effort is a word such as low or high, not {self.effort!r:.60}.")
        if not isinstance(self.batch, bool):
            raise UsageError(f"batch is True or False, not {self.batch!r:.60}.")
        if not isinstance(self.price, Price | None):
            raise UsageError(f"price takes Price(input=..., output=...), not {self.price!r:.60}.")
        if not isinstance(self.base_url, str | None):
            raise UsageError(f"base_url takes a string, not a {type(self.base_url).__name__}.")
        if self.key_env is not None and not _VARIABLE.fullmatch(str(self.key_env)):
            # It is not shown, as it may be the key itself.
            raise UsageError(
                "key_env (--key-env) takes the name of an environment variable, in capitals, "
                "such as GATEWAY_KEY, and not the key itself."
            )
        if self.extra is not None:
            # A copy, as a worker would read it from the store.
            object.__setattr__(self, "extra", _json_object(self.extra))


def _json_object(extra: object) -> dict[str, Any]:
    if not isinstance(extra, dict):
        raise UsageError(f"extra takes a dict of the request's fields, not {extra!r:.60}.")
    try:
        return dict(json.loads(json.dumps(extra, allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"extra must hold only JSON: {error}.") from None


ModelLike: TypeAlias = str | Provider | ChatModel | Model


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def fallbacks_of(model: Model) -> list[Model]:
    """The models behind this one in the order in which they are tried, with their own fallbacks."""
    given = model.fallback
    if given is None:
        return []
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    return [each for first in map(as_model, listed) for each in (first, *fallbacks_of(first))]


def settings_digest(model: Model) -> str:
    """A fingerprint of `effort` and `extra`, which shape the answers. Empty if neither is set."""
    return digest([model.effort, model.extra or {}]) if model.effort or model.extra else ""


def is_storable(model: ModelLike) -> bool:
    """It is only names and numbers, with no password among them."""
    model = as_model(model)
    has_plain_url = not set(model.base_url or "") & set("@?")
    is_plain = isinstance(model.source, str) and model.client is None and has_plain_url
    return is_plain and all(map(is_storable, fallbacks_of(model)))


def stored_model(data: dict[str, Any]) -> Model:
    def restored(given: Any) -> Any:
        if isinstance(given, list):
            return list(map(restored, given))
        return stored_model(given) if isinstance(given, dict) else given

    price = data["price"] and Price(**data["price"])
    fields: dict[str, Any] = {**data, "price": price, "fallback": restored(data.get("fallback"))}
    return Model(**fields)
