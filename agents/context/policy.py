"""Which compression is due, cheapest first. It decides from the view alone."""

import bisect
from dataclasses import dataclass, replace
from typing import TypeAlias

from jitney.agents import sizes
from jitney.agents.context import costs, events
from jitney.agents.context.turn import FILLING, SMALL, WARNING, Turn
from jitney.agents.context.view import View
from jitney.agents.models.prices import FREE, Price
from jitney.agents.settings import Compression
from jitney.agents.tools.control import FOLD
from jitney.errors import UsageError

HEADROOM = 600
"""Tokens of the budget kept for the request for a summary, or for a warning."""
WARNING_TOKENS = 100
LEAST_TURN = 1_000


class BudgetTooSmall(UsageError):
    """The error for a budget in which what is pinned leaves no room to work."""


@dataclass(frozen=True)
class Admit:
    """The decision to cut each piece of the last turn to `share` tokens."""

    share: int
    blocks: int | None = None


@dataclass(frozen=True)
class Warn:
    """The decision to tell the agent that its context will be cleared."""

    why: str = WARNING
    """WARNING when a clearing is near, and FILLING when one large turn could force the first."""


@dataclass(frozen=True)
class Clear:
    """The decision to put placeholders for what is large in the turns up to `through`."""

    through: int


@dataclass(frozen=True)
class Summarise:
    """The decision to replace the turns up to `through` with a summary."""

    through: int
    learned: str | None = None
    """Set when the agent has folded these turns, so that no model need be asked."""


CompressionStep: TypeAlias = Admit | Warn | Clear | Summarise


