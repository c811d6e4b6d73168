"""What is known of a model service: its rate limits, and whether it is up.

The store keeps one `ServiceState` a service, for all processes. This is only its arithmetic: there
is no I/O here, and every time is given, by the database's clock.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from jitney.agents.models.protocol import Usage

FAILURES_TO_BE_DOWN = 3
DOWN_SECONDS = (5.0, 60.0)
"""The least and the most time between two probes of a service that is down."""
FORGET_DOWN_SECONDS = 600
FORGET_BUCKET_SECONDS = 86_400
FORGET_GUESS_SECONDS = 60
JITTER_SECONDS = 0.05
"""Calls do not reach the service exactly as far apart as they were sent."""
CAUTION_SECONDS = 1
"""How far a bucket may stay behind the headers, which are rounded and come out of order."""
ROUNDING_TOKENS = 500
"""The headers give the tokens that remain to the nearest thousand."""
GUESS_CUT = 0.7
GUESS_DOUBLING_SECONDS = 10
LEAST_FIRST_GUESS = 120

_GUESSED = "guessed requests"
_HEADERS = {
    "anthropic-ratelimit-requests-{}": "requests",
    "anthropic-ratelimit-input-tokens-{}": "input",
    "anthropic-ratelimit-output-tokens-{}": "output",
    "x-ratelimit-{}-requests": "requests",
    "x-ratelimit-{}-tokens": "tokens",
}


class Quota(NamedTuple):
    """One limit, as the headers of a response state it."""

    per_minute: float
    remaining: float


def quotas(headers: Mapping[str, str]) -> dict[str, Quota]:
    """The limits that the headers state, by measure. Those that make no sense are left out."""
    found = {}
    for pattern, measure in _HEADERS.items():
        try:
            limit, left = (float(headers[pattern.format(part)]) for part in ("limit", "remaining"))
        except (KeyError, ValueError):
            continue
        if 1 <= limit < math.inf and left >= 0:
            found[measure] = Quota(limit, min(left, limit))
    return found


def amount(bucket: str, usage: Usage) -> int:
    """What a call takes from a bucket. Anthropic's `input` leaves out cache reads."""
    return {
        "requests": 1,
        "input": usage.input + usage.cache_write,
        "output": usage.output,
        "tokens": usage.prompt + usage.output,
    }[bucket.split()[-1]]


@dataclass
class TokenBucket:
    """A token bucket. Calls that wait have taken their share already, so it can be in debt."""

    per_minute: float
    capacity: float
    expires: float
    empty_at: float = 0
    """When its level was, or will be, zero."""
    taken: float = 0
    """The total of all tickets, to tell how much was taken after one of them."""
    observed: float = 0
    """When the latest call was sent whose headers have been heard."""

    def seconds(self, amount: float) -> float:
        return 60 * amount / self.per_minute

    def ready_at(self, amount: float) -> float:
        """More than the bucket can hold is let through when it is full."""
        return self.empty_at + self.seconds(min(amount, self.capacity))

    def take(self, amount: float, at: float) -> None:
        self.empty_at = max(self.empty_at, at - self.seconds(self.capacity)) + self.seconds(amount)


class Ticket(NamedTuple):
    """A call's place in the queue."""

    delay: float
    expected: Usage
    marks: Mapping[str, float] = {}
    """The `taken` of each bucket that it took from."""
    is_probe: bool = False
    """The service is held to be down, and this call finds out whether it still is."""


class Blocked(NamedTuple):
    """The reason why there is no ticket, and for how many seconds."""

    why: Literal["down", "paused", "limited"]
    delay: float


