"""The way into the graphs: work on a run's lead or workflow, and say how far it got."""

import inspect
import traceback
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from jitney.agents.agent import Agent
from jitney.agents.log import log_traceback
from jitney.agents.tools.function import type_hints
from jitney.graphs import telemetry
from jitney.graphs.finding import cause_of, value_of
from jitney.graphs.replay import Parked, Replay
from jitney.graphs.runner import Runner
from jitney.graphs.values import from_stored
from jitney.graphs.workflow import Context, Workflow
from jitney.memory_store.errors import JitneyError, StoreError
from jitney.memory_store.roster import LEAD


class Outcome(NamedTuple):
    status: str
    reason: str | None = None
    answer: Any = None


async def advance_run(runner: Runner, target: Agent | Workflow[..., Any]) -> Outcome:
    execution = runner.execution
    execution.parked.clear()
    execution.needed.clear()
    arguments = execution.run.spec["arguments"]
    with telemetry.span(
        "invoke_workflow", target.name, execution.run.id, {"workflow.name": target.name}
    ) as span:
        if isinstance(target, Agent):
            outcome = await _lead(runner, target, arguments[0])
        else:
            outcome = await _workflow(runner, target, arguments)
        if outcome and outcome.status == "failed":
            telemetry.mark_failed(span, "RunFailed")
    if outcome:
        return outcome
    if execution.halted:
        return Outcome(execution.halted.status, execution.halted.reason)
    return Outcome("waiting", "It waits for approval.")


async def _lead(runner: Runner, agent: Agent, task: str) -> Outcome | None:
    execution, roster = runner.execution, runner.execution.record.roster
    execution.roots[LEAD] = agent
    before = roster.enrol(LEAD, LEAD, {"brief": task, "agent": agent.name})
    await runner.advance(LEAD)
    lead = roster.get(LEAD)
    if not lead.ended or (execution.halted and lead == before):
        return None
    if lead.status != "done":
        return Outcome("failed", f"The lead ended {lead.status}: {cause_of(lead)}")
    return Outcome("done", answer=value_of(lead, None) if agent.output else lead.result["text"])


async def _workflow(
    runner: Runner, target: Workflow[..., Any], stored: list[Any]
) -> Outcome | None:
    replay, hints = Replay(runner), type_hints(target.function)

    async def body() -> Any:
        names = list(inspect.signature(target.function).parameters)[1:]
        names += names[-1:] * len(stored)  # *args
        arguments = [
            from_stored(v, hints.get(name, Any)) for v, name in zip(stored, names, strict=False)
        ]
        answer = await target.function(Context(replay), *arguments)
        try:
            return answer if isinstance(answer, str) else to_jsonable_python(answer)
        except ValueError as error:
            raise JitneyError(f"What {target.name} returned cannot be stored: {error}") from error

    try:
        return Outcome("done", answer=await replay.play(body))
    except Parked:
        return None
    except StoreError:
        raise
    except Exception as error:
        log_traceback()
        return Outcome("failed", str(error) if isinstance(error, JitneyError) else _describe(error))


def _describe(error: BaseException) -> str:
    """An error of the user's code, with the place where it was raised."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"
