"""Between the Messages API's blocks and LangChain's messages."""

import json
import uuid
from functools import reduce
from typing import Any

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
from jitney.agents.models.integration import Integration
from jitney.agents.models.protocol import Reply, Request, Usage, tool_input
from jitney.agents.models.tariff import UNSTATED, Tariff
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
    "refusal": (
        *("refusal", "content_filter", "safety", "guardrail"),
        *("recitation", "prohibited", "blocklist", "spii"),
    ),
    "error": ("error", "insufficient_system_resource", "malformed"),
}


def tool(spec: Json, integration: Integration) -> Json:
    function: Json = {key: spec[key] for key in ("name", "description") if key in spec}
    function["parameters"] = integration.tool_schema(spec["input_schema"])
    return {"type": "function", "function": function}


def messages(request: Request, integration: Integration) -> list[BaseMessage]:
    """The request's history, without another model's thinking."""
    system = [{"role": "system", "content": request.system}] if request.system else []
    result: list[BaseMessage] = []
    for message in (*system, *request.messages):
        blocks = _blocks(message["content"])
        match message["role"]:
            case "system":
                result.append(SystemMessage(_text(blocks)))
            case "assistant":
                result += _assistant_turn(blocks, integration)
            case _:
                result += _user_turn(blocks)
        # A service that has breakpoints puts one at the last message by itself.
        is_marked = any("cache_control" in block for block in blocks)
        if is_marked and message is not request.messages[-1]:
            result[-1] = integration.with_breakpoint(result[-1])
    return result


def reply(chunks: list[Any], request: Request, model: str) -> Reply:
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
        id = f"call_{uuid.uuid4().hex[:24]}"
        name = tool_name(call["name"] or "unnamed")
        content.append({"type": "tool_use", "id": id, "name": name, "input": tool_input(raw)})
        if call["id"]:
            ids.setdefault(call["id"], id)
    thinking = reasoning.thinking_blocks(message, model, ids)
    said = [*(block["thinking"] for block in thinking), *content]
    stop = early_stop(message) or ("tool_use" if calls else "end_turn")
    usage = _usage(message.usage_metadata or {}, request, said)
    headers = chunks[0].response_metadata.get("headers", {})
    # From each chunk: LangChain joins the words of several, and so garbles a repeated tier.
    with_news = (
        chunk for chunk in reversed(chunks) if chunk.response_metadata or chunk.usage_metadata
    )
    tariff = reduce(Tariff.over, map(Tariff.from_langchain, with_news), UNSTATED)
    return Reply([*thinking, *content], stop, usage, headers, tariff=tariff)


def _answer(message: AIMessage) -> str:
    """The text of a reply, without the commentary that came before a final answer."""
    blocks = [block for block in message.content if isinstance(block, dict)]
    final = [block.get("text", "") for block in blocks if block.get("phase") == "final_answer"]
    return "\n\n".join(final) or str(message.text)


def _assistant_turn(blocks: list[Json], integration: Integration) -> list[BaseMessage]:
    calls = [
        {"id": block["id"], "name": block["name"], "args": block["input"]}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    text = _text(blocks)
    if not (text or calls):
        return []
    if fields := reasoning.original(blocks, integration.name):
        return [AIMessage(**fields, tool_calls=calls)]
    return [integration.plain_reply(text, calls)]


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


def early_stop(message: AIMessage) -> str | None:
    """Why a reply was cut off or refused, as a Messages API stop reason. None if it is whole."""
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