@dataclass
class ServiceState:
    """The stored rate limits, pauses and outage of one model's service.

    A bucket is named for its measure, as `input`; `own input` is one that a `Model` sets.
    """

    buckets: dict[str, TokenBucket] = field(default_factory=dict)
    paused_until: float = 0
    """A 429 holds everybody back."""
    refused_at: float = 0
    answered_at: float = 0
    failures: int = 0
    """In a row, whoever met them."""
    down_since: float = 0
    down_until: float = 0

    @classmethod
    def load(cls, stored: Any, now: float) -> "ServiceState":
        state = cls(**(stored or {}))
        buckets = {name: TokenBucket(**b) for name, b in (stored or {}).get("buckets", {}).items()}
        state.buckets = {name: b for name, b in buckets.items() if max(b.expires, b.empty_at) > now}
        if now > state.down_until + FORGET_DOWN_SECONDS:
            state.failures = 0
        return state

    def dump(self, now: float) -> Any:
        """None when there is nothing to remember."""
        if not (self.buckets or self.failures or self.paused_until > now):
            return None
        return vars(self) | {"buckets": {name: vars(b) for name, b in self.buckets.items()}}

    @property
    def is_down(self) -> bool:
        return self.failures >= FAILURES_TO_BE_DOWN

    def blocked(self, now: float, *, minds_outage: bool) -> Blocked | None:
        if minds_outage and self.is_down and now < self.down_until:
            return Blocked("down", self.down_until - now)
        return Blocked("paused", self.paused_until - now) if now < self.paused_until else None

    def book(
        self, expected: Usage, own: Mapping[str, float], now: float, longest_delay: float = math.inf
    ) -> Ticket | Blocked:
        """Take the next place, unless it is too far off.

        `own` has the limits of the caller's `Model`, which bind only it.
        """
        for name, per_minute in own.items():
            # Evenly paced, as a service may enforce a limit for the minute over a second.
            old = self.buckets.get(name)
            bucket = TokenBucket(per_minute, max(1, per_minute / 60), now + 60)
            self.buckets[name] = bucket
            bucket.empty_at = old.empty_at if old else 0
            if old and old.empty_at > now:  # a debt is paid off at the rate that is set now
                bucket.empty_at = now + (old.empty_at - now) * old.per_minute / per_minute
        buckets = {n: b for n, b in self.buckets.items() if n in own or not n.startswith("own ")}
        at = max([now, *(b.ready_at(amount(name, expected)) for name, b in buckets.items())])
        if at - now > longest_delay:
            return Blocked("limited", at - now)
        for name, bucket in buckets.items():
            bucket.take(amount(name, expected), at)
            bucket.taken += amount(name, expected)
        if self.is_down:
            self._put_off(now, 0)
        return Ticket(at - now, expected, {n: b.taken for n, b in buckets.items()}, self.is_down)

    def redeem(self, ticket: Ticket, now: float) -> Ticket:
        """The ticket of a call that has waited, and is sent now.

        Calls that were booked later may have gone first. Its reply's headers will count those, so
        its marks move past all but the debt, which stands for the calls that still wait.
        """
        marks = dict(ticket.marks)
        for name in marks.keys() & self.buckets.keys():
            bucket = self.buckets[name]
            debt = max(bucket.empty_at - now, 0) * bucket.per_minute / 60
            marks[name] = max(marks[name], bucket.taken - debt)
        return ticket._replace(delay=0, marks=marks)

    def note_answer(
        self, ticket: Ticket, usage: Usage, stated: Mapping[str, Quota], sent: float, ended: float
    ) -> None:
        for name in ticket.marks.keys() & self.buckets.keys():
            self.buckets[name].take(amount(name, usage) - amount(name, ticket.expected), ended)
        self._observe(ticket, stated, sent)
        if guess := self.buckets.get(_GUESSED):
            good_seconds = min(max(ended - self.answered_at, 0), GUESS_DOUBLING_SECONDS / 2)
            guess.per_minute *= 2 ** (good_seconds / GUESS_DOUBLING_SECONDS)
            guess.capacity = max(1, guess.per_minute / 60)
        self.answered_at = max(self.answered_at, ended)
        if ended >= self.down_since:
            self.failures = 0

    def note_refusal(
        self,
        ticket: Ticket,
        stated: Mapping[str, Quota],
        sent: float,
        now: float,
        pause: float,
        answers_per_minute: float,
    ) -> None:
        """A 429. If no stated limit explains it, the rate is guessed, as TCP guesses its window."""
        for name in ticket.marks.keys() & self.buckets.keys():
            bucket = self.buckets[name]
            bucket.empty_at -= bucket.seconds(amount(name, ticket.expected))
        self._observe(ticket, stated, sent)
        self.paused_until = max(self.paused_until, now + pause)
        is_explained = any(
            quota.remaining - (0 if name == "requests" else ROUNDING_TOKENS)
            < max(amount(name, ticket.expected), quota.per_minute / 60)
            for name, quota in stated.items()
        )
        # Calls that were on their way at the last refusal tell nothing new.
        if not is_explained and sent > self.refused_at:
            if old := self.buckets.get(_GUESSED):
                rate = old.per_minute * (GUESS_CUT if self.answered_at > self.refused_at else 1)
            else:
                rate = max(LEAST_FIRST_GUESS, GUESS_CUT * answers_per_minute)
            guess = TokenBucket(rate, max(1, rate / 60), self.paused_until + FORGET_GUESS_SECONDS)
            guess.empty_at = self.paused_until - guess.seconds(1)
            self.buckets[_GUESSED] = guess
            self.refused_at = now

    def note_failure(self, now: float, *, is_certain: bool, wait: float) -> None:
        """`is_certain` that the service is of no use for now, as when its quota is used up."""
        if not self.is_down:
            self.down_since = self.down_until = now
        self.failures += FAILURES_TO_BE_DOWN if is_certain else 1
        if self.is_down:
            self._put_off(now, wait)

    def _put_off(self, now: float, wait: float) -> None:
        """The longer an outage has lasted, the less often it is probed."""
        least, most = DOWN_SECONDS
        self.down_until = now + min(max(least, wait, (now - self.down_since) / 2), most)

    def _observe(self, ticket: Ticket, stated: Mapping[str, Quota], sent: float) -> None:
        """Bring each bucket to what the service had left, less all that was booked since.

        So the calls of other programs count too, and hearing the same twice changes nothing.
        """
        for name, (per_minute, remaining) in stated.items():
            bucket = self.buckets.setdefault(name, TokenBucket(per_minute, 1, 0))
            bucket.per_minute = per_minute
            bucket.expires = sent + FORGET_BUCKET_SECONDS
            # No header gives the capacity, which may be a minute's worth or a second's.
            bucket.capacity = min(max(bucket.capacity, remaining), per_minute)
            if sent < bucket.observed - CAUTION_SECONDS:
                continue  # newer headers have told of it, and errors of estimate add up with age
            since = max(bucket.taken - ticket.marks.get(name, 0), 0)
            empty_at = sent + JITTER_SECONDS + bucket.seconds(since - remaining)
            bucket.empty_at = max(bucket.empty_at, empty_at)
            # Old news may only lower it, and output is made long after the headers are sent.
            if sent > bucket.observed and name != "output":
                bucket.empty_at = min(bucket.empty_at, empty_at + CAUTION_SECONDS)
                bucket.observed = sent
