"""Runs a program from its top, until it ends or must wait.

One that waits gives up its process, so that it holds nothing that its sub-agents need. When the
wait is over it is run again, and its records answer the calls that it has made.
"""

import asyncio
from typing import Any

from jitney.agents.programs.host import ProgramHost
from jitney.agents.programs.sandbox import Exit, Program, Sandbox
from jitney.agents.tool_output import Output
from jitney.graphs.active import ActiveAgent
from jitney.graphs.execution import Execution
from jitney.graphs.executor import Caller, ToolCall
from jitney.graphs.programs.caller import ProgramCaller, ProgramStopped
from jitney.graphs.waiting import Wait


async def run_program(agent: ActiveAgent, model: Caller, call: ToolCall) -> Output | Wait:
    """The `python` tool. `model` is the caller that made this call."""
    record, limits = agent.record, agent.definition.limits
    caller = ProgramCaller(agent, model, call)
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
    )
    async with agent.execution.program_slots:
        with Sandbox(program) as sandbox:
            error = ""
            try:
                error = (await _drive(sandbox, host, agent.execution)).error
                caller.check_nothing_is_left()
            except ProgramStopped as stopped:
                if isinstance(stopped.outcome, Wait):
                    return stopped.outcome
                error = f"{error}\n{stopped.outcome}".lstrip()
                await caller.withdraw_requests()
    await caller.records.close()
    parts = [sandbox.printed.removesuffix("\n"), *caller.edits]
    if error:
        parts += [error, caller.records.account()]
    return Output("\n".join(filter(None, parts)) or "[It printed nothing.]", error=bool(error))


async def _drive(sandbox: Sandbox, host: ProgramHost, execution: Execution) -> Exit:
    """Answer the program's calls. A run that is stopping does not wait for it to finish."""
    draining, step = asyncio.ensure_future(execution.draining.wait()), sandbox.start()
    try:
        while True:
            either: list[asyncio.Future[Any]] = [step, draining]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            execution.raise_if_draining()
            if isinstance(state := step.result(), Exit):
                return state
            step = sandbox.resume(await host.answer(state))
    finally:
        draining.cancel()
        step.cancel()
