"""What a provider wants back of its own reply: reasoning items, phases and thought signatures.

The reply is kept in LangChain's form inside a thinking block. So it is journaled with its turn, and
is left out whenever thinking is: after a compression, and for any other model.
"""

import json
from typing import Any

from langchain_core.messages import AIMessage

from jitney.agents.blocks import Json, clean

_PLAIN_TEXT = {"type", "text", "index", "id", "annotations"}
_CALLS = ("function_call", "tool_use", "tool_call", "tool_call_chunk")
_NOT_SENT_BACK = ("tool_calls", "function_call", "refusal", "parsed")
_METADATA = ("model_provider", "output_version")


def thinking_blocks(message: AIMessage, model: str, ids: dict[str, str]) -> list[Json]:
    """One block, or none if text and calls say it all. `ids` has our id for each of the calls'."""
    fields = {k: v for k, v in message.additional_kwargs.items() if v and k not in _NOT_SENT_BACK}
    blocks = [block for block in message.content if isinstance(block, dict)]
    if not fields and all(b.get("type") in _CALLS or b.keys() <= _PLAIN_TEXT for b in blocks):
        return []
    metadata = {k: v for k, v in message.response_metadata.items() if k in _METADATA}
    kept = {"content": message.content, "additional_kwargs": fields, "response_metadata": metadata}
    try:
        json.dumps(kept)
    except (TypeError, ValueError):  # the journal holds only JSON
        return []
    thoughts = [b.get("reasoning") for b in message.content_blocks if b["type"] == "reasoning"]
    text = "\n\n".join(map(str, filter(None, thoughts))) or fields.get("reasoning_content", "")
    return [{"type": "thinking", "thinking": text, "model": model, "message": _with(ids, kept)}]


def original(blocks: list[Json], model: str) -> Json | None:
    """The fields of the message that a reply came as, if `model` made it and they were kept."""
    kept = (block.get("message") for block in blocks if block.get("model") == model)
    found: Json | None = clean(next(kept, None))
    return found


def _with(ids: dict[str, str], value: Any) -> Any:
    if isinstance(value, dict):
        return {ids.get(key, key): _with(ids, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with(ids, item) for item in value]
    return ids.get(value, value) if isinstance(value, str) else value
