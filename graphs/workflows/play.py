"""Working on a run's workflow: finding or making its pass, and what becomes of that afterwards."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.hooks import Hooks
from jitney.errors import JitneyError
from jitney.graphs.agent.runner import Runner
from jitney.graphs.child_runs import ChildCall
from jitney.graphs.execution import Execution
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows import kept_passes
from jitney.graphs.workflows.context import Workflow
from jitney.graphs.workflows.event_loop import between_tasks
from jitney.graphs.workflows.failure import forget_what_failed
from jitney.graphs.workflows.kept_passes import KeptPasses
from jitney.graphs.workflows.passes import Pass
from jitney.graphs.workflows.run_values import store_exact_answer
from jitney.graphs.workflows.scheduler import DryRun, Scheduler
from jitney.memory_store.threads import to_completion


class WorkflowAnswer(NamedTuple):
    """The value that a workflow returned, as JSON."""

    value: Any


async def play(
    runner: Runner, target: Workflow[..., Any], kept: KeptPasses
) -> WorkflowAnswer | Wait:
    """Take the workflow as far as it can go. Raises what its function raises."""
    execution = runner.execution
    record = execution.record
    current = await _kept_pass(execution, target, kept)
    current = current or await record.off_loop(_new_pass, target, execution)
    current.access.deps = execution.deps
    recorded_before = current.history.length
    is_kept = False
    try:
        wait = await Scheduler(current, runner).run()
        if wait and _is_worth_keeping(current, execution, wait):
            version = await record.off_loop(_version, execution, target)
            await between_tasks(partial(kept.keep, execution.run.id, current, version))
            is_kept = True
    finally:
        execution.roots.update(current.agents.definitions)
        if not is_kept:
            await to_completion(between_tasks(current.claims.close))
    if wait:
        return wait
    try:
        plain, exact = _result(current.main)
    except Exception as error:
        await forget_what_failed(error, current.claims, record, recorded_before)
        raise
    await record.off_loop(store_exact_answer, record, execution.run, plain, exact)
    return WorkflowAnswer(plain)


async def definitions(runner: Runner, target: Workflow[..., Any], wanted: str) -> dict[str, Agent]:
    """The workflow's agents by id, as far as the one that is `wanted`. Raises what it raises."""
    return (await _dry_run(runner, target, wanted)).agents.definitions


async def child_calls(runner: Runner, target: Workflow[..., Any]) -> dict[str, ChildCall]:
    """The calls that started the workflow's children, by each child's id."""
    return (await _dry_run(runner, target, "")).history.children.calls


async def _dry_run(runner: Runner, target: Workflow[..., Any], wanted: str) -> Pass:
    execution = replace(runner.execution)  # so that only the copy drains
    record = execution.record
    current = await record.off_loop(_new_pass, target, execution)
    current.access.deps = execution.deps
    try:
        await DryRun(current, Runner(execution, runner.gateway), wanted).run()
        is_missing = wanted and wanted not in current.agents.definitions
        if is_missing and current.main and current.main.done():
            _result(current.main)
    finally:
        await to_completion(between_tasks(current.claims.close))
    return current


def _new_pass(target: Workflow[..., Any], execution: Execution) -> Pass:
    hooks = Hooks(execution.equipment.runtime_hooks).names
    return Pass(target, execution.record, execution.run, hooks)


def _result(main: asyncio.Task[Any] | None) -> Any:
    assert main
    if main.cancelled():
        raise JitneyError("The workflow let a CancelledError out. Catch it where it cancels.")
    return main.result()


async def _kept_pass(
    execution: Execution, target: Workflow[..., Any], kept: KeptPasses
) -> Pass | None:
    """The pass that this process paused last, unless another has worked on the run since."""
    if not (found := kept.take(execution.run.id)):
        return None
    paused, version = found
    record = execution.record
    is_current = False
    try:
        if version == await record.off_loop(_version, execution, target):
            await record.off_loop(paused.history.catch_up, record)
            is_current = True
    finally:
        if not is_current:
            await to_completion(between_tasks(paused.claims.close))
    return paused if is_current else None


def _is_worth_keeping(paused: Pass, execution: Execution, wait: Wait) -> bool:
    """Not if it may hold `deps`, which close at a pause, or waits for agents on other workers."""
    is_long = paused.history.length >= kept_passes.LEAST_ENDINGS
    return is_long and not (paused.access.has_lent_deps or wait.groups or execution.halted)


def _version(execution: Execution, target: Workflow[..., Any]) -> object:
    run = execution.run
    return target, run.created, run.generation, execution.record.history.version()
