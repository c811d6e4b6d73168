"""The service's rate limits: token buckets that refill all the time, and their headers."""

from __future__ import annotations

import math
import time
from datetime import UTC, datetime


class Bucket:
    """It starts full, and holds what `span` seconds allow."""

    def __init__(self, per_minute: int, span: float) -> None:
        self.per_minute, self.rate = per_minute, per_minute / 60
        self.capacity = self.level = max(1, self.rate * span)
        self._at = time.monotonic()

    def wait_for(self, amount: int) -> float:
        now = time.monotonic()
        self.level, self._at = min(self.capacity, self.level + self.rate * (now - self._at)), now
        return max(0, min(amount, self.capacity) - self.level) / self.rate


class RateLimits:
    """Limits a minute. Without `has_headers`, only a 429 shows them."""

    def __init__(
        self, requests: int, input_tokens: int, *, span: float = 60, has_headers: bool = True
    ) -> None:
        self.requests, self.input_tokens = Bucket(requests, span), Bucket(input_tokens, span)
        self._has_headers = has_headers

    def admit(self, input_tokens: int) -> tuple[bool, dict[str, str]]:
        """Whether a request may go on, and its response's headers. Leave out cache reads."""
        wait = max(self.requests.wait_for(1), self.input_tokens.wait_for(input_tokens))
        if wait:
            return False, self._headers() | {"retry-after": str(math.ceil(wait))}
        self.requests.level -= 1
        self.input_tokens.level -= input_tokens
        return True, self._headers()

    def least_seconds(self, requests: int, input_tokens: int) -> float:
        """From the first request to the last, for a client that wastes nothing."""
        taken = ((self.requests, requests), (self.input_tokens, input_tokens))
        return max((amount - bucket.capacity) / bucket.rate for bucket, amount in taken)

    def _headers(self) -> dict[str, str]:
        headers = {}
        for name, bucket, remaining in (
            ("requests", self.requests, math.floor(self.requests.level)),
            ("input-tokens", self.input_tokens, round(self.input_tokens.level, -3)),
        ):
            full = time.time() + (bucket.capacity - bucket.level) / bucket.rate
            reset = datetime.fromtimestamp(math.ceil(full), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
            parts = {
                "limit": bucket.per_minute,
                "remaining": max(0, int(remaining)),
                "reset": reset,
            }
            headers |= {f"anthropic-ratelimit-{name}-{k}": str(v) for k, v in parts.items()}
        return headers if self._has_headers else {}
