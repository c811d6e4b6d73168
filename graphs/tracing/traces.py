"""LangSmith traces: a run for each workflow, agent, model call and tool call.

LangChain would trace the loop's nodes, which tell nothing, and a tool's result before any hook has
seen it. So inside an agent its tracing is off, and the runs here are made in its place. Each
function yields None if tracing is off, which a call learns from one context variable.

`langsmith` is imported inside functions, by when LangGraph has loaded it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from jitney.agents.blocks import Json
from jitney.agents.hooks import Hooks
from jitney.agents.models import prices
from jitney.agents.models.protocol import Reply
from jitney.agents.tool_output import Output
from jitney.agents.tools.tool import Tool
from jitney.graphs.agent.finding import read_findings, value_of
from jitney.graphs.execution import Execution
from jitney.graphs.model_calls.call import ModelCall
from jitney.graphs.values.stored import as_json
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.record import Record

if TYPE_CHECKING:
    from langsmith import RunTree

T = TypeVar("T")
WITHHELD = {"withheld": "It may hold text that a hook takes out."}


class _TraceScope(NamedTuple):
    """The workflow, agent or tool call that is being traced."""

    run_id: str
    hooks: Hooks
    context: dict[str, Any]
    """LangSmith's settings for a run under it."""


_scope: ContextVar[_TraceScope | None] = ContextVar("trace", default=None)


class Traced(NamedTuple):
    """An open run."""

    tree: "RunTree"
    shows_text: bool

    def end(self, outputs: Json, error: str | None = None) -> None:
        self.tree.end(outputs=outputs if self.shows_text else dict(WITHHELD), error=error)

    def end_model_call(self, call: ModelCall, reply: Reply) -> None:
        usage = reply.usage
        bill = prices.bill(usage, call.endpoint.price_at(usage.prompt, reply.tariff))
        cached = {"cache_read": usage.cache_read, "cache_creation": usage.cache_write}
        self.tree.metadata["usage_metadata"] = {
            "input_tokens": usage.prompt,
            "output_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
            "input_token_details": cached,
            "total_cost": sum(dollars for _, dollars in bill.values()),
        }
        self.end({"role": "assistant", "content": reply.content, "stop_reason": reply.stop})

    def end_tool_call(self, output: Output) -> None:
        self.end({"output": output.text}, "ToolError" if output.error else None)

    def end_agent(self, record: Record, id: str) -> None:
        """With what it has stored, which has passed the hooks. It blocks."""
        agent = record.agents.get(id)
        if not agent.ended:
            self.end({"status": "paused"})
        elif agent.status == "failed":  # its text may quote an error
            self.end({"status": agent.status}, agent.result.get("cause") or "AgentFailed")
        else:
            self.end({"status": agent.status, "answer": _answer(record, agent)})


@contextmanager
def workflow(execution: Execution, name: str) -> Iterator[Traced | None]:
    """No hook sees a workflow's own data, so with the runtime's hooks it is left out."""
    if not (context := _context_for(execution.run.id)):
        yield None
        return
    hooks = Hooks(execution.equipment.runtime_hooks)
    inputs = [*map(as_json, execution.run.spec.arguments)]
    run = _run(context, name, "chain", {"arguments": inputs}, not hooks.names, _ids(execution))
    with run as traced, _inside(execution.run.id, hooks), off() if hooks.names else nullcontext():
        yield traced


@contextmanager
def agent(
    execution: Execution, state: AgentState, name: str, hooks: Hooks
) -> Iterator[Traced | None]:
    if not (context := _context_for(execution.run.id)):
        yield None
        return
    inputs = {"task": state.task["brief"]}
    ids = _ids(execution) | {"jitney_agent": state.id}
    run = _run(context, name if state.id == LEAD else state.id, "chain", inputs, True, ids)
    with run as traced, _inside(execution.run.id, hooks), off():
        yield traced


