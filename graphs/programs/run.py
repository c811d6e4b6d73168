"""Runs a program from its top, until it ends or must wait.

One that waits gives up its sandbox, so that it holds nothing that its sub-agents need. When the
wait is over it is run again, and its records answer the calls that it has made.
"""

import asyncio
from typing import Any

from jitney.agents.files.tree import Tree
from jitney.agents.programs.host_calls import ProgramHost
from jitney.agents.programs.sandbox import Exit, Program, Sandbox
from jitney.agents.tool_output import Output
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import Caller, ToolCall
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.execution import Execution
from jitney.graphs.programs.caller import OutOfOrder, ProgramCaller, ProgramStopped
from jitney.graphs.waiting import Wait


async def run_program(
    agent: ActiveAgent, tools: AgentTools, model: Caller, call: ToolCall
) -> Output | Wait:
    """The `python` tool. `model` is the caller that made this call."""
    caller = ProgramCaller(agent, tools, model, call)
    async with agent.execution.program_slots:
        printed, error, stopped = await _run(agent, tools.tree, caller, call)
        if isinstance(stopped, OutOfOrder):
            from jitney.graphs.programs.rehearsal import Rehearsal

            await _run(agent, tools.tree, rehearsal := Rehearsal(agent, tools, model, call), call)
            if rehearsal.has_passed:
                caller = ProgramCaller(agent, tools, model, call, in_any_order=True)
                printed, error, stopped = await _run(agent, tools.tree, caller, call)
    if stopped:
        if isinstance(stopped.outcome, Wait):
            return stopped.outcome
        error = f"{error}\n{stopped.outcome}".lstrip()
        await caller.withdraw_requests()
    await caller.records.close()
    parts = [printed, *caller.notes]
    if error:
        parts += [error, caller.records.account()]
    return Output("\n".join(filter(None, parts)) or "[It printed nothing.]", error=bool(error))


async def _run(
    agent: ActiveAgent, tree: Tree, caller: ProgramCaller, call: ToolCall
) -> tuple[str, str, ProgramStopped | None]:
    """One run from the top: what the program printed, its error, and why it was stopped."""
    record = agent.record
    limits = agent.definition.limits
    workspace = tree.workspace
    host = ProgramHost(caller.toolbox, caller.call)
    reply = await record.off_loop(record.journals.at, agent.id, agent.view.turns[-1].seq)
    assert reply
    program = Program(
        call.arguments["code"],
        host.functions,
        limits.python_seconds,
        limits.python_megabytes,
        seed=agent.origin(call.id),
        clock=reply.time,
        root=str(workspace.root or "") if workspace else "",
        is_writable=not workspace or workspace.writable,
    )
    error = ""
    stopped = None
    async with Sandbox(program) as sandbox:
        try:
            error = (await _drive(sandbox, host, agent.execution)).error
            caller.check_nothing_is_left()
        except ProgramStopped as stop:
            stopped = stop.with_traceback(None)
    return sandbox.printed, error, stopped


async def _drive(sandbox: Sandbox, host: ProgramHost, execution: Execution) -> Exit:
    """Answer the program's requests. A run that is stopping does not wait for it to finish."""
    draining = asyncio.ensure_future(execution.draining.wait())
    step = asyncio.ensure_future(sandbox.start())
    try:
        while True:
            either: list[asyncio.Future[Any]] = [step, draining]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            execution.raise_if_draining()
            if isinstance(state := step.result(), Exit):
                return state
            step = asyncio.ensure_future(sandbox.resume(await host.answer(state)))
    finally:
        draining.cancel()
        if step.cancel():
            await asyncio.wait([step])  # it must let go of the socket before that is closed
