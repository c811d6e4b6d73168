"""OpenTelemetry spans, under the GenAI conventions. Without an SDK they cost next to nothing."""

import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from opentelemetry import trace

from jitney.agents.blocks import Json, clean, text_of
from jitney.agents.models.protocol import Reply, Request

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SCHEMA = "https://opentelemetry.io/schemas/1.41.0"
run_tenant: ContextVar[str | None] = ContextVar("tenant", default=None)
"""Set by the task that works on a run, so that all its spans carry it."""
_tracer = trace.get_tracer("jitney", schema_url=SCHEMA)

# Where the conventions have a word of their own, it must be used.
_PROVIDERS = {
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google_genai": "gcp.gemini",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "tool_use": "tool_call",
}


def span(
    operation: str, name: str, run: str, attributes: Json
) -> AbstractContextManager[trace.Span]:
    lacks_sdk = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if lacks_sdk and isinstance(_tracer, trace.ProxyTracer):
        return nullcontext(trace.INVALID_SPAN)
    return _span(operation, name, run, attributes)


@contextmanager
def _span(operation: str, name: str, run: str, attributes: Json) -> Iterator[trace.Span]:
    """An error is recorded by type alone, as its message may quote a prompt."""
    attributes = {"operation.name": operation, "conversation.id": run, **attributes}
    if provider := attributes.get("provider.name"):
        attributes["provider.name"] = _PROVIDERS.get(provider, provider)
    if operation == "execute_tool":
        attributes["tool.type"] = "function"
    with _tracer.start_as_current_span(
        f"{operation} {name}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={f"gen_ai.{key}": value for key, value in attributes.items()},
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        if tenant := run_tenant.get():
            current.set_attribute("jitney.tenant", tenant)
        try:
            yield current
        except Exception as error:
            mark_failed(current, type(error).__name__)
            raise


def mark_failed(current: trace.Span, kind: str) -> None:
    current.set_attribute("error.type", kind)
    current.set_status(trace.StatusCode.ERROR)


def describe_call(current: trace.Span, request: Request, reply: Reply) -> None:
    if not current.is_recording():
        return
    current.set_attributes(
        {
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.response.finish_reasons": [reply.stop],
            "gen_ai.usage.input_tokens": reply.usage.prompt,
            "gen_ai.usage.output_tokens": reply.usage.output,
            "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": reply.usage.cache_write,
        }
    )
    if _is_content_wanted():
        reason = _FINISH_REASONS.get(reply.stop, reply.stop)
        answer = {"role": "assistant", "parts": _parts(reply.content), "finish_reason": reason}
        asked = [{"role": m["role"], "parts": _parts(m["content"])} for m in request.messages]
        content = {"input.messages": asked, "output.messages": [answer]}
        capture(current, content | {"system_instructions": _parts(request.system)})


def capture(current: trace.Span, content: Json) -> None:
    """Add prompt text to a span, only if the user has asked for it."""
    if _is_content_wanted() and current.is_recording():
        for key, value in content.items():
            current.set_attribute(f"gen_ai.{key}", json.dumps(clean(value), ensure_ascii=False))


def _is_content_wanted() -> bool:
    return os.environ.get(CAPTURE, "").lower() in ("true", "span_only", "span_and_event")


def _parts(blocks: list[Json]) -> list[Json]:
    parts: list[Json] = []
    for block in blocks:
        if block["type"] == "text":
            parts.append({"type": "text", "content": block["text"]})
        elif block["type"] == "tool_use":
            call = {"id": block["id"], "name": block["name"], "arguments": block["input"]}
            parts.append({"type": "tool_call", **call})
        elif block["type"] == "tool_result":
            result = {"id": block["tool_use_id"], "response": text_of(block)}
            parts.append({"type": "tool_call_response", **result})
    return parts
