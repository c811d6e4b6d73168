"""Between the Messages API's blocks and LangChain's messages."""

import json
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.messages.ai import add_ai_message_chunks

from jitney.agents.blocks import Json
from jitney.agents.models import reasoning
from jitney.agents.models.anthropic import tool_input
from jitney.agents.models.protocol import Reply, Request, Usage
from jitney.agents.tools.schema import tool_name

BYTES_PER_TOKEN = 3
IMAGE_TOKENS = 1600

_STOP_KEYS = (
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "incomplete_details",
    "normalized_finish_reason",
)
# By a part of the provider's word, as LangChain joins the words of several chunks.
_STOPS = {
    "model_context_window_exceeded": ("context_window", "model_length"),
    "max_tokens": ("length", "max_tokens", "max_output_tokens"),
    "refusal": ("refusal", "content_filter", "safety", "guardrail", "recitation", "prohibited"),
}


class Dialect(NamedTuple):
    """How one model's messages differ from the usual."""

    model: str
    has_phases: bool = False
    alternates: bool = False
    """It refuses a message of the user's straight after a tool's, as Mistral's models do."""
    parameters: Callable[[Json], Json] = dict
    """Makes a tool's schema into the one that is sent."""


def tool(spec: Json, dialect: Dialect) -> Json:
    function: Json = {key: spec[key] for key in ("name", "description") if key in spec}
    function["parameters"] = dialect.parameters(spec["input_schema"])
    return {"type": "function", "function": function}


def messages(request: Request, dialect: Dialect) -> list[BaseMessage]:
    """The request's history, without its cache breakpoints or another model's thinking."""
    result: list[BaseMessage] = [SystemMessage(_text(request.system))] if request.system else []
    for message in request.messages:
        blocks = _blocks(message["content"])
        is_reply = message["role"] == "assistant"
        for made in _assistant_turn(blocks, dialect) if is_reply else _user_turn(blocks):
            if dialect.alternates and made.type == "human" and result and result[-1].type == "tool":
                result.append(AIMessage("I have the results."))
            result.append(made)
    return result


def reply(chunks: list[Any], request: Request, dialect: Dialect) -> Reply:
    message = chunks[0]
    if isinstance(message, AIMessageChunk):
        message = add_ai_message_chunks(message, *chunks[1:])
        # From the raw text: LangChain's own parser completes arguments that were cut off.
        calls = [(call, call["args"] or "{}") for call in message.tool_call_chunks]
    else:
        calls = [(call, json.dumps(call["args"])) for call in message.tool_calls]
        calls += [(call, call["args"] or "") for call in message.invalid_tool_calls]
    text = _answer(message)
    content: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    ids: dict[str, str] = {}
    for call, raw in calls:
        # Ids are ours, as servers leave them out, repeat them or put any character in them.
        id, name = f"call_{uuid.uuid4().hex[:24]}", tool_name(call["name"] or "unnamed")
        content.append({"type": "tool_use", "id": id, "name": name, "input": tool_input(raw)})
        if call["id"]:
            ids.setdefault(call["id"], id)
    thinking = reasoning.thinking_blocks(message, dialect.model, ids)
    said = [*(block["thinking"] for block in thinking), *content]
    stop = _stop(message) or ("tool_use" if calls else "end_turn")
    return Reply([*thinking, *content], stop, _usage(message.usage_metadata or {}, request, said))


def _answer(message: AIMessage) -> str:
    """The text of a reply, without the commentary that came before a final answer."""
    blocks = [block for block in message.content if isinstance(block, dict)]
    final = [block.get("text", "") for block in blocks if block.get("phase") == "final_answer"]
    return "\n\n".join(final) or str(message.text)


def _assistant_turn(blocks: list[Json], dialect: Dialect) -> list[BaseMessage]:
    calls = [
        {"id": block["id"], "name": block["name"], "args": block["input"]}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    text = _text(blocks)
    if not (text or calls):
        return []
    if fields := reasoning.original(blocks, dialect.model):
        return [AIMessage(**fields, tool_calls=calls)]
    if not dialect.has_phases:
        return [AIMessage(text, tool_calls=calls)]
    phased = {"type": "text", "text": text, "phase": "commentary" if calls else "final_answer"}
    return [AIMessage([phased] if text else [], tool_calls=calls)]


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(blocks: list[Json]) -> str:
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    return text.encode(errors="replace").decode()  # no SDK can send a lone surrogate


def _user_turn(blocks: list[Json]) -> list[BaseMessage]:
    turn: list[BaseMessage] = []
    rest: list[Json] = []
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        inner = _blocks(block.get("content") or [])
        # Most providers have no flag for an error, and take images only from the user.
        text = ("Error: " if block.get("is_error") else "") + _text(inner)
        status = "error" if block.get("is_error") else "success"
        turn.append(
            ToolMessage(text or "[no text]", tool_call_id=block["tool_use_id"], status=status)
        )
        rest += [part for part in inner if part["type"] == "image"]
    sources = [block["source"] for block in rest if block["type"] == "image"]
    urls = [s.get("url") or f"data:{s['media_type']};base64,{s['data']}" for s in sources]
    images: list[str | Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    text = _text(rest)
    if images:
        caption = {"type": "text", "text": text or "The images of the results above."}
        turn.append(HumanMessage([caption, *images]))
    elif text:
        turn.append(HumanMessage(text))
    return turn


def _stop(message: AIMessage) -> str | None:
    if message.additional_kwargs.get("refusal"):
        return "refusal"
    said = " ".join(str(message.response_metadata.get(key, "")) for key in _STOP_KEYS).lower()
    return next((stop for stop, words in _STOPS.items() if any(w in said for w in words)), None)


def _usage(counted: Any, request: Request, content: list[Any]) -> Usage:
    """What the provider counted. Budgets and the cost cap need an estimate of what it did not."""
    prompt = counted.get("input_tokens")
    prompt = prompt or _estimate([request.system, request.tools, request.messages])
    output = counted.get("output_tokens") or _estimate(content)
    return Usage.from_langchain(counted, prompt, output)


def _estimate(value: object) -> int:
    match value:
        case {"type": "image", "source": _}:
            return IMAGE_TOKENS
        case {"type": "thinking", "thinking": text}:
            return _estimate(text)
        case dict():
            return len(value) + sum(map(_estimate, value.values()))
        case list():
            return 1 + sum(map(_estimate, value))
    return -(-len(str(value).encode(errors="replace")) // BYTES_PER_TOKEN)
