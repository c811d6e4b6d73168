"""Keeping an earlier run's finding, where an agent would be shown just what was shown then."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

from jitney.agents import sizes
from jitney.agents.agent import Agent, sub_agent_of
from jitney.agents.context import events
from jitney.agents.evidence.changes import changed_rules
from jitney.agents.evidence.recorded import Evidence, without_finding
from jitney.agents.output import Misfit, valid_json
from jitney.agents.prompts import notice
from jitney.agents.tools.control import DELEGATE
from jitney.errors import UsageError
from jitney.graphs.active import ActiveAgent
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.reuse.recheck import PRIVATE, WRITING, difference, stored_path
from jitney.graphs.workflows.inputs import INDEX
from jitney.log import log
from jitney.memory_store.codec import encode
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.record import Record

BRIEFS = "earlier-briefs.md"
LIST_TOKENS = 600
AT_ONCE = 8


class _RunAgain(Exception):
    """The message says why."""


@dataclass
class _Work:
    """All that an agent left. It is read once, so that what is copied is what was checked."""

    member: AgentState
    journal: list[StoredEvent]
    notes: dict[str, str]
    finding: str
    children: list["_Work"]


async def reuse(agent: ActiveAgent, earlier: PreviousRun) -> bool:
    """End an agent that has not begun with its counterpart's work, if that still holds."""
    old = earlier.counterpart(agent.member)
    if old is None or agent.journal.cursor:
        return False
    try:
        work = _load(earlier, old)
        if work.children and old.id != agent.id:
            raise _RunAgain("the paths of its sub-agents' findings would differ")
        await _verify(agent, agent.definition, work, work)
        _verify_references(agent, work)
        with agent.record.scope.write():
            for each, member in list(_enrol(agent, work, agent.member)):
                _copy(each, agent.record, member, earlier.run.id)
    except _RunAgain as why:
        log.info("not reused", agent=agent.id, why=str(why))
        return False
    log.info("agent reused", agent=agent.id)
    return True


async def offer(lead: ActiveAgent, earlier: PreviousRun) -> str:
    """The lead's reference to the earlier briefs. No word of it is a sub-agent's."""
    members, slots = earlier.children[LEAD], asyncio.Semaphore(AT_ONCE)

    async def state(member: AgentState) -> str:
        async with slots:
            try:
                work = _load(earlier, member)
                definition = sub_agent_of(lead.definition, member.task.get("agent"))
                await _verify(lead, definition, work, work)
            except (_RunAgain, UsageError):
                return "would run again"
            return "holds"

    if not members or DELEGATE not in lead.toolbox.tools:
        return ""
    states = dict(
        zip((m.id for m in members), await asyncio.gather(*map(state, members)), strict=True)
    )
    briefs = (f"## {m.id} ({states[m.id]})\n\n{m.task['brief']}\n" for m in members)
    lead.record.notes(LEAD).write(BRIEFS, "\n".join(briefs))
    lines = [f"{id}: {states[id]}" for id in sorted(states, key=lambda id: states[id] == "holds")]
    index = sizes.listed(lines, LIST_TOKENS, f"grep ^## /notes/{BRIEFS}")
    return notice("earlier", path=f"/notes/{BRIEFS}", index=index)


def _load(earlier: PreviousRun, member: AgentState) -> _Work:
    record = earlier.record
    if member.status != "done":
        raise _RunAgain(f"{member.id} ended {member.status}")
    work = _Work(
        member,
        list(record.journals.read(member.id)),
        dict(record.notes(member.id).scan()),
        record.findings.read(member.finding) or "",
        [_load(earlier, child) for child in earlier.children[member.id]],
    )
    try:
        is_intact = record.agents.get(member.id) == member
    except UsageError:
        is_intact = False
    if not is_intact:
        raise _RunAgain("the earlier run has been deleted or retried")
    return work


