"""What OpenAI, and the servers that speak its API, need beyond LangChain's defaults."""

import re
import sys
from functools import cache
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.models.reasoning import DETAILS

OWN_HOST = re.compile(r"(\w+\.)?api\.openai\.com")
_BEFORE_REASONING = re.compile(r"(ft:)?(chatgpt|gpt-[34])")
_HAS_PHASES = re.compile(r"gpt-(5\.[3-9]|[6-9])")
_NEEDS_REASONING = re.compile("deepseek|kimi", re.IGNORECASE)


def speaks_openai(model: Any) -> bool:
    base = sys.modules.get("langchain_openai.chat_models.base")  # not imported for other models
    return base is not None and isinstance(model, base.BaseChatOpenAI)


def adapted(model: Any, timeout: float) -> Any:
    """A copy of the chat model. A setting that its maker chose stays."""
    defaults: Json = {"stream_chunk_timeout": timeout}  # LangChain's would end a long thought
    if _prefers_responses(model):
        # OpenAI then stores nothing: its reasoning comes encrypted, and goes in the journal.
        defaults |= {"use_responses_api": True, "store": False}
        defaults["include"] = ["reasoning.encrypted_content"]
    unset = {name: value for name, value in defaults.items() if name not in model.model_fields_set}
    # LangChain never closes a kept connection, and one that outlives its event loop raises.
    headers = {"Connection": "close", **model.model_kwargs.get("extra_headers", {})}
    unset["model_kwargs"] = {**model.model_kwargs, "extra_headers": headers}
    copy = model.model_copy(update=unset)
    chat_class: type = type(model)
    object.__setattr__(copy, "__class__", _keeping_reasoning(chat_class))
    return copy


def has_phases(model: Any) -> bool:
    """It marks each of its messages as commentary or as the final answer, and wants that back."""
    uses_responses = speaks_openai(model) and model.use_responses_api
    return bool(uses_responses and _HAS_PHASES.match(model.model_name))


def _prefers_responses(model: Any) -> bool:
    """OpenAI's reasoning models take tools only through that API, which other servers may lack."""
    from langchain_openai import ChatOpenAI

    client = model.root_async_client if isinstance(model, ChatOpenAI) else None
    is_own = client is not None and OWN_HOST.fullmatch(client.base_url.host)
    reasons = (model.profile or {}).get("reasoning_output", True)
    is_old = _BEFORE_REASONING.match(model.model_name)
    return bool(is_own and reasons and not is_old and model.use_responses_api is not False)


@cache
def _keeping_reasoning(chat_class: type) -> type:
    return type(chat_class.__name__, (_KeepsReasoning, chat_class), {"__module__": __name__})


class _KeepsReasoning:
    """Carries `reasoning_content`, `reasoning_details` and Gemini's `extra_content`, both ways.

    LangChain drops them, and has no setting for it. Its own packages override these two methods.
    """

    __slots__ = ()

    def _convert_chunk_to_generation_chunk(self, chunk: Json, *args: Any, **kwargs: Any) -> Any:
        parent: Any = super()
        made = parent._convert_chunk_to_generation_chunk(chunk, *args, **kwargs)
        if made and chunk.get("choices"):
            delta, fields = chunk["choices"][0]["delta"], made.message.additional_kwargs
            if thought := delta.get("reasoning_content"):
                fields["reasoning_content"] = thought
            if details := delta.get("reasoning_details"):
                fields[DETAILS] = [details]
            for call in delta.get("tool_calls") or ():
                if call.get("extra_content") and call.get("id"):
                    fields.setdefault("extra_content", {})[call["id"]] = call["extra_content"]
        return made

    def _get_request_payload(self: Any, messages: list[Any], **kwargs: Any) -> Json:
        parent: Any = super()
        payload: Json = parent._get_request_payload(messages, **kwargs)
        # These refuse a turn with no reasoning, as one is that was compressed or is another's.
        blank = " " if _NEEDS_REASONING.search(self.model_name) else None
        replies = [message for message in messages if message.type == "ai"]
        sent = [each for each in payload.get("messages", ()) if each["role"] == "assistant"]
        for reply, each in zip(replies, sent, strict=False):
            if thought := reply.additional_kwargs.get("reasoning_content", blank):
                each["reasoning_content"] = thought
            if details := reply.additional_kwargs.get("reasoning_details"):
                each["reasoning_details"] = details
            signed = reply.additional_kwargs.get("extra_content", {})
            for call in each.get("tool_calls", ()):
                if call["id"] in signed:
                    call["extra_content"] = signed[call["id"]]
        return payload
