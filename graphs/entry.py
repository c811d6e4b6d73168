"""The way into the graphs: work on a run's lead or workflow, and say how far it got."""

import traceback
from functools import partial
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from jitney.agents.agent import Agent
from jitney.agents.context import events
from jitney.agents.context.journal import Journal
from jitney.errors import JitneyError, StoreError, UsageError
from jitney.graphs import telemetry
from jitney.graphs.execution import Halt
from jitney.graphs.finding import cause_of, value_of
from jitney.graphs.runner import Runner
from jitney.graphs.workflows.context import Context, Workflow, restored_arguments
from jitney.graphs.workflows.dry_run import Rehearsal
from jitney.graphs.workflows.scheduler import Parked, Replay
from jitney.log import log_traceback
from jitney.memory_store.codec import encode
from jitney.memory_store.run.agents import LEAD
from jitney.memory_store.run.record import Record


class Outcome(NamedTuple):
    status: str
    reason: str | None = None
    answer: Any = None


WAITING = Outcome("waiting", "It waits for approval.")


async def advance_run(runner: Runner, target: Agent | Workflow[..., Any]) -> Outcome:
    execution = runner.execution
    execution.parked.clear()
    execution.needed.clear()
    with telemetry.span(
        "invoke_workflow", target.name, execution.run.id, {"workflow.name": target.name}
    ) as span:
        if isinstance(target, Agent):
            outcome = await _lead(runner, target, execution.run.spec["arguments"][0])
        else:
            outcome = await _workflow(runner, target)
        if outcome and outcome.status == "failed":
            telemetry.mark_failed(span, "RunFailed")
    if outcome:
        return outcome
    if execution.halted:
        return Outcome(execution.halted.status, execution.halted.reason)
    return WAITING


async def define(runner: Runner, target: Agent | Workflow[..., Any], id: str) -> None:
    """Have at hand the definition of an agent that another process enrolled."""
    execution, agents = runner.execution, runner.execution.record.agents
    if isinstance(target, Agent):
        execution.roots[LEAD] = target
        return
    while id not in execution.roots and (parent := agents.get(id).parent):
        id = parent
    if id in execution.roots:
        return
    rehearsal, cause = Rehearsal(runner, id), ""
    try:
        await rehearsal.play(partial(_call, target, rehearsal))
    except Parked:
        pass
    except StoreError:
        raise
    except Exception as error:
        cause = f": {_describe(error)}"
    if id not in execution.roots:
        raise UsageError(
            f"On this worker, {target.name} does not come to its agent {id!r}{cause}. Give all "
            "workers the same code, and keep in steps whatever may differ between them."
        )


def give_up(record: Record, id: str, cause: str, status: str = "failed") -> None:
    """End a sub-agent, and those below it, with none of their code or tools touched."""
    with record.scope.write():
        if (member := record.agents.get(id)).ended:
            return
        finding = f"{record.findings.read(member.finding) or ''}\n[{status}: {cause}]\n".lstrip()
        record.findings.write(member.finding, finding)
        Journal(record.journals, id).append(events.Ended(status, cause))
        record.agents.end(id, status, {"cause": cause, "size": len(encode(finding))})
        record.inbox.withdraw(id)
        for child in record.agents.unfinished(id):
            give_up(record, child, "its parent ended", status)


async def _lead(runner: Runner, agent: Agent, task: str) -> Outcome | None:
    execution, agents = runner.execution, runner.execution.record.agents
    execution.roots[LEAD] = agent
    before = agents.enrol(LEAD, LEAD, {"brief": task, "agent": agent.name})
    await runner.advance(LEAD)
    lead = agents.get(LEAD)
    if not lead.ended or (execution.halted and lead == before):
        return None
    if lead.status != "done":
        return Outcome("failed", f"The lead ended {lead.status}: {cause_of(lead)}")
    return Outcome("done", answer=value_of(lead, None) if agent.output else lead.result["text"])


async def _workflow(runner: Runner, target: Workflow[..., Any]) -> Outcome | None:
    replay = Replay(runner)
    try:
        answer = await replay.play(partial(_call, target, replay))
    except Parked:
        return None
    except Halt as halt:
        runner.execution.halt(halt)
        return None
    except StoreError:
        raise
    except Exception as error:
        log_traceback()
        return Outcome("failed", str(error) if isinstance(error, JitneyError) else _describe(error))
    record = runner.execution.record
    if not runner.execution.needed:  # else other workers may still be at them
        record.inbox.withdraw("")
        for id in record.agents.unfinished(""):
            give_up(record, id, "the workflow ended without it", "partial")
    return Outcome("done", answer=answer)


async def _call(target: Workflow[..., Any], replay: Replay) -> Any:
    arguments = restored_arguments(target, replay.execution.run.spec["arguments"])
    answer = await target.function(Context(replay), *arguments)
    try:
        return answer if isinstance(answer, str) else to_jsonable_python(answer)
    except ValueError as error:
        raise JitneyError(f"What {target.name} returned cannot be stored: {error}") from error


def _describe(error: BaseException) -> str:
    """An error of the user's code, with the place where it was raised."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"
