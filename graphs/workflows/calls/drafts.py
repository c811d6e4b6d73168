"""Putting an agent's draft into the workspace, with `ctx.apply`."""

import asyncio
import json
from functools import partial
from typing import TYPE_CHECKING

from jitney.agents.agent import Agent
from jitney.agents.files.applier import Applier
from jitney.agents.files.diff import diff_of
from jitney.errors import JitneyError, Rejected, ToolError, UsageError
from jitney.graphs.agent.drafting import asks_before_applying
from jitney.graphs.agent.finding import Finding
from jitney.graphs.execution import Execution
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.waiting import Wait
from jitney.graphs.workflows.history import History
from jitney.graphs.workflows.work import Done, Work
from jitney.memory_store.run.edits import Signature
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.waits import approval_id
from jitney.memory_store.threads import to_completion

if TYPE_CHECKING:
    from jitney.graphs.agent.runner import Runner
    from jitney.graphs.workflows.calls.agents import AgentSteps


def apply_work(history: History, agents: "AgentSteps", key: str, finding: Finding) -> Work:
    """The work holds for one attempt of the agent, as a retry takes an applied draft back."""
    definition, attempts = _drafter(agents, key, finding)
    arguments = history.kept_arguments(key, fingerprint([finding.agent, attempts]))
    ending = history.ending("step", key, arguments)
    generation = ending.generation if ending else history.generation
    origin = history.origin(key, arguments)
    asking = approval_id(json.dumps([origin, generation]))

    async def do(runner: "Runner") -> Done | Wait:
        execution = runner.execution
        if "write" not in execution.equipment.access.allow:
            raise UsageError(f"{key!r} changes the workspace. Run with allow=['write'].")
        try:
            if not await _is_approved(execution, key, asking, origin, finding.agent, definition):
                return Wait(frozenset([asking]))
            work = asyncio.to_thread(_apply, execution, origin, finding.agent)
            return Done(await to_completion(work))
        except ToolError as error:
            raise JitneyError(f"{key!r} cannot be applied. {error}") from error

    def withdraw(record: Record) -> None:
        record.approvals.withdraw(asking)

    return Work("step", key, arguments, generation, ending, do, withdraw=withdraw)


def _drafter(agents: "AgentSteps", key: str, finding: Finding) -> tuple[Agent, int]:
    if not isinstance(finding, Finding):
        raise UsageError(f"{key!r} takes the finding of an agent, not {finding!r:.60}.")
    if finding.agent not in agents.known.drafters:
        raise UsageError(f"{finding.agent} has no draft to apply. Give its Agent draft=True.")
    if finding.status != "done":
        raise UsageError(
            f"{finding.agent} is {finding.status} ({finding.cause}), so its draft is not applied. "
            "Apply only a finding whose status is 'done'."
        )
    return agents.known.drafters[finding.agent]


async def _is_approved(
    execution: Execution, key: str, id: str, origin: str, agent: str, definition: Agent
) -> bool:
    """False while a person has yet to decide. Raises Rejected."""
    record = execution.record
    is_asked = id in await record.off_loop(record.approvals.asked_by, "")
    if not (is_asked or asks_before_applying(definition)):
        return True
    if await record.off_loop(record.applications.get, origin):  # it was approved, and has begun
        return True
    edits = await record.off_loop(record.drafts.of(agent).read)
    if not edits:
        return True
    if not is_asked:  # nobody is asked about a draft that cannot be applied
        await asyncio.to_thread(Applier(record, execution.equipment.files.tree()).plan, edits)
    diff = await asyncio.to_thread(diff_of, edits, names_binary=True)
    hooks = execution.equipment.hooks(definition)
    diff = await hooks.on_input(diff, execution.tool_context(agent, origin))
    ask = partial(record.approvals.ask, key=key, diff=diff)
    decision = await record.off_loop(ask, id, "", f"Apply the changes of {agent}?")
    if decision and not decision.approved:
        raise Rejected(
            f"{key!r} was rejected" + (f": {decision.reason}" if decision.reason else ".")
        )
    return decision is not None


def _apply(execution: Execution, origin: str, agent: str) -> list[str]:
    record = execution.record
    applier = Applier(record, execution.equipment.files.tree())
    return applier.apply(origin, record.drafts.of(agent).read, Signature(author=agent))
