"""A model's `effort` and `extra`, as the options of a call to a LangChain chat model."""

from collections.abc import Iterator
from typing import Any

from jitney.agents.blocks import Json
from jitney.agents.models import ollama, openai
from jitney.agents.models.model import Model
from jitney.errors import UsageError

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "default")
"""Every word that some provider takes, for a model whose own are not listed."""
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_HISTORY = ("messages", "input", "contents", "previous_response_id", "conversation")
_OURS = {
    "model": "Name the model in Model(...)",
    "tools": "Use Agent(tools=...)",
    "num_ctx": "Use window",
    **dict.fromkeys((*_OUTPUT_LIMITS, "maxOutputTokens"), "Use max_output"),
    **dict.fromkeys((*_HISTORY, "stream", "stream_options", "n", "candidateCount"), "Leave it out"),
}
"""Fields that jitney must control to bound a context and cap its cost, with what to do instead."""
_SECTIONS = ("options", "generationConfig", "generation_config")
"""Where Ollama and Gemini keep the settings that others have at the top."""
_STANDARD_PRICE = ("auto", "default", "flex", "on_demand", "standard")


def call_options(name: str, chat_model: Any, model: Model) -> Json:
    """Raises UsageError for a setting that the model `name` is known not to take."""
    _check_control(model)
    options = _extra(name, chat_model, model.extra) if model.extra else {}
    if model.effort is None:
        return options
    provider, taken = name.partition(":")[0], _efforts(name, chat_model)
    if not taken:
        raise UsageError(f"{name} takes no effort. Leave it out, or choose a model that does.")
    if model.effort not in taken:
        raise UsageError(f"{name} takes an effort of {', '.join(taken)}; not {model.effort!r:.40}.")
    if provider == "ollama":
        return {**options, "reasoning": model.effort != "none" and model.effort}
    body = options.get("extra_body", {})
    if isinstance(reasoning := body.get("reasoning", getattr(chat_model, "reasoning", None)), dict):
        # This would take the place of a separate effort.
        return {
            **options,
            "extra_body": {**body, "reasoning": reasoning | {"effort": model.effort}},
        }
    return {**options, "reasoning_effort": model.effort}


def _efforts(name: str, chat_model: Any) -> tuple[str, ...]:
    provider, profile = name.partition(":")[0], chat_model.profile or {}
    if provider == "ollama":
        return ollama.EFFORTS
    if levels := profile.get("reasoning_effort_levels"):
        return tuple(levels)
    has_field = "reasoning_effort" in type(chat_model).model_fields
    # LangChain ignores an effort that it does not list for Bedrock. Gemini 2 takes only a budget.
    has_none = provider == "bedrock" or name.startswith("google_genai:gemini-2")
    return _EFFORTS if has_field and profile.get("reasoning_output", True) and not has_none else ()


def _extra(name: str, chat_model: Any, extra: Json) -> Json:
    """The options by which this chat model adds fields to the body of its request."""
    provider = name.partition(":")[0]
    if openai.speaks_openai(chat_model) or provider == "groq":
        return {"extra_body": {**(getattr(chat_model, "extra_body", None) or {}), **extra}}
    match provider:
        case "bedrock":
            return {"additional_model_request_fields": extra}
        case "google_genai":
            return {"http_options": {"extra_body": extra}}
        case "mistralai":
            return extra
        case "ollama":
            return ollama.call_options(extra)
    raise UsageError(f"{name} takes no extra. Give those settings to its LangChain class instead.")


def _check_control(model: Model) -> None:
    for key, value in _fields(model.extra or {}):
        if key in _OURS:
            raise UsageError(f"extra cannot set {key}, which jitney controls. {_OURS[key]}.")
        if key in ("service_tier", "serviceTier") and not (value in _STANDARD_PRICE or model.price):
            raise UsageError(
                f"{key}={value!r:.40} may cost more than the listed price, so the cap would not "
                "hold. Give its price: Model(price=...)."
            )


def _fields(extra: Json) -> Iterator[tuple[str, object]]:
    yield from extra.items()
    for section in extra.keys() & _SECTIONS:
        if not isinstance(extra[section], dict):
            raise UsageError(f"{section} in extra takes a dict, not {extra[section]!r:.60}.")
        yield from extra[section].items()
