"""What tokens cost, and how many fit a model."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from typing import Any

from jitney.agents.models.protocol import Usage
from jitney.agents.models.tariff import UNSTATED, Tariff
from jitney.errors import UsageError
from jitney.memory_store.run.ledger import Bill

# Multiples of a price, for the rates that are not listed. Each is the highest known to be charged.
WRITE_PREMIUM = 1.25
LONG_WRITE_PREMIUM = 2
REGIONAL_PREMIUM = 1.1
PRIORITY_PREMIUM = 2

_KINDS = ("input", "output", "cache_read", "cache_write")
_NO_DEARER = (None, "standard", "flex", "batch")
_ACCOUNT_CHOICES = {
    "anthropic": Tariff(is_regional=True),
    "azure": Tariff(tier="priority"),
    "openai": Tariff(tier="priority"),
}
"""The dearest that an account's own settings can choose, for a request that does not."""


@dataclass(frozen=True)
class Price:
    """A model's rates, in dollars per million tokens.

    Left out, `cache_read` counts as the input price, and `cache_write` as 1.25 times that.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        if not all(rate is None or 0 <= rate < math.inf for rate in vars(self).values()):
            raise UsageError(f"A price is zero or more dollars per million tokens, not {self}.")


FREE = Price(0, 0)


@dataclass(frozen=True)
class PriceList:
    """The prices of a model, for requests that ask for one tariff."""

    rates: Callable[[int, Tariff], Price]
    """The price for a prompt of so many tokens: some models charge more for long ones."""
    window: int | None = None
    asked: Tariff = UNSTATED
    account_choice: Tariff = UNSTATED

    def price_at(self, prompt: int, served: Tariff = UNSTATED) -> Price:
        """The price of a call whose reply says that it was `served` so."""
        # A service may decline the flex tier's discount, so only a reply can grant it.
        asked = self.asked._replace(tier=None) if self.asked.tier == "flex" else self.asked
        return self.rates(prompt, served.over(asked))

    def dearest_at(self, prompt: int) -> Price:
        """The highest price that a reply can turn out to have."""
        chosen = self.asked.over(self.account_choice)
        return _higher(self.price_at(prompt), self.rates(prompt, chosen))


def look_up(name: str, asked: Tariff = UNSTATED) -> PriceList | None:
    """The listing of `provider:model`. None if its price, or that of `asked`, is not known."""
    table = _table(name, hour=int(time.time() // 3600))
    if not (table and table.covers(asked)):
        return None
    account_choice = _ACCOUNT_CHOICES.get(table.provider, UNSTATED)
    return PriceList(table.price, table.window, asked, account_choice)


def flat(price: Price, asked: Tariff = UNSTATED) -> PriceList:
    """The listing of a price that the user gave, which holds for every tier and region."""

    def rates(prompt: int, tariff: Tariff) -> Price:
        return _with_long_writes(price, tariff.long_cache, price.cache_write)

    return PriceList(rates, asked=asked)


def bill(usage: Usage, price: Price) -> Bill:
    rates = vars(_in_full(price))
    return {kind: (tokens, tokens * rates[kind] / 1e6) for kind, tokens in vars(usage).items()}


def worst_case(prompt: int, output: int, price: Price) -> float:
    return (prompt * max(price.input, _write_rate(price)) + output * price.output) / 1e6


_Steps = list[tuple[int, float]]
"""Each rate, after the size of prompt above which it holds."""


class _ListedRates:
    """The rates that genai-prices lists for one model."""

    def __init__(self, model: Any, provider: str, start: datetime) -> None:
        self._model = model
        self.provider = provider
        self.window: int | None = model.context_window
        self._start = start
        self._variants = [variant.when for variant in model.price_variants or ()]
        self._day = cache(self._rates_of_a_day)
        self._steps = cache(self._steps_of)
        self._starts = cache(self._starts_of)
        self._price = lru_cache(maxsize=64)(self._price_of)

    def covers(self, asked: Tariff) -> bool:
        has_rates = all(self._rate(kind, 0, UNSTATED) is not None for kind in ("input", "output"))
        has_tier = asked.tier in (*_NO_DEARER, "priority") or self._lists_tier(asked.tier)
        has_speed = asked.speed in _NO_DEARER or {"speed": asked.speed} in self._variants
        return has_rates and has_tier and has_speed

    def price(self, prompt: int, tariff: Tariff) -> Price:
        """It is worked out once for each step, as every call asks for it three times."""
        step = max(start for start in self._starts(tariff.tier, tariff.speed) if prompt > start)
        return self._price(step + 1, tariff)

    def _starts_of(self, tier: str | None, speed: str | None) -> set[int]:
        """The sizes of prompt above which some rate changes."""
        lists = (self._steps(kind, tier, speed) for kind in (*_KINDS, "cache_write_1h"))
        return {-1} | {start for each in lists for steps in each for start, _ in steps}

    def _price_of(self, prompt: int, tariff: Tariff) -> Price:
        price = Price(*(self._rate(kind, prompt, tariff) for kind in _KINDS))
        if tariff.long_cache:
            long_rate = self._rate("cache_write_1h", prompt, tariff)
            price = _with_long_writes(price, tariff.long_cache, long_rate)
        is_unlisted = tariff.tier == "priority" and not self._lists_tier("priority")
        if is_unlisted and self.provider != "anthropic":  # its priority tier is paid in advance
            price = _times(price, PRIORITY_PREMIUM)
        if tariff.is_regional and self.provider != "aws":  # its ids are listed by region
            price = _times(price, REGIONAL_PREMIUM)
        return price

    def _lists_tier(self, tier: str | None) -> bool:
        return {"service_tier": tier} in self._variants

    def _rate(self, kind: str, prompt: int, tariff: Tariff) -> Any:
        """The day's highest rate, since a price may change by the hour, even during a call."""
        lists = self._steps(kind, tariff.tier, tariff.speed)
        rates = ([rate for start, rate in steps if prompt > start][-1] for steps in lists)
        return max(rates, default=None)

    def _steps_of(self, kind: str, tier: str | None, speed: str | None) -> list[_Steps]:
        from genai_prices.types import TieredPrices

        found = []
        for listed in self._day(tier, speed):
            rate = getattr(listed, f"{kind}_mtok", None)
            if isinstance(rate, TieredPrices):
                steps = [(step.start, float(step.price)) for step in rate.tiers]
                found.append([(-1, float(rate.base)), *steps])
            elif rate is not None:
                found.append([(-1, float(rate))])
        return found

    def _rates_of_a_day(self, tier: str | None, speed: str | None) -> list[Any]:
        context = {"processing" if tier == "batch" else "service_tier": tier, "speed": speed}
        moments = (self._start + timedelta(minutes=n) for n in range(0, 24 * 60, 30))
        day = (self._model.get_prices(moment, context) for moment in moments)
        return list({repr(listed): listed for listed in day}.values())