@dataclass(frozen=True)
class Room:
    """The shares of a view's budget, in estimated tokens."""

    total: int

    @classmethod
    def of(cls, view: View) -> "Room":
        return cls(int((view.budget.tokens - HEADROOM) / view.scale))

    @property
    def summary(self) -> int:
        return min(self.total // 8, 6_000)

    @property
    def plan(self) -> int:
        return min(self.total // 10, 4_000)

    @property
    def index(self) -> int:
        return min(self.total // 20, 600)

    @property
    def reserved(self) -> int:
        """The most that a compression adds to the pinned part, with the tags around it."""
        return self.summary + self.plan + self.index + 150


def due(
    view: View, settings: Compression, price: Price = FREE, *, cache_is_cold: bool = False
) -> CompressionStep | None:
    """The next step to take before a request, if any. Taking each in turn always ends."""
    room = Room.of(view)
    size = view.size
    most = view.budget.tokens - HEADROOM
    # Else a warning could itself force the clearing, and never be seen.
    is_over = size - WARNING_TOKENS * view.turns[-1].has_warning > most
    if admit := _admit(view, room):
        return admit
    worthwhile = min(settings.clear_at_least or room.total // 2, room.total)
    if fold := _fold(view, room, 0 if is_over else worthwhile // 2):
        return fold
    if is_over:
        check_pinned(view)
        return _make_room(view, settings, room, worthwhile)
    old = view.turns[1 : -settings.hot_turns]
    # With the cache gone, the whole view is written again anyway, so an edit costs nothing.
    freed = _freed(old, spared(view, settings))
    if cache_is_cold and old and freed >= worthwhile and view.knows_of_clearing:
        return Clear(old[-1].number)
    if freed >= (settings.clear_at_least or 1) and (step := _save_money(view, settings, price)):
        return step
    if view.is_warned or not view.turns[-1].reply:
        return None
    growth = max(turn.tokens for turn in view.turns[-settings.hot_turns - 1 :])
    if size + 1.25 * growth * view.scale > most:
        return Warn()
    return Warn(FILLING) if size > most * 3 // 5 and not view.knows_of_clearing else None


def check_pinned(view: View) -> None:
    """Raise unless the text that is never compressed leaves room for a summary and a turn."""
    asides = [aside for turn in view.turns for aside in turn.asides]
    messages = view.messages + [aside for aside in asides if isinstance(aside, events.Messaged)]
    parts = {
        "the task": sizes.tokens(view.task.text + view.task.references) if view.task else 0,
        "the instructions": sizes.tokens(view.setup.prompt),
        "the preloaded rules": sizes.tokens(view.setup.rules),
        "the tools": sizes.json_tokens(view.setup.tools),
        "the messages sent": sum(sizes.tokens(message.text) + 20 for message in messages),
    }
    room = Room.of(view)
    pinned = sum(parts.values())
    if pinned + room.reserved + LEAST_TURN > room.total:
        largest = max(parts, key=lambda part: parts[part])
        enough = int((pinned + 150 + LEAST_TURN) * 1.4 * view.scale + HEADROOM) // 1000 + 1
        cure = "Use a model with a larger window" if view.budget.window else "Raise it"
        raise BudgetTooSmall(
            f"The context budget of {view.budget.tokens:,} tokens is too small: {pinned:,} are "
            f"pinned, {parts[largest]:,} of them for {largest}. {cure} ({enough * 1000:,} would "
            "do), or move long text to a file."
        )


def spared(view: View, settings: Compression) -> list[str]:
    """The tools whose calls a clearing leaves whole."""
    return [*settings.never_clear, *filter(view.setup.is_builtin, [FOLD])]


def _admit(view: View, room: Room) -> Admit | None:
    last = view.turns[-1]
    fixed = view.head_tokens + view.turns[0].tokens
    allowance = min(room.total * 3 // 5, room.total - fixed - room.summary)
    # The first clearing waits for a warning, unless that would leave this turn too little.
    unused = last.tokens + int((view.budget.tokens - HEADROOM - view.size) / view.scale)
    if not view.knows_of_clearing and unused >= room.total // 3:
        allowance = min(allowance, unused)
    if not last.reply or last.tokens <= allowance:
        return None
    last = last.with_short_calls(allowance)  # so that no probe measures a huge call again
    shares = range(SMALL, max(min(last.share or allowance, allowance), SMALL + 1))
    fitting = bisect.bisect(shares, allowance, key=lambda s: replace(last, share=s).tokens)
    share = shares[max(fitting - 1, 0)]
    if share != last.share:
        return Admit(share, last.blocks)
    if fitting or not last.calls:
        return None
    # There are too many calls. Leaving some out lets the model see the others' results.
    counts = range(last.reply.index(last.calls[0]) + 1, (last.blocks or len(last.reply)) + 1)
    fitting = bisect.bisect(counts, allowance, key=lambda n: replace(last, blocks=n).tokens)
    blocks = counts[max(fitting - 1, 0)]
    return Admit(share, blocks) if blocks != counts[-1] else None


def _fold(view: View, room: Room, worthwhile: int) -> Summarise | None:
    folds = [
        (turn.number, str(call["input"].get("learned", "")))
        for turn in view.turns[:-1]
        for call in turn.calls
        if call["name"] == FOLD and not turn.results[call["id"]].event.error
    ]
    if not (folds and view.setup.is_builtin(FOLD)):
        return None
    through = folds[-1][0]
    learned = "\n\n".join([*([view.summary.text] if view.summary else []), *(f[1] for f in folds)])
    freed = sum(turn.tokens for turn in view.turns if turn.number <= through)
    fits = sizes.tokens(learned) <= room.summary
    return Summarise(through, learned) if fits and freed >= worthwhile else None


def _save_money(view: View, settings: Compression, price: Price) -> CompressionStep | None:
    """Compress before the budget demands it, if that pays. The agent is warned a turn before."""
    if view.turns[-1].has_warning:
        return None
    if not costs.clearing_pays(view, settings.hot_turns, spared(view, settings), price):
        return None
    if not view.is_warned:
        return Warn()
    through = view.turns[-settings.hot_turns - 1].number
    summary = sizes.tokens(view.summary.text) if view.summary else Room.of(view).summary
    if costs.summary_pays(view, summary, price):
        return Summarise(through)
    return Clear(through)


def _make_room(view: View, settings: Compression, room: Room, worthwhile: int) -> CompressionStep:
    """Keep as many hot turns as fit, and clear or summarise all before them."""
    turns = view.turns
    estimate = view.estimate
    summary = sizes.tokens(view.summary.text) if view.summary else 0
    for hot in range(min(settings.hot_turns, len(turns) - 2), 0, -1):
        old = turns[1:-hot]
        freed = _freed(old, spared(view, settings))
        residue = sum(turn.tokens for turn in old) - freed
        clearing_fits = freed > 0 and estimate - freed <= room.total
        summary_fits = estimate - freed - residue - summary + room.summary <= room.total
        summary_helps = freed < worthwhile and residue > room.summary
        if clearing_fits and not (summary_fits and summary_helps):
            return Clear(old[-1].number)
        if summary_fits:
            return Summarise(old[-1].number)
    return Summarise(turns[-2].number if len(turns) > 2 else view.turn)


def _freed(turns: list[Turn], spared: list[str]) -> int:
    return sum(turn.freed(spared) for turn in turns if not turn.is_cleared)
