"""What a provider wants back of its own reply: reasoning items, phases and thought signatures.

The reply is kept in LangChain's form inside a thinking block. So it is journaled with its turn, and
is left out whenever thinking is: after a compression, and for any other model.
"""

import json
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

from jitney.agents.blocks import Json, clean

if TYPE_CHECKING:
    from langchain_core.messages import AIMessage

DETAILS = "streamed_reasoning_details"
"""OpenRouter's `reasoning_details`, a list for each chunk: LangChain would garble a flat one."""
_PLAIN_TEXT = {"type", "text", "index", "id", "annotations"}
_CALLS = ("function_call", "tool_use", "tool_call", "tool_call_chunk")
_NOT_SENT_BACK = ("tool_calls", "function_call", "refusal", "parsed")
_METADATA = ("model_provider", "output_version")


def thinking_blocks(message: "AIMessage", model: str, ids: dict[str, str]) -> list[Json]:
    """One block, or none if text and calls say it all. `ids` has our id for each of the calls'."""
    fields = {k: v for k, v in message.additional_kwargs.items() if v and k not in _NOT_SENT_BACK}
    if DETAILS in fields:
        fields["reasoning_details"] = _joined(chain.from_iterable(fields.pop(DETAILS)))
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
    if not any(thoughts):
        thoughts = [each.get(_words(each)) for each in fields.get("reasoning_details", ())]
    text = "\n\n".join(map(str, filter(None, thoughts))) or fields.get("reasoning_content", "")
    return [{"type": "thinking", "thinking": text, "model": model, "message": _with(ids, kept)}]


def original(blocks: list[Json], model: str) -> Json | None:
    """The fields of the message that a reply came as, if `model` made it and they were kept."""
    kept = (block.get("message") for block in blocks if block.get("model") == model)
    found: Json | None = clean(next(kept, None))
    return found


def _joined(pieces: Iterable[Json]) -> list[Json]:
    """The details whole, as they were signed. Text comes in pieces, and its signature last."""
    details: list[Json] = []
    for piece in pieces:
        last = details[-1] if details else {}
        key = _words(piece)
        is_same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if key and is_same and not last.get("signature"):
            text = (last.get(key) or "") + (piece.get(key) or "")
            last |= {name: value for name, value in piece.items() if value} | {key: text}
        else:
            details.append(dict(piece))
    return details


def _words(detail: Json) -> str:
    """The field that has its text. An encrypted detail has none."""
    return {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
        detail.get("type", ""), ""
    )


def _with(ids: dict[str, str], value: Any) -> Any:
    if isinstance(value, dict):
        return {ids.get(key, key): _with(ids, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with(ids, item) for item in value]
    return ids.get(value, value) if isinstance(value, str) else value
