"""The view: what the model is sent. It is a fold over the journal, with no clock and no I/O."""

import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

from jitney.agents import sizes
from jitney.agents.blocks import Json
from jitney.agents.context import events
from jitney.agents.context.turn import (
    FILLING,
    THINKING,
    WARNING,
    ToolResult,
    Turn,
    aside_block,
    text_block,
)
from jitney.agents.models.protocol import Request

CACHED = {"cache_control": {"type": "ephemeral"}}
PROVIDER_TOKENS = 1_000
"""Above what a provider adds to a request on its own."""
_shared_tokens = lru_cache(maxsize=32)(sizes.tokens)
"""The estimate for a part of a setup, which thousands of sub-agents may have in common."""


@dataclass
class View:
    """An agent's context, as the events of its journal have made it so far."""

    setup: events.Configured = field(default_factory=lambda: events.Configured("", "", "", []))
    budget: events.Budgeted = field(default_factory=lambda: events.Budgeted(0))
    last_message: int = 0
    turn: int = 0
    since: int = 0
    """The turn after which it was last given a task or a message."""

    task: events.Tasked | None = None
    messages: list[events.Messaged] = field(default_factory=list)
    """The user's messages from turns that have been summarised."""
    plan: str = ""
    index: str = ""
    summary: events.Summarised | None = None
    turns: list[Turn] = field(default_factory=lambda: [Turn(0, 0, [])])
    """The first has no reply: it holds what the agent was told before any of the others."""
    cold: tuple[int, int] = (0, 0)
    """The last turn of the cold part, at the clearing before last and at the last."""
    cleared: set[str] = field(default_factory=set)
    """The digests of the results that were cleared since the last summary."""
    cleared_count: int = 0
    reread_count: int = 0
    """How many results were cleared in all, and how often the agent then went back for one."""

    rules_shown: list[str] = field(default_factory=list)
    hooked: dict[str, Json | None] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)
    keys: dict[str, str] = field(default_factory=dict)
    """The idempotency keys that calls of the last turn have been given, by the id of each."""
    programs: dict[str, list[events.Called | events.Fetched]] = field(default_factory=dict)
    """What each program that has yet to end has done, by the id of its call."""
    discards: list[events.Discarded] = field(default_factory=list)
    """Since the last reply that was kept."""
    notices: Counter[str] = field(default_factory=Counter)
    """How often each kind of notice was given since the agent was last set to work."""
    detached: list[str] = field(default_factory=list)
    """The sub-agents that a message woke it from waiting for, until it is told how they ended."""
    ending: events.Ended | None = None
    fallback: int = 0
    """As in the last reply."""

    scale: float = 1.0
    """How far the provider's count was above our estimate, when it last gave one."""
    measured: tuple[int, int] | None = None
    """The provider's count of the view and our estimate of it, until an edit voids them."""
    _head: tuple[list[Json], int] | None = field(default=None, compare=False)

    def apply(self, seq: int, event: events.Event) -> None:
        last = self.turns[-1]
        match event:
            case events.Configured():
                self.setup = event
                self._edit()
            case events.Budgeted():
                self.budget = event
            case events.Tasked():
                # With no last message, one that begins again is shown its messages again.
                fresh = View(self.setup, self.budget, turn=event.turn, since=event.turn, task=event)
                vars(self).update(vars(fresh))
            case events.Messaged() | events.Noticed() | events.Briefed():
                self.turns[-1] = last.with_aside(event)
                self._note(event)
            case events.Replied():
                self._add_turn(seq, event)
            case events.Discarded():
                self.discards.append(event)
            case events.Hooked():
                self.hooked[event.call] = event.arguments
            case events.Began():
                self.begun.add(event.call)
            case events.Keyed():
                self.keys[event.call] = event.key
            case events.Called() | events.Fetched():
                self.programs.setdefault(event.program, []).append(event)
            case events.Returned():
                self.programs.pop(event.call, None)
                self.reread_count += event.digest in self.cleared or last.looks_back(event.call)
                self.turns[-1] = last.with_result(ToolResult(seq, event))
            case events.Admitted():
                self.turns[-1] = replace(last, share=event.share, blocks=event.blocks)
                if self.turns[-1].assistant != last.assistant:
                    self._edit()
            case events.Cleared():
                self._clear(event)
            case events.Summarised():
                self._summarise(event)
            case events.Stripped(through):
                self.turns = [t.without_images() if t.number <= through else t for t in self.turns]
                self._edit()
            case events.Ended():
                self.ending = event
                self.detached = []
            case events.Detached():
                self.detached = event.agents

    def request(self, max_tokens: int, turns: Sequence[Turn] | None = None) -> Request:
        """The request for the whole view, or for the part that ends with `turns`."""
        turns = self.turns if turns is None else turns
        messages: list[Json] = []
        for turn in turns:
            user = turn.user if turn.reply else self._pinned()[0] + turn.user
            if user and (turn is turns[-1] or turn.number in self.cold):
                user = [*user[:-1], user[-1] | CACHED]
            for role, content in (("assistant", turn.assistant), ("user", user)):
                if content:
                    messages.append({"role": role, "content": content})
        system = [text_block(self.system) | CACHED]
        number = self.turn + 1 - (self.task.turn if self.task else 0)
        return Request(system, self.setup.tools, messages, max_tokens, turn=number)

    def for_model(self, fallback: int) -> "View":
        """The view as a model can take it: without another's thinking, or its count of tokens."""
        if fallback == self.fallback:
            return self
        other = replace(self)
        other._edit()
        return other

    @property
    def system(self) -> str:
        return f"{self.setup.prompt}\n\n{self.setup.rules}".strip()

    @property
    def head_tokens(self) -> int:
        """The estimate for all that comes before the turns."""
        return self._pinned()[1]

    @property
    def setup_tokens(self) -> int:
        """The estimate for the system prompt and the tools."""
        return self.head_tokens - sum(map(sizes.block_tokens, self._pinned()[0]))

    @property
    def estimate(self) -> int:
        return self.head_tokens + sum(turn.tokens for turn in self.turns)

    @property
    def size(self) -> int:
        """The provider's last count, plus an estimate of what has come since."""
        return self._size(self.scale)

    @property
    def most_tokens(self) -> int:
        """A size that the request cannot pass, as no token is shorter than a byte."""
        return self._size(max(self.scale, sizes.BYTES_PER_TOKEN)) + PROVIDER_TOKENS

    @property
    def is_warned(self) -> bool:
        return any(turn.has_warning for turn in self.turns if turn.asides)

    @property
    def knows_of_clearing(self) -> bool:
        """The agent has been told that its results may be cleared, or has seen it happen."""
        return bool(self.summary or any(self.cold) or self.notices[FILLING] or self.is_warned)

    def _size(self, scale: float) -> int:
        counted, estimated = self.measured or (0, 0)
        return counted + math.ceil(scale * (self.estimate - estimated))

    def _pinned(self) -> tuple[list[Json], int]:
        if self._head is None:
            blocks = []
            if self.task:
                blocks = [
                    text_block(
                        f"{self.task.references}\n<task>\n{self.task.text}\n</task>".lstrip()
                    )
                ]
            blocks += map(aside_block, self.messages)
            summary = self.summary.text if self.summary else ""
            parts = {"plan": self.plan, "index": self.index, "summary": summary}
            blocks += [
                text_block(f"<{tag}>\n{text}\n</{tag}>") for tag, text in parts.items() if text
            ]
            tools = json.dumps(self.setup.tools, ensure_ascii=False)
            setup = _shared_tokens(self.system) + _shared_tokens(tools)
            self._head = blocks, setup + sum(map(sizes.block_tokens, blocks))
        return self._head

    def _note(self, event: events.Messaged | events.Noticed | events.Briefed) -> None:
        if isinstance(event, events.Briefed):
            self.rules_shown.append(event.path)
            return
        if self.ending:
            self.ending = None
            self.discards = []
            self.notices = Counter()
            self.since = self.turn
        if isinstance(event, events.Messaged):
            self.last_message = event.number
            self.since = event.turn
            self.discards = []
        elif event.why != WARNING:
            self.notices[event.why] += 1

    def _add_turn(self, seq: int, event: events.Replied) -> None:
        turn = Turn(event.turn, seq, event.content)
        shown = turn.tokens
        if any(block["type"] in THINKING for block in event.content):
            thinking = sum(sizes.tokens(block.get("thinking", "")) for block in event.content)
            turn = turn.with_thought(max(thinking, event.output - shown))
        self.turns.append(turn)
        self.fallback = event.fallback
        self.turn = event.turn
        self.discards = []
        self.begun = set()
        self.keys = {}
        self.hooked = {}
        if event.prompt:
            self.scale = max(1.0, event.prompt / event.estimate)
            self.measured = (event.prompt + event.output, event.estimate + shown + turn.thought)

    def _clear(self, event: events.Cleared) -> None:
        before = self.turns
        self.cold = (self.cold[1], event.through)
        self._compress(event, lambda turn: turn.cleared(event.spared))
        for was, now in zip(before, self.turns, strict=True):
            gone = [r.event.digest for id, r in was.results.items() if r is not now.results[id]]
            self.cleared.update(gone)
            self.cleared_count += len(gone)

    def _summarise(self, event: events.Summarised) -> None:
        gone = [turn for turn in self.turns if turn.number <= event.through]
        self.messages += [a for t in gone for a in t.asides if isinstance(a, events.Messaged)]
        self.turns = [Turn(0, 0, []), *self.turns[len(gone) :]]
        self.summary = event
        self.cold = (0, 0)
        self.cleared = set()
        self.cleared_count = event.cleared_count
        self.reread_count = event.reread_count
        self._compress(event, lambda turn: turn)

    def _compress(
        self, event: events.Cleared | events.Summarised, change: Callable[[Turn], Turn]
    ) -> None:
        self.plan = event.plan
        self.index = event.index
        turns = (turn.without_warning() for turn in self.turns)
        self.turns = [change(turn) if turn.number <= event.through else turn for turn in turns]
        self._edit()

    def _edit(self) -> None:
        """An edit voids the signature of all later thinking, and the provider's count."""
        self.turns = [turn.without_thinking() for turn in self.turns]
        self.measured = self._head = None
