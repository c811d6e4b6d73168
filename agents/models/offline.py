"""The `offline` model: code that answers with passages quoted word for word.

It keeps no state. The id of each call names its step, and each step leads only to a later one:
delegate, then read the findings, or else search; then read the passages; then answer.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from jitney.agents.blocks import Json, text_of
from jitney.agents.models.protocol import Reply, Request
from jitney.agents.search.passages import MAX_LINES, cited, found, gist, quote
from jitney.agents.search.question import label, split
from jitney.agents.tool_output import Span

BRIEF = "Quote the passages that answer this: "
PREFACE = "This is an extractive answer by the offline model: it quotes, and does not explain."
NOTHING = "Nothing was found for this."
UNREAD = "Passages were found, but could not be read whole."
NO_TOOLS = "Nothing was found: the offline model needs the tools search and read."
NO_ROOM = "Nothing can be quoted: the context budget is too small to hold what was read."

_TASK = re.compile(r"<task>(.*)</task>", re.DOTALL)
_BRIEFLY = re.compile(r"\Abriefly\b(?:[^:?.]*:|,)?\s*(?=\S)", re.IGNORECASE)
"""A question that opens with "Briefly," or "Briefly, and so on:" gets a short answer."""
_FIRST_PASSAGE = {"limit": MAX_LINES + 10}
_MESSAGE = re.compile(r"<message>(.*?)</message>", re.DOTALL)


class PlannedCall(NamedTuple):
    """A tool call, made in `step` for one part of the question."""

    step: str
    part: int
    tool: str
    input: Json
    result: str = ""
    failed: bool = False


class Offline:
    """A provider that needs no model: it looks passages up, and quotes them."""

    async def reply(self, request: Request, on_text: Callable[[str], None]) -> Reply:
        on_text("")
        question, rest = _question(request.messages)
        mark = "offline_" + hashlib.sha256(question.encode(errors="replace")).hexdigest()[:8]
        done = _last_calls(request.messages, mark)
        if _wants_summary(request.messages):
            outcome: str | list[PlannedCall] = f"PreviousRun calls ({mark}) are in /history."
        elif len(request.messages) == 1 and mark in rest:  # all was summarised, and would be again
            outcome = f"{PREFACE}\n\n{NO_ROOM}"
        else:
            outcome = _next(question, done, {tool["name"] for tool in request.tools})
        if isinstance(outcome, str):
            on_text(outcome)
            return Reply([{"type": "text", "text": outcome}], "end_turn")
        serials = count(sum(len(_blocks(message)) for message in request.messages))
        blocks = [
            {
                "type": "tool_use",
                "id": f"{mark}_{call.step}_{call.part}_{next(serials)}",
                "name": call.tool,
                "input": call.input,
            }
            for call in outcome
        ]
        return Reply(blocks, "tool_use")

    async def aclose(self) -> None:
        pass


def _next(question: str, done: list[PlannedCall], tools: set[str]) -> str | list[PlannedCall]:
    """The calls that follow those just done, or the answer."""
    question, is_short = _BRIEFLY.subn("", question)
    parts = split(question.removeprefix(BRIEF))
    step = done[0].step if done else ""
    if "read" not in tools or (step in ("", "delegate") and "search" not in tools):
        return f"{PREFACE}\n\n{NO_TOOLS}"
    if not step and "delegate" in tools and not question.startswith(BRIEF):
        tasks = [{"name": label(part), "brief": BRIEF + part} for part in parts]
        return [PlannedCall("delegate", 0, "delegate", {"tasks": tasks})]
    if step in ("", "delegate"):
        paths = (
            re.findall(r"^(/findings/\S+) (?:done|partial)", done[0].result, re.M) if done else []
        )
        if len(paths) == len(parts):
            wanted = [{"path": path, **(_FIRST_PASSAGE if is_short else {})} for path in paths]
            return [PlannedCall("gather", i, "read", read) for i, read in enumerate(wanted)]
        return [PlannedCall("search", i, "search", {"query": part}) for i, part in enumerate(parts)]
    if step == "quote":
        return _answer(parts, done)
    # A lead reads its findings' passages for itself, so that it cites only what it has seen.
    reads = [
        PlannedCall(
            "quote", call.part, "read", {"path": path, "offset": start, "limit": end - start + 1}
        )
        for call in done
        for path, start, end in _passages(call, parts[call.part], is_short=bool(is_short))
    ]
    return reads or _answer(parts, done)


def _passages(call: PlannedCall, part: str, *, is_short: bool) -> list[Span]:
    if call.step == "search":
        return found(call.result)[: 1 if is_short else None]
    return gist(part, call.result) if is_short else cited(call.result)


def _answer(parts: list[str], done: list[PlannedCall]) -> str:
    sections = [PREFACE]
    for index, part in enumerate(parts):
        own = [call for call in done if call.part == index]
        quotes = [quote(_span(call.input), call.result) for call in own if call.step == "quote"]
        sections += [f"## {part}", *(list(filter(None, quotes)) or [_why_nothing(own)])]
    return "\n\n".join(sections)


def _why_nothing(calls: list[PlannedCall]) -> str:
    match calls:
        case [PlannedCall(failed=True) as call, *_]:
            return f"{NOTHING} The {call.tool} failed: {call.result}"
        case [PlannedCall(step="gather") as call]:
            return f"{NOTHING} See {call.input.get('path', '/findings')}."
        case [PlannedCall(step="quote"), *_]:
            return UNREAD
    return NOTHING


def _span(read: Json) -> Span:
    start = read.get("offset", 1)
    return Span(read.get("path", ""), start, start + read.get("limit", 0) - 1)


def _blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _texts(message: Json) -> Iterator[str]:
    return (block["text"] for block in _blocks(message) if block["type"] == "text")


def _question(messages: list[Json]) -> tuple[str, str]:
    """What the user last asked, and all else that the runtime has said."""
    said = [text for message in messages if message["role"] == "user" for text in _texts(message)]
    task = next(filter(None, map(_TASK.search, said)), None)
    rest = "\n".join(said).replace(task[0], "", 1) if task else "\n".join(said)
    asked = [task[1] if task else rest, *_MESSAGE.findall(rest)]
    return asked[-1].strip(), rest


def _wants_summary(messages: list[Json]) -> bool:
    text = _blocks(messages[-1])[-1].get("text", "")
    return "<summary_request>" in _MESSAGE.sub("", _TASK.sub("", text))


def _last_calls(messages: list[Json], mark: str) -> list[PlannedCall]:
    """The calls of the last turn, with their results, if they were made for this question."""
    last = next((m for m in reversed(messages) if m["role"] == "assistant"), {})
    results = {
        block["tool_use_id"]: (text_of(block), bool(block.get("is_error")))
        for message in messages
        for block in _blocks(message)
        if block["type"] == "tool_result"
    }
    return [
        PlannedCall(id[1], int(id[2]), block["name"], block["input"], *results.get(block["id"], ()))
        for block in _blocks(last)
        if (id := re.fullmatch(rf"{mark}_([a-z]+)_(\d+)_\d+", block.get("id", "")))
    ]
