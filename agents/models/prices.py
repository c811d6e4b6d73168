"""What tokens cost, and how many fit a model."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from jitney.agents.models.protocol import Usage
from jitney.errors import UsageError
from jitney.memory_store.run.ledger import Bill


@dataclass(frozen=True)
class Price:
    """Dollars per million tokens. A cache price that is left out is the input price."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        if not all(rate is None or 0 <= rate < math.inf for rate in astuple(self)):
            raise UsageError(f"A price is zero or more dollars per million tokens, not {self}.")


class Listing(NamedTuple):
    price_at: Callable[[int], Price]
    """The price for a prompt of so many tokens: some models charge more for long ones."""
    window: int | None


FREE = Price(0, 0)
_UNLISTED = {
    "anthropic:claude-sonnet-5-6": Price(2, 10, cache_read=0.10, cache_write=2.50),
    "anthropic:claude-opus-5-6": Price(4, 20, cache_read=0.20, cache_write=5),
}
"""Models that genai-prices lacks. Their cache prices are inferred from the 5.5 models'."""
REGIONAL_PREMIUM = 1.1
"""What the clouds charge for Claude in one region, as a multiple of the global price."""


def look_up(name: str, *, is_regional: bool = False) -> Listing | None:
    """The listing of `provider:model`. `is_regional` is for a Claude whose id does not say so."""
    provider, _, model = name.partition(":")
    is_on_bedrock = "anthropic." in model
    is_regional = "global.anthropic." not in model if is_on_bedrock else is_regional
    premium = REGIONAL_PREMIUM if is_regional else 1
    for unlisted, price in _UNLISTED.items():
        # Cloud services put a region and a maker before the model's id.
        if model.rpartition("anthropic.")[2] == unlisted.partition(":")[2]:
            return _times(flat(price, 1_000_000), premium)
    if is_on_bedrock:  # its regional ids are listed, at their own prices
        return _from_genai_prices("aws", model)
    listing = _from_genai_prices(provider, model)
    return listing and _times(listing, premium)


def flat(price: Price, window: int | None = None) -> Listing:
    return Listing(lambda _: price, window)


def bill(usage: Usage, price: Price) -> Bill:
    rates = {kind: price.input if rate is None else rate for kind, rate in vars(price).items()}
    return {kind: (tokens, tokens * rates[kind] / 1e6) for kind, tokens in vars(usage).items()}


def worst_case(prompt: int, output: int, price: Price) -> float:
    return (prompt * max(price.input, price.cache_write or 0) + output * price.output) / 1e6


def _times(listing: Listing, factor: float) -> Listing:
    def price_at(prompt: int) -> Price:
        rates = astuple(listing.price_at(prompt))
        return Price(*(rate and round(rate * factor, 9) for rate in rates))

    return listing if factor == 1 else Listing(price_at, listing.window)


def _from_genai_prices(provider: str, model: str) -> Listing | None:
    import genai_prices

    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider)
    except LookupError:
        return None

    # A price may change by the hour, even during a call, so the day's highest counts.
    now = datetime.fromtimestamp(time.time(), UTC)
    day = (found.model.get_prices(now + timedelta(minutes=n)) for n in range(0, 24 * 60, 30))
    tariffs = list({id(tariff): tariff for tariff in day}.values())

    def rate(kind: str, prompt: int) -> float | None:
        rates = []
        for tariff in tariffs:
            listed = getattr(tariff, f"{kind}_mtok", None)
            if isinstance(listed, genai_prices.types.TieredPrices):
                listed = [listed.base, *(t.price for t in listed.tiers if prompt > t.start)][-1]
            if listed is not None:
                rates.append(float(listed))
        return max(rates, default=None)

    def price_at(prompt: int) -> Price:
        kinds = ("input", "output", "cache_read", "cache_write")
        input, output, cache_read, cache_write = (rate(kind, prompt) for kind in kinds)
        return Price(input or 0, output or 0, cache_read, cache_write)

    return None if rate("input", 0) is None else Listing(price_at, found.model.context_window)
