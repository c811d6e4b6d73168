"""The settings of a request to Anthropic's API, and which Claude models take which."""

import re

from jitney.agents.blocks import Json
from jitney.agents.models.model import Model
from jitney.errors import UsageError

EFFORTS = ("low", "medium", "high", "xhigh", "max")
OLD_BEDROCK_VERSION = "bedrock-2023-05-31"
_OURS = {
    "model": "Name the model in Model(...)",
    "max_tokens": "Use max_output",
    "system": "Use Agent(instructions=...)",
    "tools": "Use Agent(tools=...)",
    "mcp_servers": "Use Agent(mcp=...)",
    "context_management": "Use Agent(compression=...)",
    "compaction": "Use Agent(compression=...)",
    "fallbacks": "Use fallback",
    **dict.fromkeys(("messages", "stream", "cache_control"), "Leave it out"),
}
"""Fields that jitney must control to bound a context and cap its cost, with what to do instead."""
_SAMPLING = ("temperature", "top_p", "top_k")
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


def version(name: str) -> tuple[int, int] | None:
    """(4, 6) for any id of a Claude 4.6, a cloud's too. None if the id does not tell."""
    found = _VERSION.search(name)
    return (int(found[1]), int(found[2] or 0)) if found else None


def needs_old_bedrock_version(name: str, client: object) -> bool:
    """Bedrock serves Claude 4.6 and older only with an API version that the SDK no longer sends."""
    kinds = {kind.__name__.removeprefix("Async") for kind in type(client).__mro__}
    number = version(name)
    return "AnthropicBedrock" in kinds and number is not None and number <= (4, 6)


def request_fields(name: str, model: Model) -> Json:
    """What `effort` and `extra` add to each request. Raises UsageError if it is known to fail."""
    fields = dict(model.extra or {})
    for key in ("output_config", "thinking", "tool_choice"):
        if not isinstance(fields.get(key, {}), dict):
            raise UsageError(f"{key} in extra takes a dict, not {fields[key]!r:.60}.")
    betas = fields.get("betas", [])
    if not (isinstance(betas, list | tuple) and all(isinstance(beta, str) for beta in betas)):
        raise UsageError(f"betas in extra takes a list of names, not {betas!r:.60}.")
    if model.effort is not None:
        fields["output_config"] = fields.get("output_config", {}) | {"effort": model.effort}
    _check_control(fields)
    _check_effort(name, fields.get("output_config", {}).get("effort"))
    _check_thinking(name, fields, model.max_output)
    if version(name) and (sampling := [key for key in _SAMPLING if key in fields]):
        raise UsageError(f"Anthropic's API no longer takes {sampling[0]}. Take it out of extra.")
    return fields


def thinking_budget(fields: Json) -> int:
    """The tokens set aside for thinking, which a reply's `max_tokens` must exceed."""
    return int(fields.get("thinking", {}).get("budget_tokens", 0))


def _check_control(fields: Json) -> None:
    for key, instead in _OURS.items():
        if key in fields:
            raise UsageError(f"extra cannot set {key}, which jitney controls. {instead}.")
    if "format" in fields.get("output_config", {}):
        raise UsageError("extra cannot set the format of every reply. Use Agent(output=...).")
    if fields.get("tool_choice", {}).get("type") in ("any", "tool"):
        raise UsageError("With a forced tool_choice an agent could never answer. Use `auto`.")


def _check_effort(name: str, effort: object) -> None:
    taken = _efforts(name)
    if effort is None or effort in taken:
        return
    if not taken:
        raise UsageError(f"{name} takes no effort. Leave it out, or choose a newer model.")
    raise UsageError(f"{name} takes an effort of {', '.join(taken)}; not {effort!r:.40}.")


def _efforts(name: str) -> tuple[str, ...]:
    number = version(name)
    if number is None or number > (4, 6):
        return EFFORTS
    if number == (4, 6):
        return tuple(effort for effort in EFFORTS if effort != "xhigh")
    return EFFORTS[:3] if number == (4, 5) and "opus" in name else ()


def _check_thinking(name: str, fields: Json, max_output: int) -> None:
    thinking = fields.get("thinking", {})
    number = version(name)
    mode = thinking.get("type")
    budget = thinking.get("budget_tokens")
    if number and number >= (5, 6) and mode not in (None, "adaptive"):
        raise UsageError(f"{name} takes only adaptive thinking. Use effort to have it think less.")
    if number and number < (4, 6) and mode == "adaptive":
        raise UsageError(f"{name} has no adaptive thinking. Use `enabled`, with budget_tokens.")
    is_in_range = isinstance(budget, int) and 1_024 <= budget < max_output
    if (mode == "enabled" or "budget_tokens" in thinking) and not is_in_range:
        raise UsageError(
            f"budget_tokens must be at least 1,024 and below max_output, which is {max_output:,}; "
            f"not {budget!r:.40}."
        )
