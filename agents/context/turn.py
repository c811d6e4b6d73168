"""One turn as the model sees it: a reply, its results, and what the agent was told after it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from jitney.agents import sizes
from jitney.agents.blocks import Json, clean
from jitney.agents.context.events import Briefed, Messaged, Noticed, Returned, history_path
from jitney.memory_store.codec import digest, encode

THINKING = ("thinking", "redacted_thinking")
SMALL = 80
"""Tokens below which a placeholder would save next to nothing."""
FILES_TOKENS = 400
"""For the names of the files that came with a message."""
WARNING = "warning"
FILLING = "filling"

_as_json = json.JSONEncoder(ensure_ascii=False).encode

Aside = Messaged | Noticed | Briefed


class ToolResult(NamedTuple):
    """A tool call's result, with its place in the journal."""

    seq: int
    event: Returned


@dataclass(frozen=True)
class Turn:
    """A reply, its results, and what the agent was told after it.

    It is immutable, so that its messages and size are worked out once.
    """

    number: int
    seq: int
    reply: list[Json]
    """Empty in the turn that stands for the time before the first reply."""
    thought: int = 0
    """Tokens of thinking, which a reply may hold without showing them."""
    results: Mapping[str, ToolResult] = field(default_factory=dict)
    asides: tuple[Aside, ...] = ()
    share: int | None = None
    blocks: int | None = None
    """As in the event Admitted."""
    is_cleared: bool = False
    signature: str = ""
    """Equal for two turns that made the same calls and got the same results."""

    @cached_property
    def calls(self) -> list[Json]:
        return [block for block in self.reply if block["type"] == "tool_use"]

    @property
    def pending(self) -> list[Json]:
        return [call for call in self.calls if call["id"] not in self.results]

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.reply if block["type"] == "text")

    @cached_property
    def assistant(self) -> list[Json]:
        share = self.share
        path = history_path(self.seq, "reply")
        shown = self.reply[: self.blocks]
        blocks = [_shorten_block(block, share, path) for block in shown] if share else shown
        return [block if block["type"] in THINKING else clean(block) for block in blocks]

    @cached_property
    def user(self) -> list[Json]:
        ids = [block["id"] for block in self.reply[: self.blocks] if block["type"] == "tool_use"]
        blocks = [self._result_block(self.results[id]) for id in ids if id in self.results]
        if left_out := len(self.calls) - len(ids):
            blocks.append(
                text_block(
                    f"[{left_out} more calls ran, and there is no room for them here. Their "
                    f"results are in /history, after {history_path(self.seq, 'reply')}.]"
                )
            )
        return [*blocks, *map(aside_block, self.asides)]

    @cached_property
    def tokens(self) -> int:
        return self.thought + self._reply_tokens + sum(map(sizes.block_tokens, self.user))

    @cached_property
    def _reply_tokens(self) -> int:
        return sum(map(sizes.block_tokens, self.assistant))

    def _with_same_reply(self, **changes: Any) -> "Turn":
        """A changed turn that does not clean and measure its reply again, as that may be huge."""
        turn = replace(self, **changes)
        vars(turn).update(assistant=self.assistant, _reply_tokens=self._reply_tokens)
        return turn

    def with_thought(self, tokens: int) -> "Turn":
        return self._with_same_reply(thought=tokens)

    def with_aside(self, aside: Aside) -> "Turn":
        return self._with_same_reply(asides=(*self.asides, aside))

    def looks_back(self, id: str) -> bool:
        """The call with this id is aimed at /history."""
        paths = (call["input"].get("path") for call in self.calls if call["id"] == id)
        return any(str(path).startswith("/history") for path in paths)

    def with_result(self, result: ToolResult) -> "Turn":
        results = {**self.results, result.event.call: result}
        if any(call["id"] not in results for call in self.calls):
            return self._with_same_reply(results=results)
        outcomes = [_outcome(call, results[call["id"]].event) for call in self.calls]
        return self._with_same_reply(results=results, signature=digest(outcomes))

    def with_short_calls(self, limit: int) -> "Turn":
        """The turn with placeholders for the arguments that could not be shown in `limit`."""
        path = history_path(self.seq, "reply")
        reply = [_shorten_block(b, limit, path) if "input" in b else b for b in self.reply]
        return replace(self, reply=reply)

    def without_thinking(self) -> "Turn":
        reply = [block for block in self.reply if block["type"] not in THINKING]
        if len(reply) == len(self.reply):
            return self
        blocks = self.blocks and sum(b["type"] not in THINKING for b in self.reply[: self.blocks])
        return replace(self, reply=reply, thought=0, blocks=blocks)

    @property
    def has_images(self) -> bool:
        return any(result.event.images for result in self.results.values())

    def without_images(self) -> "Turn":
        results = dict(self.results)
        for id, (seq, event) in self.results.items():
            if event.images:
                text = f"{event.text}\n[images left out: they made the request too large]"
                results[id] = ToolResult(seq, replace(event, text=text, images=[]))
        return replace(self, results=results) if self.has_images else self

    @property
    def has_warning(self) -> bool:
        return self.without_warning() is not self

    def without_warning(self) -> "Turn":
        asides = tuple(a for a in self.asides if not (isinstance(a, Noticed) and a.why == WARNING))
        return self if asides == self.asides else replace(self, asides=asides)

    def cleared(self, spared: Collection[str]) -> "Turn":
        """The turn with placeholders for its large results and arguments."""
        if self.is_cleared:
            return self
        turn = self.without_thinking()
        results = dict(self.results)
        calls = {call["id"]: call for call in turn.calls if call["name"] not in spared}
        for id in calls.keys() & results.keys():
            results[id] = _placeholder(calls[id], results[id])
        path = history_path(self.seq, "reply")
        reply = [_shorten_block(b, SMALL, path) if b.get("id") in calls else b for b in turn.reply]
        return replace(turn, reply=reply, results=results, is_cleared=True)

    def freed(self, spared: Collection[str]) -> int:
        """The tokens that clearing it would free."""
        if (key := tuple(spared)) not in self._freed:
            self._freed[key] = self.tokens - self.cleared(spared).tokens
        return self._freed[key]

    @cached_property
    def _freed(self) -> dict[tuple[str, ...], int]:
        return {}

    def _result_block(self, result: ToolResult) -> Json:
        event = result.event
        text = event.text if event.text.strip() else "(no output)"
        images = event.images
        if self.share:
            if len(images) * sizes.IMAGE_TOKENS > self.share:
                text = f"{text}\n[no room for images; ask for fewer at a time]"
                images = []
            text = sizes.shorten(text, self.share, history_path(result.seq, "result"))
        block: Json = {"type": "tool_result", "tool_use_id": event.call, "content": clean(text)}
        if images:
            block["content"] = [text_block(text), *(_image_block(*image) for image in images)]
        return block | {"is_error": True} if event.error else block


