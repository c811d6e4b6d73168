"""What, beside its tokens, sets the price of a call."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_STANDARD_TIERS = ("default", "standard", "on_demand", "standard_only")
_ANYWHERE = ("global", "not_available")


class Tariff(NamedTuple):
    """The conditions under which a call is served. None means that nothing was said of one."""

    tier: str | None = None
    """standard, flex, priority, batch and so on."""
    speed: str | None = None
    is_regional: bool | None = None
    long_cache: float | None = None
    """The share of its cache writes that are kept for an hour or more."""

    @classmethod
    def of_request(cls, fields: Mapping[str, Any]) -> "Tariff":
        """What a request's fields ask for, under the names that the providers give them."""
        caches = (fields.get("prompt_cache_options"), fields.get("cache_control"))
        is_long = any(isinstance(c, dict) and str(c.get("ttl")).endswith("h") for c in caches)
        region = fields.get("inference_geo")
        return cls(
            tier=_tier(fields),
            speed=_word(fields.get("speed")),
            is_regional=region not in _ANYWHERE if region else None,
            long_cache=1.0 if is_long else None,
        )

    @classmethod
    def of_reply(cls, fields: Mapping[str, Any], long_cache: float | None = None) -> "Tariff":
        """What a reply's fields say. A cloud's region is not among them, so none is ruled out."""
        said = cls.of_request(fields)
        return said._replace(is_regional=said.is_regional or None, long_cache=long_cache)

    @classmethod
    def from_langchain(cls, message: Any) -> "Tariff":
        """What a LangChain message says, in its metadata or in the names of its token counts."""
        metadata = getattr(message, "response_metadata", None) or {}
        details = (getattr(message, "usage_metadata", None) or {}).get("input_token_details") or {}
        fields = {**(metadata.get("usage") or {}), **metadata}
        if tier := next((tier for tier in ("flex", "priority") if tier in details), None):
            fields["service_tier"] = tier
        return cls.of_reply(fields, long_share(details))

    def over(self, other: "Tariff") -> "Tariff":
        """This tariff, with `other`'s conditions where it says nothing."""
        stated = {name: value for name, value in self._asdict().items() if value is not None}
        return other._replace(**stated)


UNSTATED = Tariff()


def long_share(written: Mapping[str, Any]) -> float | None:
    """The share of Claude's cache writes that last an hour, from their counts by lifetime."""
    long = written.get("ephemeral_1h_input_tokens")
    return long / (long + (written.get("ephemeral_5m_input_tokens") or 0)) if long else None


def _tier(fields: Mapping[str, Any]) -> str | None:
    tier = fields.get("service_tier") or fields.get("serviceTier")
    tier = _word(tier.get("type") if isinstance(tier, dict) else tier)
    if tier == "auto":  # the account's settings decide
        return None
    return "standard" if tier in _STANDARD_TIERS else tier


def _word(value: object) -> str | None:
    return value.lower() if isinstance(value, str) and value else None
