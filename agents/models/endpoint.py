"""A model made ready to call: its provider, its price and its window."""

import os
from dataclasses import dataclass, field

from jitney.agents.checks import check_positive
from jitney.agents.models import claude, prices
from jitney.agents.models.credentials import has_credentials
from jitney.agents.models.model import DEFAULT_MODEL, Model, fallbacks_of, settings_digest
from jitney.agents.models.prices import Listing, Price
from jitney.agents.models.protocol import Provider
from jitney.agents.models.tariff import UNSTATED, Tariff
from jitney.errors import UsageError
from jitney.memory_store.codec import digest

_ADDRESS_FIELDS = ("base_url", "openai_api_base", "azure_endpoint", "region_name", "aws_region")


@dataclass
class Endpoint:
    name: str
    provider: Provider
    listing: Listing | None
    max_output: int
    window: int | None
    """As listed, or as an overflow has shown it to be."""
    can_warm: bool = False
    """It takes a request for no tokens, which only renews the cache."""
    service: str = ""
    """Equal, in every process, for the endpoints that share rate limits and outages."""
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    settings: str = ""
    """A fingerprint of its effort and extra fields, if it has any."""
    thinking_budget: int = 0
    """Tokens that a request's `max_tokens` must exceed."""
    fallbacks: list["Endpoint"] = field(default_factory=list)

    @property
    def has_rate_limits(self) -> bool:
        return bool(self.requests_per_minute or self.tokens_per_minute)

    @property
    def chain(self) -> list["Endpoint"]:
        """This model, then those that answer in its place."""
        return [self, *self.fallbacks]

    def price_at(self, prompt: int, served: Tariff = UNSTATED) -> Price:
        """The price of a call. A model with no listing is bounded by a token cap instead."""
        return self.listing.price_at(prompt, served) if self.listing else prices.FREE

    def dearest_at(self, prompt: int) -> Price:
        """The highest price that a reply can turn out to have, which a call must reserve."""
        return self.listing.dearest_at(prompt) if self.listing else prices.FREE

    def room(self, budget: int) -> int:
        """How much of `budget` a request may use, leaving space in the window for the reply.

        It holds for the fallbacks too, so that any of them can take over at any turn.
        """
        for fallback in self.fallbacks:
            budget = fallback.room(budget)
        if self.window is None:
            return budget
        return min(budget, self.window - min(self.max_output, self.window // 4))

    def narrow(self, stated: int | None, refused: int) -> None:
        """Learn from a request of about `refused` tokens that did not fit."""
        self.window = min(size for size in (stated, self.window, refused) if size)


def connect(model: Model) -> Endpoint:
    """Check the settings of the model and of its fallbacks. Nothing is sent."""
    endpoint = _connect(model)
    endpoint.fallbacks = list(map(_connect, fallbacks_of(model)))
    return endpoint


def _connect(model: Model) -> Endpoint:
    check_positive(model, "window", "max_output", "requests_per_minute", "tokens_per_minute")
    if model.base_url and not model.base_url.startswith(("http://", "https://")):
        raise UsageError("A base URL begins with http:// or https://.")
    name, provider, window = _provider(model)
    is_free = ":" not in name or getattr(provider, "is_free", False)
    is_regional = getattr(model.client, "region", None) not in (None, "global")  # Vertex's client
    asked = Tariff.of_request(model.extra or {}).over(Tariff(is_regional=is_regional or None))
    listing = prices.flat(prices.FREE) if is_free else prices.look_up(name, asked)
    window = model.window or window or (listing.window if listing else None)
    if model.price:
        listing = prices.flat(model.price)
    endpoint = Endpoint(name, provider, listing, model.max_output, window)
    if isinstance(model.source, str) and name.startswith("anthropic:"):
        endpoint.thinking_budget = claude.thinking_budget(model.extra or {})
        endpoint.can_warm = not endpoint.thinking_budget
    endpoint.settings = settings_digest(model)
    endpoint.service = _service(name, model)
    endpoint.requests_per_minute = model.requests_per_minute
    endpoint.tokens_per_minute = model.tokens_per_minute
    return endpoint


def _service(name: str, model: Model) -> str:
    """A model at an address. The key is left out, because the keys of an account share limits."""
    if name == "scripted":
        return digest([name, id(model.source)])
    holder = model.client or model.source
    address = [str(getattr(holder, each, None) or "") for each in _ADDRESS_FIELDS]
    default = os.environ.get(f"{name.partition(':')[0].upper()}_BASE_URL", "")
    return digest([name, (model.base_url or default).rstrip("/"), address])


def _provider(model: Model) -> tuple[str, Provider, int | None]:
    from jitney.agents.models.offline import Offline
    from jitney.agents.models.scripted import ScriptedModel

    source = model.source
    if isinstance(source, ScriptedModel):
        return "scripted", source, None
    if source == "offline":
        return "offline", Offline(), None
    if isinstance(source, str) and source.startswith("anthropic:") and source != "anthropic:":
        return source, _anthropic(source.partition(":")[2], model), None
    return _through_langchain(model)


def _anthropic(name: str, model: Model) -> Provider:
    from jitney.agents.models.anthropic import AnthropicProvider

    if not (model.client or has_credentials(named_only=bool(model.base_url)) or model.base_url):
        raise UsageError(
            f"The model anthropic:{name} needs a key. Set ANTHROPIC_API_KEY or ANTHROPIC_PROFILE, "
            'or use --model offline (in Python, model="offline").'
        )
    fields = claude.request_fields(name, model)
    return AnthropicProvider(name, base_url=model.base_url, client=model.client, fields=fields)


def _through_langchain(model: Model) -> tuple[str, Provider, int | None]:
    from langchain_core.language_models import BaseChatModel

    from jitney.agents.models.langchain import PROVIDERS, LangChainProvider, chat_model, describe

    source = model.source
    if isinstance(source, BaseChatModel):
        name, window = describe(source)
        return name, LangChainProvider(source, model), window
    provider, _, name = str(source).partition(":")
    if not isinstance(source, str) or provider not in PROVIDERS or not name:
        raise UsageError(
            f"Unknown model {source!r:.80}. Use `offline` or provider:name, as in {DEFAULT_MODEL}, "
            f"with one of: anthropic, {', '.join(PROVIDERS)}."
        )
    chat = chat_model(provider, name, model.base_url, model.window)
    return source, LangChainProvider(chat, model), describe(chat)[1]
