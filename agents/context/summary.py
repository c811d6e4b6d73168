"""The requests for a summary, and the digest that stands in when none comes."""

import textwrap
from dataclasses import replace

from jitney.agents import sizes
from jitney.agents.blocks import text_of
from jitney.agents.context.policy import HEADROOM, Room
from jitney.agents.context.turn import Turn, text_block
from jitney.agents.context.view import View
from jitney.agents.models.protocol import Request
from jitney.agents.prompts import prompt
from jitney.agents.settings import Compression

STEP_CHARS = 1_000


def on_cached_prefix(
    view: View, old: list[Turn], settings: Compression, max_tokens: int
) -> tuple[Request, int] | None:
    """The view as far as `old` goes, plus the instruction, with its size. None if too large."""
    instruction = _instruction(view, settings)
    size = int(view.scale * (view.head_tokens + sum(turn.tokens for turn in old)))
    if view.measured and len(old) < len(view.turns):
        size = min(size, view.measured[0])
    size += int(view.scale * sizes.tokens(instruction)) + sizes.BLOCK_TOKENS
    if size > view.budget.tokens:
        return None
    request = view.request(max_tokens, old)
    messages = [*request.messages, {"role": "user", "content": [text_block(instruction)]}]
    return replace(request, messages=messages, turn=0), size


def on_transcript(
    view: View, old: list[Turn], settings: Compression, max_tokens: int, budget: int
) -> tuple[Request, int, int]:
    """A request of its own for as many of `old` as fit, with its size and its last turn."""
    instruction = _instruction(view, settings)
    system = prompt("summariser")
    left = int((budget - HEADROOM) / view.scale) - sizes.tokens(instruction + system)
    earlier = {"task": view.task and view.task.text, "summary": view.summary and view.summary.text}
    parts = [
        f"<{tag}>\n{sizes.shorten(text, left // 3, '/history')}\n</{tag}>"
        for tag, text in earlier.items()
        if text
    ]
    left -= sum(map(sizes.tokens, parts))
    through = old[0].number
    for index, turn in enumerate(old[1:]):
        text = "\n".join(
            [f"## Turn {turn.number}", *filter(None, map(text_of, turn.assistant + turn.user))]
        )
        if index and sizes.tokens(text) > left:
            break
        parts.append(sizes.shorten(text, left, "/history"))
        left = left - sizes.tokens(parts[-1]) - 1
        through = turn.number
    content = [text_block("\n".join(parts)), text_block(instruction)]
    request = Request([text_block(system)], [], [{"role": "user", "content": content}], max_tokens)
    return request, int(view.scale * sizes.tokens(system + request.text)), through


def digest(view: View, old: list[Turn]) -> str:
    """The earlier summary, and a line for each of the latest turns."""
    room = Room.of(view).summary
    earlier = sizes.shorten(view.summary.text, room // 2, "/history") if view.summary else ""
    lines = [
        f"Turn {turn.number}: "
        + " | ".join(text_of(b)[:200] for b in turn.assistant if text_of(b))[:400]
        for turn in reversed(old[1:])
    ]
    turns = sizes.listed(lines, room - sizes.tokens(earlier) - 80, "see /history")
    return f"{earlier}\n\nNo summary could be made of these turns, latest first:\n{turns}".strip()


def last_steps(view: View, turns: list[Turn]) -> str:
    """The calls of these turns with the start of their results, and any thinking that was shown."""
    steps: list[str] = []
    for turn in reversed(turns):
        steps += filter(None, (block.get("thinking", "")[:STEP_CHARS] for block in turn.reply))
        for call in turn.calls:
            if (result := turn.results.get(call["id"])) and not result.event.error:
                shown = textwrap.indent(result.event.text[:STEP_CHARS].rstrip(), "    ")
                cut = " …" * (len(result.event.text) > STEP_CHARS)
                steps.append(f"{text_of(call)[:200]}\n{shown}{cut}")
    listed = sizes.listed(list(dict.fromkeys(steps)), Room.of(view).summary, "see its transcript")
    return f"It wrote no result. Its last steps, latest first:\n{listed}" if steps else ""


def _instruction(view: View, settings: Compression) -> str:
    words = Room.of(view).summary // 4
    return prompt("summary", words=words, keep=settings.summary_instructions)