@lru_cache(maxsize=64)
def _table(name: str, hour: int) -> _ListedRates | None:
    """The model's rates for the day from `hour` on. They take milliseconds to work out."""
    import genai_prices

    provider, _, model = name.partition(":")
    if "anthropic." in model:  # an id of Bedrock's, whichever client sends it
        provider = "aws"
    try:
        found = genai_prices.calc_price(genai_prices.Usage(), model, provider_id=provider)
    except LookupError:
        return None
    if "us-gov." in model and "gov" not in found.model.id:  # it only resembles a cheaper id
        return None
    return _ListedRates(found.model, found.provider.id, datetime.fromtimestamp(hour * 3600, UTC))


def _write_rate(price: Price) -> float:
    return price.input * WRITE_PREMIUM if price.cache_write is None else price.cache_write


def _in_full(price: Price) -> Price:
    read = price.input if price.cache_read is None else price.cache_read
    return Price(price.input, price.output, read, _write_rate(price))


def _with_long_writes(price: Price, share: float | None, rate: float | None) -> Price:
    """The price at which `share` of the cache writes cost `rate`."""
    if not share:
        return price
    rate = price.input * LONG_WRITE_PREMIUM if rate is None else rate
    return replace(price, cache_write=share * rate + (1 - share) * _write_rate(price))


def _higher(one: Price, other: Price) -> Price:
    return Price(*map(max, vars(_in_full(one)).values(), vars(_in_full(other)).values()))


def _times(price: Price, factor: float) -> Price:
    return Price(*(rate and round(rate * factor, 9) for rate in vars(price).values()))
