"""A model made ready to call: its provider, its price and its window."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.checks import check_positive
from jitney.agents.models import prices
from jitney.agents.models.batches.api import BatchApi, batch_tariff, no_batches
from jitney.agents.models.model import (
    DEFAULT_MODEL,
    Model,
    fallbacks_of,
    is_storable,
    settings_digest,
)
from jitney.agents.models.prices import Price, PriceList
from jitney.agents.models.protocol import Description, Provider
from jitney.agents.models.tariff import UNSTATED, Tariff
from jitney.errors import UsageError
from jitney.memory_store.codec import digest


@dataclass(frozen=True)
class BatchModel:
    """A model whose calls go in batches."""

    api: BatchApi
    model: Model
    name: str
    service: str

    @cached_property
    def key(self) -> str:
        """A fingerprint of all that the calls of one batch have in common."""
        return digest([self.service, settings_digest(self.model), repr(self.model.price)])

    @cached_property
    def identity(self) -> Json:
        """What is stored of it, so that another process can find it or make it again."""
        alone = replace(self.model, fallback=None)
        settings = asdict(alone) if is_storable(alone) else None
        return {"key": self.key, "name": self.name, "service": self.service, "settings": settings}


@dataclass
class Endpoint:
    """A model that is ready to call, with its provider, prices and limits."""

    name: str
    provider: Provider
    listing: PriceList | None
    max_output: int
    window: int | None
    """As listed, or as an overflow has shown it to be."""
    can_warm: bool = False
    """It takes a request for no tokens, which only renews the cache."""
    service: str = ""
    """A fingerprint of its model, address and account, which share rate limits and outages."""
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    settings: str = ""
    """A fingerprint of its effort and extra fields, if it has any."""
    thinking_budget: int = 0
    """Tokens that a request's `max_tokens` must exceed."""
    fallbacks: list["Endpoint"] = field(default_factory=list)
    batches: BatchModel | None = None

    @property
    def is_batched(self) -> bool:
        return self.batches is not None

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
    provider, described = _provider(model)
    # The flex tier runs out of capacity by itself, which must not pause a fallback at the standard.
    tier = ["flex"] if described.asked.tier == "flex" else []
    service = digest([described.name, described.address.rstrip("/"), described.account, *tier])
    batches = None
    if model.batch:
        api = _batch_api(model, provider, described.name)
        batches = BatchModel(api, model, described.name, service)
        asked = batch_tariff(described.name, described.asked)
        described = replace(described, asked=asked, can_warm=False)
    elif described.asked.tier == "batch":
        raise UsageError("The batch tier is not asked for in a request. Use Model(batch=True).")
    listed = None if described.is_free else prices.look_up(described.name)
    return Endpoint(
        described.name,
        provider,
        _listing(model, described, is_listed=listed is not None),
        model.max_output,
        model.window or described.window or (listed.window if listed else None),
        can_warm=described.can_warm,
        service=service,
        requests_per_minute=model.requests_per_minute,
        tokens_per_minute=model.tokens_per_minute,
        settings=settings_digest(model),
        thinking_budget=described.thinking_budget,
        batches=batches,
    )


def _batch_api(model: Model, provider: Any, name: str) -> BatchApi:
    if isinstance(model.source, str) and name.startswith("anthropic:"):
        from jitney.agents.models.batches.anthropic import AnthropicBatches

        return AnthropicBatches(provider, model.client)
    if name.startswith("openai:"):
        from jitney.agents.models.batches.openai import OpenAIBatches

        return OpenAIBatches(provider)
    raise no_batches(name if isinstance(model.source, str) else f"The chat model {name}")


def _listing(model: Model, described: Description, *, is_listed: bool) -> PriceList | None:
    asked = described.asked
    if model.price or described.is_free:
        return prices.flat(model.price or prices.FREE, asked)
    listing = prices.look_up(described.name, asked)
    if is_listed and not listing:
        wanted = " and ".join(filter(None, (asked.tier, asked.speed)))
        raise UsageError(
            f"No price is listed for {described.name} when it is asked for {wanted:.60} service, "
            "so the cap would not hold. Give its price: Model(price=...)."
        )
    return listing


def _provider(model: Model) -> tuple[Provider, Description]:
    """Each provider is imported on first use, as some take seconds."""
    from jitney.agents.models.offline import Offline
    from jitney.agents.models.scripted import ScriptedModel

    source = model.source
    if isinstance(source, ScriptedModel):
        return source, Description("scripted", account=(str(id(source)),), is_free=True)
    if source == "offline":
        return Offline(), Description("offline", is_free=True)
    is_named = isinstance(source, str)
    if (model.base_url or model.key_env) and (model.client or not is_named):
        raise UsageError(
            "A ready-made client or chat model has its own address and key. Give them to it, "
            "and leave out base_url and key_env."
        )
    if isinstance(source, str) and source.startswith("anthropic:") and source != "anthropic:":
        from jitney.agents.models.providers.anthropic import AnthropicProvider

        claude = AnthropicProvider(model)
        return claude, claude.description
    return _through_langchain(model)


def _through_langchain(model: Model) -> tuple[Provider, Description]:
    from langchain_core.language_models import BaseChatModel

    from jitney.agents.models.langchain import PROVIDERS, LangChainProvider

    source = model.source
    provider, _, name = source.partition(":") if isinstance(source, str) else ("", "", "")
    if not (isinstance(source, BaseChatModel) or (provider in PROVIDERS and name)):
        raise UsageError(
            f"Unknown model {source!r:.80}. Use `offline` or provider:name, as in {DEFAULT_MODEL}, "
            f"with one of: anthropic, {', '.join(PROVIDERS)}."
        )
    if model.client:
        raise UsageError(
            "client is for an anthropic: model. For another, give a LangChain chat model."
        )
    chat = LangChainProvider(model)
    return chat, chat.description
