"""Replies as each provider's API streams them."""

import json

from messages_api import aws_event


def sse(*events):
    named = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
    return "".join(f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(named, events, strict=True))


def chat(*deltas):
    """Chat Completions, as OpenAI, DeepSeek and Mistral have it."""
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}} for delta in deltas]
    choices[-1]["finish_reason"] = "tool_calls" if "tool_calls" in deltas[-1] else "stop"
    return sse(*({"id": "c", "model": "m", "choices": [choice]} for choice in choices))


def chat_call(name, arguments="{}", **more):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": "abcdefghi", "function": function, **more}]}


def responses(*items, **ending):
    """OpenAI's Responses API."""
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    events = [{"type": "response.created", "response": response}]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"]}
        begun = item | {key: type(item[key])() for key in ("arguments", "content") if key in item}
        events.append({"type": "response.output_item.added", "item": begun, **at})
        for part in item.get("content", ()):
            at |= {"content_index": 0}
            if "refusal" in part:
                events.append({**part, "type": "response.refusal.done", **at})
                continue
            events.append({"type": "response.output_text.delta", "delta": part["text"], **at})
            events.append({"type": "response.output_text.done", "text": part["text"], **at})
        events.append({"type": "response.output_item.done", "item": item, **at})
    usage = {"input_tokens": 900, "output_tokens": 200, "total_tokens": 1100}
    response = {**response, "status": "completed", "output": items, "usage": usage, **ending}
    return sse(*events, {"type": f"response.{response['status']}", "response": response})


def function_call(name, **arguments):
    call = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": name}
    return {**call, "arguments": json.dumps(arguments)}


def message(text, phase):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{phase}", "role": "assistant", "content": content}
    return {**item, "phase": phase}


def gemini(*parts):
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    return sse({"candidates": [candidate]})


def anthropic(*blocks, stop="end_turn"):
    start = {"type": "message_start", "message": {"content": blocks, "stop_reason": stop}}
    return sse(start, {"type": "message_stop"})


def ollama(**message):
    return {"message": {"role": "assistant", "content": "", **message}, "done": True}


def converse(*blocks, stop="end_turn"):
    """Bedrock's Converse API. A block is a list of deltas, which a call's start may lead."""
    events = [("messageStart", {"role": "assistant"})]
    for index, deltas in enumerate(blocks):
        at = {"contentBlockIndex": index}
        for delta in deltas:
            kind = "start" if "name" in delta.get("toolUse", {}) else "delta"
            events.append((f"contentBlock{kind.title()}", {kind: delta, **at}))
        events.append(("contentBlockStop", at))
    usage = {"inputTokens": 900, "outputTokens": 200, "totalTokens": 1100}
    events += [("messageStop", {"stopReason": stop}), ("metadata", {"usage": usage})]
    return b"".join(aws_event(*event) for event in events)