@contextmanager
def model_call(call: ModelCall) -> Iterator[Traced | None]:
    if not (scope := _scope.get()):
        yield None
        return
    request = call.request
    (provider, _, model) = call.endpoint.name.partition(":")
    messages = [{"role": "system", "content": request.system}, *request.messages]
    inputs = {"messages": messages, "tools": request.tools}
    about = {"ls_provider": provider, "ls_model_name": model or provider, "purpose": call.purpose}
    # These hooks change what the model wrote, and its replies stay in its history as they came.
    shows_text = not (scope.hooks.has("before_tool") or scope.hooks.has("on_output"))
    run = _run(scope.context, call.endpoint.name, "llm", inputs, shows_text, about)
    with run as traced, off():
        yield traced


@contextmanager
def tool_call(tool: Tool, arguments: Json, hooks: Hooks) -> Iterator[Traced | None]:
    """What the tool's own code traces goes under its run, unless the agent has hooks."""
    if not (scope := _scope.get()) or tool.control == "delegate":  # its sub-agents have runs
        yield None
        return
    # A finding may be written, and read back, before `on_output` has seen it.
    run = _run(scope.context, tool.name, "tool", arguments, not hooks.has("on_output"), {})
    with (
        run as traced,
        _inside(scope.run_id, hooks),
        off() if hooks.names else nullcontext(),
    ):
        yield traced


def users_graph() -> AbstractContextManager[None]:
    """A sub-agent that is a graph traces itself under its run, unless it has hooks."""
    from langsmith import tracing_context

    scope = _scope.get()
    return tracing_context(**scope.context) if scope and not scope.hooks.names else nullcontext()


@contextmanager
def off() -> Iterator[None]:
    """LangChain's runnables and `@traceable` functions make no runs in this block."""
    from langchain_core.tracers.context import tracing_v2_callback_var
    from langsmith import get_tracing_context, tracing_context

    context: Json = get_tracing_context() | {"enabled": False}
    with tracing_context(**context), _set(tracing_v2_callback_var, None):
        yield


def off_for(run_id: str) -> AbstractContextManager[None]:
    """As `off`, but at next to no cost in a run that is not traced."""
    return off() if _context_for(run_id) else nullcontext()


def _context_for(run_id: str) -> dict[str, Any] | None:
    """LangSmith's settings for the next workflow or agent of this run. None if tracing is off."""
    from langchain_core.tracers.context import tracing_v2_callback_var
    from langsmith import get_tracing_context
    from langsmith.utils import tracing_is_enabled

    if (scope := _scope.get()) and scope.run_id == run_id:
        return scope.context
    if scope:  # of another run, whose tool or step has started this one
        _scope.set(None)
    if tracer := tracing_v2_callback_var.get():
        named = {"client": tracer.client, "project_name": tracer.project_name, "tags": tracer.tags}
        return get_tracing_context() | named | {"enabled": True}
    enabled = tracing_is_enabled()
    return get_tracing_context() | {"enabled": enabled} if enabled else None


@contextmanager
def _run(
    context: dict[str, Any],
    name: str,
    kind: Literal["chain", "llm", "tool"],
    inputs: Json,
    shows_text: bool,
    metadata: Json,
) -> Iterator[Traced]:
    """An error is recorded by type alone, as its message may quote what a hook takes out."""
    from langsmith import trace, tracing_context

    inputs = dict(inputs if shows_text else WITHHELD)
    context = context | {"metadata": (context["metadata"] or {}) | metadata}
    run = trace(name, kind, inputs=inputs, exceptions_to_handle=(BaseException,))
    with tracing_context(**context), run as tree:
        try:
            yield Traced(tree, shows_text)
        except BaseException as error:
            tree.end(error=type(error).__name__)
            raise


def _inside(run_id: str, hooks: Hooks) -> AbstractContextManager[None]:
    """The runs that are made in this block go under the one that is open."""
    from langsmith import get_tracing_context

    return _set(_scope, _TraceScope(run_id, hooks, get_tracing_context()))


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _ids(execution: Execution) -> Json:
    run = execution.run
    return {"jitney_run": run.id} | ({"jitney_tenant": run.tenant} if run.tenant else {})


def _answer(record: Record, agent: AgentState) -> Any:
    if agent.result.get("value") is not None:
        return value_of(agent, None)
    return agent.result["text"] if agent.id == LEAD else read_findings(record, [agent])[agent.id]