async def _verify(agent: ActiveAgent, definition: Agent, work: _Work, top: _Work) -> None:
    """Raise unless an agent of this definition would be shown what `work` was."""
    execution, evidence = agent.execution, Evidence.of(work.journal)
    equipment = execution.equipment
    tree = equipment.tree(definition, agent.tree.mounts)
    toolbox = equipment.toolbox(definition, tree, await equipment.mcp_tools(definition))
    setup = equipment.setup(definition, toolbox, has_finding=True)
    if any(then != setup for then in evidence.setups):
        raise _RunAgain("its model, instructions, tools or rules differ")
    if definition.output:
        try:
            valid_json(work.member.result["value"], definition.output)
        except Misfit:
            raise _RunAgain("its result no longer fits its type") from None
    if rules := next(changed_rules(evidence, tree), None):
        raise _RunAgain(f"{rules} has changed")
    finding = evidence.finding or f"/findings/{work.member.finding}"
    own = [*PRIVATE, f"{finding}/"]
    if top.children:  # their findings are checked here too, and are not in this run yet
        own.append(f"/findings/{top.member.id}/")
    for number, call in enumerate(evidence.calls):
        if call.tool in definition.builtin_tools:
            path = stored_path(call, tree)
            writes_its_finding = call.tool in WRITING and path.startswith("/findings/")
            if call.tool == DELEGATE or writes_its_finding or f"{path}/".startswith(tuple(own)):
                continue
        context = execution.tool_context(work.member.id, f"{work.member.id}:reuse:{number}")
        if await difference(call, toolbox, context, definition.limits.tool_timeout):
            raise _RunAgain(f"a call of {call.tool:.64} has effects, or gives something else")
    for child in work.children:
        try:
            named = sub_agent_of(definition, child.member.task.get("agent"))
        except UsageError as error:
            raise _RunAgain(str(error)) from None
        await _verify(agent, named, child, top)


def _verify_references(agent: ActiveAgent, work: _Work) -> None:
    evidence, given = Evidence.of(work.journal), dict(agent.record.notes(agent.id).scan())
    paths = [(call.tool in WRITING, stored_path(call, agent.tree)) for call in evidence.calls]
    inputs = ("/notes/inputs/", f"/notes/{INDEX}")
    if (
        agent.member.task.get("inputs", "") != work.member.task.get("inputs", "")
        or not given.items() <= work.notes.items()
        or (given and any(writes and path.startswith(inputs) for writes, path in paths))
    ):
        raise _RunAgain("its inputs differ")
    # The map of the workspace only points the way, unless the agent had nothing else to go by.
    has_looked = any(not (writes or path.startswith(PRIVATE)) for writes, path in paths)
    if not has_looked and evidence.references != without_finding(agent.task().references)[0]:
        raise _RunAgain("its references differ")


def _enrol(
    agent: ActiveAgent, work: _Work, member: AgentState
) -> Iterator[tuple[_Work, AgentState]]:
    """Pair each piece of work with a member of this run."""
    agents = agent.record.agents
    yield work, member
    for child in work.children:
        id = child.member.id
        twin = agents.enrol(f"reused:{id}", id.rpartition("/")[2], child.member.task, member)
        if twin.id != id or agents.count() - 1 > agent.definition.limits.agents:
            raise _RunAgain("the run has no place for its sub-agents")
        yield from _enrol(agent, child, twin)


def _copy(work: _Work, record: Record, member: AgentState, source: str) -> None:
    record.agents.start(member.id)
    for stored in work.journal:
        size = len(encode(events.as_file(events.revive(stored.kind, stored.data))))
        record.journals.append(member.id, stored.seq, stored.kind, stored.data, size)
    for path, text in work.notes.items():
        record.notes(member.id).write(path, text)
    record.findings.write(member.finding, work.finding)
    record.agents.progress(member.id, work.member.turns, work.member.context)
    record.agents.end(member.id, "done", work.member.result | {"reused": source})
