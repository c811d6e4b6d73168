"""The way into the graphs: work on a run's lead or workflow, and say how far it got."""

import asyncio
import sys
import time
import traceback
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.redaction import without_secrets
from jitney.errors import JitneyError, StoreError, UsageError
from jitney.graphs.agent.finding import value_of
from jitney.graphs.agent.lifecycle import NOT_AWAITED, Verdict, end_agent
from jitney.graphs.agent.runner import Runner
from jitney.graphs.child_runs import awaiting_children
from jitney.graphs.execution import leave_graph
from jitney.graphs.model_calls.batches.batcher import Batcher
from jitney.graphs.model_calls.caps import announce_halt
from jitney.graphs.tracing import telemetry, traces
from jitney.graphs.waiting import Pause, Wait, earliest
from jitney.graphs.workflows.context import Workflow
from jitney.graphs.workflows.kept_passes import KeptPasses
from jitney.graphs.workflows.play import definitions, play
from jitney.log import log_traceback
from jitney.memory_store.run.agents import LEAD, NewAgent
from jitney.memory_store.run.batches import Rest
from jitney.memory_store.run.record import Record


class Outcome(NamedTuple):
    """A run's next status."""

    status: str
    reason: str | None = None
    answer: Any = None
    wake_at: float | None = None


def paused(record: Record, pause: Pause) -> Outcome:
    """How a run stands while it has no owner. It blocks."""
    if pause.look is not None:
        return _waiting_for_batches(record, pause)
    if pause.needs_children:
        status, reason, wake_at = awaiting_children(record, pause)
        return Outcome(status, reason, None, wake_at)
    if pause.until is None:
        return Outcome("waiting", f"It waits for {record.inbox.awaited()}.")
    until = time.strftime("until %Y-%m-%d %H:%M:%S UTC", time.gmtime(pause.until))
    if pause.needs_answer:
        return Outcome(
            "waiting", f"It waits for {record.inbox.awaited()}, {until}.", None, pause.until
        )
    return Outcome("queued", f"It sleeps {until}.", None, pause.until)


def _waiting_for_batches(record: Record, pause: Pause) -> Outcome:
    awaited = record.batches.workload()
    until = pause.until
    if pause.needs_children:
        status, reason, until = awaiting_children(record, replace(pause, look=None))
        if status == "stopped":
            return Outcome(status, reason)
        reason = f"{reason} It also waits for {awaited}."
    elif pause.needs_answer:
        status = "waiting"
        reason = f"It waits for {record.inbox.awaited()}, and for {awaited}."
    else:
        status = "queued"
        reason = f"It waits for {awaited}."
    record.batches.rest(Rest(until))
    return Outcome(status, reason, None, earliest([until, pause.look]))


async def advance_run(
    runner: Runner, target: Agent | Workflow[..., Any], kept: KeptPasses
) -> Outcome | Wait:
    """One pass, or more as batches answer. The run's owner decides what becomes of a Wait."""
    execution = runner.execution
    work = Batcher(execution).around(partial(_advance_run, runner, target, kept))
    # A task of its own, as the caller may be a node of a graph, or another workflow.
    result = await asyncio.create_task(work)
    if isinstance(result, Wait) and execution.halted:
        record = execution.record
        reason = await record.off_loop(announce_halt, record, execution.halted)
        return Outcome(execution.halted.status, reason)
    return result


async def define(runner: Runner, target: Agent | Workflow[..., Any], id: str) -> None:
    """Have at hand the definition of an agent that another process enrolled."""
    execution = runner.execution
    record = runner.execution.record
    if isinstance(target, Agent):
        execution.roots[LEAD] = target
        return
    while (
        id not in execution.roots and (state := await record.off_loop(record.agents.get, id)).parent
    ):
        id = state.parent
    if id in execution.roots:
        return
    cause = ""
    try:
        execution.roots.update(await definitions(runner, target, id))
    except StoreError:
        raise
    except Exception as error:
        cause = f": {_describe(error)}"
    if id not in execution.roots:
        raise UsageError(
            f"On this worker, {target.name} does not come to its agent {id!r}{cause}. Give all "
            "workers the same code, and keep in steps whatever may differ between them."
        )


def close_workflow(record: Record) -> None:
    """End what a workflow that is done has left open. It blocks."""
    record.approvals.withdraw_all("")
    for agent in record.agents.unfinished(""):
        end_agent(record, agent, Verdict("partial", NOT_AWAITED))


async def _advance_run(
    runner: Runner, target: Agent | Workflow[..., Any], kept: KeptPasses
) -> Outcome | Wait:
    execution = runner.execution
    attributes = {"workflow.name": target.name}
    leave_graph()
    telemetry.run_tenant.set(execution.run.tenant)
    if not execution.halted:
        execution.draining.clear()
    with telemetry.span("invoke_workflow", target.name, execution.run.id, attributes) as span:
        if isinstance(target, Agent):
            result = await _lead(runner, target)
        else:
            result = await _traced_workflow(runner, target, kept)
        if isinstance(result, Outcome) and result.status == "failed":
            telemetry.mark_failed(span, "RunFailed")
    return result


async def _lead(runner: Runner, agent: Agent) -> Outcome | Wait:
    execution = runner.execution
    record = runner.execution.record
    execution.roots[LEAD] = agent
    if not execution.run.agents:
        task = {"brief": execution.run.spec.arguments[0], "agent": agent.name}
        await record.off_loop(record.agents.enrol, [NewAgent(LEAD, LEAD, task)])
    if isinstance(result := await runner.advance(LEAD), Wait):
        return result
    lead = await record.off_loop(record.agents.get, LEAD)
    if lead.status != "done":
        return Outcome("failed", f"The lead ended {lead.status}: {lead.cause}")
    return Outcome("done", answer=value_of(lead, None) if agent.output else lead.result["text"])


async def _traced_workflow(
    runner: Runner, target: Workflow[..., Any], kept: KeptPasses
) -> Outcome | Wait:
    with traces.workflow(runner.execution, target.name) as traced:
        result = await _workflow(runner, target, kept)
        if traced and isinstance(result, Wait):
            traced.end({"status": "paused"})
        elif traced and isinstance(result, Outcome):
            error = "RunFailed" if result.status == "failed" else None
            traced.end({"status": result.status, "answer": result.answer}, error)
        return result


async def _workflow(runner: Runner, target: Workflow[..., Any], kept: KeptPasses) -> Outcome | Wait:
    try:
        result = await play(runner, target, kept)
    except StoreError:
        raise
    except Exception as error:
        log_traceback()
        is_ours = isinstance(error, JitneyError)
        return Outcome("failed", without_secrets(str(error)) if is_ours else _describe(error))
    return result if isinstance(result, Wait) else Outcome("done", answer=result.value)


def _describe(error: BaseException) -> str:
    """An error of the user's code, with the last place that is neither Python's nor jitney's."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "jitney" and package not in sys.stdlib_module_names:
            where = f" ({frame.f_code.co_filename}:{line})"
    advice = ""
    if isinstance(error, RuntimeError) and "different event loop" in str(error):
        advice = (
            ". Each pass has an event loop of its own, so use a shared lock only inside a step."
        )
    return f"{type(error).__name__}: {without_secrets(str(error))}{where}{advice}"
