"""What a model is asked, what it answers, and the ways in which it fails.

Messages and blocks have the shape of Anthropic's Messages API; other providers translate.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from jitney.agents.blocks import Json, text_of
from jitney.agents.models.tariff import UNSTATED, Tariff


@dataclass(frozen=True)
class Request:
    """The prompt, tools and limits of one model call.

    A block may carry `cache_control`; a provider with no such cache leaves it out.
    """

    system: list[Json]
    tools: list[Json]
    messages: list[Json]
    max_tokens: int
    agent: str = field(default="", compare=False)
    turn: int = field(default=0, compare=False)
    """Who asks, and in which turn of its attempt, from 1 (0 for a summary). Neither is sent."""

    @property
    def text(self) -> str:
        """All the text of the messages."""
        return "\n".join(text_of(b) for message in self.messages for b in message["content"])

    @property
    def results(self) -> list[str]:
        """What the last turn's tool calls gave."""
        return [text_of(b) for b in self.messages[-1]["content"] if b["type"] == "tool_result"]


@dataclass(frozen=True)
class Usage:
    """The tokens of one call. `input` leaves out what was read from or written to the cache."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @classmethod
    def from_langchain(cls, counted: Json, prompt: int, output: int) -> "Usage":
        """Split a prompt's tokens as a message's `usage_metadata` says."""
        details = counted.get("input_token_details") or {}
        read = sum(n or 0 for name, n in details.items() if name.endswith("cache_read"))
        # OpenAI's counts begin with the name of the tier, and Claude's may be split by lifetime.
        written = sum(n or 0 for name, n in details.items() if name.endswith("cache_creation"))
        written = written or sum(
            n or 0 for name, n in details.items() if name.startswith("ephemeral_")
        )
        return cls(max(0, prompt - read - written), read, written, output)

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(frozen=True)
class Reply:
    """A model's answer to one request.

    `stop` is a Messages API stop reason: end_turn, tool_use, max_tokens, refusal and so on.
    """

    content: list[Json]
    stop: str
    usage: Usage = field(default_factory=Usage)
    headers: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """Of the HTTP response, in lower case. They tell of the service's rate limits."""
    stop_detail: str = ""
    """What the service adds to `stop`, such as the category of a refusal."""
    tariff: Tariff = UNSTATED
    """What the reply says of its tier, region and cache writes, which set its price."""

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.content if block["type"] == "text")

    @property
    def calls(self) -> list[Json]:
        return [block for block in self.content if block["type"] == "tool_use"]


def tool_input(raw: str) -> Json:
    """A tool call's arguments. What is not a whole JSON object is kept under `_unparsed`."""
    try:
        value = json.loads(raw, strict=False)
    except (ValueError, RecursionError):
        value = None
    return value if isinstance(value, dict) else {"_unparsed": raw}


@dataclass(frozen=True)
class Description:
    """The facts that a provider knows of its model before any call."""

    name: str
    window: int | None = None
    address: str = field(default="", repr=False)
    account: tuple[str, ...] = field(default=(), repr=False)
    """Its key, or whatever else tells its account from another. Only a digest may be stored."""
    asked: Tariff = UNSTATED
    is_free: bool = False
    can_warm: bool = False
    thinking_budget: int = 0


class Provider(Protocol):
    """The interface through which jitney calls a model's service."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        """Make one attempt. Call `on_text` with text as it arrives, and with "" at the start."""

    async def aclose(self) -> None:
        """Close the connections that this provider opened."""


class ModelError(Exception):
    """The error for a request that was refused for what it holds.

    The agent fails; the run goes on.
    """

    billed = False
    """The service may have charged for the attempt."""


class Overflow(ModelError):
    """The error for a request that is larger than the model's window, which it may state."""

    def __init__(self, message: str, window: int | None = None) -> None:
        super().__init__(message)
        self.window = window


class TooLarge(Overflow):
    """The error for a request with too many bytes or images, however few its tokens."""


class TooManyTokens(Overflow):
    """The error for a request over the account's limit for a minute, which no wait will let in."""


class TooManyValues(Overflow):
    """The error for a request with too many turns and blocks, however short they are."""


class StaleThinking(ModelError):
    """The error for thinking blocks of the history that the service no longer accepts."""


class Denied(ModelError):
    """The error that lasts until a person acts: a rejected key, a spend limit, no such model."""


class Transient(ModelError):
    """A failure that is worth another attempt.

    `billed` says that the service may have charged for this one.
    """

    def __init__(self, message: str, *, wait: float | None = None, billed: bool = False) -> None:
        super().__init__(message)
        self.wait = wait
        self.billed = billed


class RateLimited(Transient):
    """The error of a service that is up, but is being asked too fast: a 429."""

    def __init__(
        self, message: str, *, wait: float | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message, wait=wait)
        self.headers = headers or {}
