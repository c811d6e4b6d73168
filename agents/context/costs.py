"""Whether compressing now is cheaper than carrying old turns on, at a model's prices.

Carrying costs a little on every request, and compressing costs a lot once. While turns keep coming,
the bill is lowest if we compress once the carrying has cost as much as the compression will.
"""

from collections.abc import Sequence

from jitney.agents.context.view import View
from jitney.agents.models.prices import Price

PRIOR_RESULTS = 5
"""Until an agent shows otherwise, it is taken to read one in this many cleared results again."""


def clearing_pays(view: View, hot_turns: int, spared: Sequence[str], price: Price) -> bool:
    """Whether, one turn from now, carrying the old results will have cost more than a clearing."""
    read, write = _cache_rates(price)
    old = [turn for turn in view.turns[1:-hot_turns] if not turn.is_cleared]
    dead = [turn.freed(spared) for turn in old]
    carrying = read * (_carried(dead) + sum(dead))
    # Only the hot turns are written in vain. The last is yet to be cached, and what is left of the
    # old ones is written once whenever they are cleared.
    rewriting = (write - read) * sum(turn.tokens for turn in view.turns[-hot_turns:-1])
    if carrying <= rewriting:
        return False
    # To read a result again takes a request of its own, and the result is written once more.
    rereading = read * (view.estimate - sum(dead)) * sum(map(bool, dead)) + write * sum(dead)
    risk = (view.reread_count + 1) / (view.cleared_count + PRIOR_RESULTS)
    return carrying > rewriting + risk * rereading


def summary_pays(view: View, summary_tokens: int, price: Price) -> bool:
    """Whether carrying the cold turns has cost more than a summary of them would.

    It is asked when a clearing is due, so the hot turns are written again in any case.
    """
    cold = [turn.tokens for turn in view.turns if turn.is_cleared]
    read, write = _cache_rates(price)
    summarising = read * view.estimate + (price.output + write) * summary_tokens
    return sum(cold) > summary_tokens and read * _carried(cold) > summarising


def _cache_rates(price: Price) -> tuple[float, float]:
    read = price.cache_read
    write = price.cache_write
    return price.input if read is None else read, price.input if write is None else write


def _carried(tokens: list[int]) -> int:
    """The tokens sent so far for these turns, given oldest first. Each is sent once a turn."""
    return sum(each * age for age, each in enumerate(reversed(tokens), 1))