def text_block(text: str) -> Json:
    return {"type": "text", "text": clean(text)}


def aside_block(aside: Aside) -> Json:
    if isinstance(aside, Briefed):
        return text_block(f'<rules path="{aside.path}">\n{aside.text}\n</rules>')
    if isinstance(aside, Messaged) and aside.files:
        files = sizes.listed(aside.files, FILES_TOKENS, "use ls")
        return text_block(f"<message>\n{aside.text}\n<files>\n{files}\n</files>\n</message>")
    return text_block(f"<{aside.kind}>\n{aside.text}\n</{aside.kind}>")


def _image_block(media_type: str, data: str) -> Json:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _outcome(call: Json, result: Returned) -> object:
    """Looking at /history adds to it, so that result differs each time and is left out."""
    paths = (piece[0] for piece in (*result.shown, *result.headings))
    is_echo = call["name"] != "read" and any(path.startswith("/history") for path in paths)
    return call["name"], call["input"], None if is_echo else result.digest


def _placeholder(call: Json, result: ToolResult) -> ToolResult:
    seq, event = result
    if _fits(event.text, SMALL) and not event.images:
        return result
    arguments = " ".join(str(value) for value in call["input"].values())[:60]
    size = sizes.human_size(len(encode(event.text)))
    text = f"[cleared: {call['name']} {arguments}, {size}, {history_path(seq, 'result')}]"
    return ToolResult(seq, replace(event, text=text, images=[], shown=[], headings=[]))


def _shorten_block(block: Json, limit: int, path: str) -> Json:
    if block["type"] == "text":
        return block | {"text": sizes.shorten(block["text"], limit, path)}
    if block["type"] != "tool_use":
        return block
    # Each argument is written out once, as it may be huge.
    texts = {name: _as_json(value) for name, value in block["input"].items()}
    whole = "{" + ", ".join(f"{_as_json(name)}: {text}" for name, text in texts.items()) + "}"
    if _fits(whole, limit):
        return block
    large = {name: _cleared(t, path) for name, t in texts.items() if not _fits(t, limit // 2)}
    kept = block["input"] | large
    fits = sizes.json_tokens(kept) <= 2 * limit
    return block | {"input": kept if fits else {"arguments": _cleared(whole, path)}}


def _fits(text: str, limit: int) -> bool:
    """What is too long for any estimate is not estimated, as that takes a while."""
    return len(text) <= limit * sizes.BYTES_PER_TOKEN and sizes.tokens(text) <= limit


def _cleared(text: str, path: str) -> str:
    return f"[cleared: {sizes.human_size(len(encode(text)))}, {path}]"
