import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.trace import SpanKind, StatusCode

from jitney import Agent, Model, Price, ScriptedModel, workflow
from jitney.graphs.tracing import telemetry

call = ScriptedModel.call


@pytest.fixture
def spans(monkeypatch):
    """The global provider can be set only once, so the tracer alone is replaced."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", provider.get_tracer("jitney"))
    monkeypatch.delenv(telemetry.CAPTURE, raising=False)
    return exporter.get_finished_spans


def look(word: str) -> str:
    return "SECRET result \ud800"


def crash() -> str:
    raise ValueError("SECRET error")


def explore(runtime, id="r", tenant=None):
    tasks = [{"name": name, "brief": "SECRET brief"} for name in "ab"]
    script = {
        "lead": [call("delegate", tasks=tasks), "SECRET answer"],
        "a": [call("look", word="SECRET argument"), "SECRET finding"],
        "b": [call("crash")],
    }
    model = Model(ScriptedModel(script), price=Price(1, 1))
    agent = Agent("boss", instructions="SECRET rule", model=model, tools=[look, crash])
    return runtime.run(agent, "SECRET task", id=id, tenant=tenant)


def paths(spans):
    """Each span, as the operations and agents from its root down."""
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        own = f"{span.name.split()[0]}:{span.attributes.get('gen_ai.agent.id', '')}".rstrip(":")
        return f"{path(by_id[span.parent.span_id])} > {own}" if span.parent else own

    return sorted(map(path, spans))


def test_spans_nest_under_the_callers_own(runtime, spans):
    with telemetry._tracer.start_as_current_span("request"):
        explore(runtime)
    lead = "request > invoke_workflow > invoke_agent:lead"
    expected = ["request", "request > invoke_workflow", lead, *[f"{lead} > chat:lead"] * 2]
    for id in "ab":
        sub = f"{lead} > invoke_agent:{id}"
        expected += [sub, f"{sub} > chat:{id}", f"{sub} > chat:{id}", f"{sub} > execute_tool:{id}"]
    assert paths(spans()) == sorted(expected)


def test_the_agents_of_a_workflow_nest_under_its_run(runtime, spans):
    @workflow
    async def both(ctx):
        await ctx.map("m", Agent(model=ScriptedModel(["ok"])), {"a": "A", "b": "B"})

    runtime.run(both)
    chats = [path for path in paths(spans()) if "chat" in path]
    assert chats == [f"invoke_workflow > invoke_agent:m/{id} > chat:m/{id}" for id in "ab"]


def test_spans_follow_the_conventions_and_add_up_to_the_bill(runtime, spans, monkeypatch):
    monkeypatch.setenv(telemetry.CAPTURE, "true")
    run = explore(runtime)
    known = {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}
    assert {key for span in spans() for key in span.attributes} - known == {"error.type"}
    assert {span.attributes["gen_ai.conversation.id"] for span in spans()} == {"r"}
    assert {(span.name, span.kind) for span in spans()} == {
        ("invoke_workflow boss", SpanKind.INTERNAL),
        ("invoke_agent boss", SpanKind.INTERNAL),
        ("chat scripted", SpanKind.CLIENT),
        ("execute_tool look", SpanKind.INTERNAL),
        ("execute_tool crash", SpanKind.INTERNAL),
    }
    usage = [f"gen_ai.usage.{way}_tokens" for way in ("input", "output")]
    tokens = sum(span.attributes.get(key, 0) for span in spans() for key in usage)
    assert tokens / 1e6 == pytest.approx(run.cost)


def test_each_span_has_its_own_runs_tenant(runtime, spans):
    with ThreadPoolExecutor() as threads:
        list(threads.map(partial(explore, runtime), "abc", ["acme", "globex", None]))
    found = Counter(
        (span.attributes["gen_ai.conversation.id"], span.attributes.get("jitney.tenant"))
        for span in spans()
    )
    assert found == {("a", "acme"): 12, ("b", "globex"): 12, ("c", None): 12}


def test_a_provider_has_the_name_that_the_conventions_give_it(spans):
    for provider in telemetry._PROVIDERS:
        with telemetry.span("chat", "m", "r", {"provider.name": provider}):
            pass
    names = {span.attributes["gen_ai.provider.name"] for span in spans()}
    assert "aws.bedrock" in names
    assert names <= {member.value for member in conventions.GenAiProviderNameValues}


def test_failures_are_marked_and_no_text_is_exported(runtime, spans):
    explore(runtime)
    failed = [span for span in spans() if span.status.status_code is StatusCode.ERROR]
    assert [(span.name, span.attributes["error.type"]) for span in failed] == [
        ("execute_tool crash", "ToolError"),
        ("chat scripted", "ModelError"),
        ("invoke_agent boss", "AgentFailed"),
    ]
    assert "SECRET" not in "".join(span.to_json() for span in spans())


def test_text_is_exported_when_asked_for(runtime, spans, monkeypatch):
    monkeypatch.setenv(telemetry.CAPTURE, "SPAN_ONLY")
    explore(runtime)
    last = {span.name: span.attributes for span in spans()}
    chat = last["chat scripted"]
    looked = last["execute_tool look"]
    parts = [{"type": "text", "content": "SECRET answer"}]
    answer = {"role": "assistant", "parts": parts, "finish_reason": "stop"}
    assert json.loads(chat["gen_ai.output.messages"]) == [answer]
    assert "SECRET task" in chat["gen_ai.input.messages"]
    assert "SECRET rule" in chat["gen_ai.system_instructions"]
    assert json.loads(looked["gen_ai.tool.call.arguments"]) == {"word": "SECRET argument"}
    assert json.loads(looked["gen_ai.tool.call.result"]) == "SECRET result \ufffd"
