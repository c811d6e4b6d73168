"""Keeping an earlier run's finding, where an agent would be shown just what was shown then."""

import asyncio
from dataclasses import replace

from jitney.agents import sizes
from jitney.agents.agent import Agent, GraphAgent
from jitney.agents.context import events
from jitney.agents.context.journal import to_store
from jitney.agents.evidence.differences import changed_rules
from jitney.agents.evidence.recorded import Evidence
from jitney.agents.files.tree import Tree
from jitney.agents.hooks import Hooks
from jitney.agents.output import Misfit, output_type
from jitney.agents.programs.tools import program_toolbox
from jitney.agents.prompts import notice
from jitney.agents.sub_agents import SubAgentKind, sub_agent_for
from jitney.agents.tools.control import DELEGATE
from jitney.agents.tools.tool import ToolContext
from jitney.errors import ToolError, UsageError
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.inputs import task_of
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.execution import Execution
from jitney.graphs.reuse.previous_run import PreviousRun
from jitney.graphs.reuse.recheck import PRIVATE, WRITING, difference, stored_path
from jitney.graphs.workflows.calls.agent_inputs import INDEX
from jitney.log import log
from jitney.memory_store.run.agents import LEAD, AgentState, AgentWork, NoRoom, slug

BRIEFS = "earlier-briefs.md"
LIST_TOKENS = 600
AT_ONCE = 8


class _RunAgain(Exception):
    """The exception for an agent that cannot be reused. The message says why."""


async def reuse(agent: ActiveAgent, tree: Tree, previous: PreviousRun) -> bool:
    """End an agent that has not begun with its counterpart's work, if that still holds."""
    record = agent.record
    old = previous.counterpart(agent.state)
    if old is None or agent.journal.cursor:
        return False
    try:
        work = await record.off_loop(_load, previous, old)
        if work.children and old.id != agent.id:
            raise _RunAgain("the paths of its sub-agents' findings would differ")
        await _verify(agent.execution, tree, agent.definition, work, work)
        await _verify_references(agent, tree, work)
        limit = agent.definition.limits.agents
        await record.off_loop(record.agents.adopt, agent.state, work, previous.run.id, limit)
    except NoRoom:
        log.info("not reused", agent=agent.id, why="the run has no place for its sub-agents")
        return False
    except _RunAgain as why:
        log.info("not reused", agent=agent.id, why=str(why))
        return False
    log.info("agent reused", agent=agent.id)
    return True


async def offer(lead: ActiveAgent, tools: AgentTools, previous: PreviousRun) -> str:
    """The lead's reference to the earlier briefs. No word of it is a sub-agent's."""
    members = previous.children[LEAD]
    slots = asyncio.Semaphore(AT_ONCE)

    async def standing(state: AgentState) -> str:
        async with slots:
            try:
                work = await lead.record.off_loop(_load, previous, state)
                definition = sub_agent_for(lead.definition, SubAgentKind.of(state.task))
                await _verify(lead.execution, tools.tree, definition, work, work)
            except (_RunAgain, UsageError):
                return "would run again"
            return "holds"

    if not members or not tools.toolbox.delegate:
        return ""
    states = dict(
        zip((m.id for m in members), await asyncio.gather(*map(standing, members)), strict=True)
    )
    briefs = (f"## {m.id} ({states[m.id]})\n\n{m.task['brief']}\n" for m in members)
    await lead.record.off_loop(lead.record.notes(LEAD).write, BRIEFS, "\n".join(briefs))
    lines = [f"{id}: {states[id]}" for id in sorted(states, key=lambda id: states[id] == "holds")]
    index = sizes.listed(lines, LIST_TOKENS, f"grep ^## /notes/{BRIEFS}")
    return notice("earlier", path=f"/notes/{BRIEFS}", index=index)


def _load(previous: PreviousRun, state: AgentState) -> AgentWork:
    """It is read once, so that what is copied is what was checked."""
    record = previous.record
    if state.status != "done":
        raise _RunAgain(f"{state.id} ended {state.status}")
    if record.journals.last(state.id, events.Messaged.kind):
        raise _RunAgain(f"{state.id} was sent a message, so it answers more than its brief")
    work = AgentWork(
        state,
        [
            to_store(events.revive(stored.kind, stored.data), state.id, stored.seq)
            for stored in record.journals.read(state.id)
        ],
        dict(record.notes(state.id).scan()),
        record.findings.read(state.finding) or "",
        [_load(previous, child) for child in previous.children[state.id]],
    )
    try:
        is_intact = record.agents.get(state.id) == state
    except UsageError:
        is_intact = False
    if not is_intact:
        raise _RunAgain("the earlier run has been deleted or retried")
    return work


async def _verify(
    execution: Execution, above: Tree, definition: Agent, work: AgentWork, top: AgentWork
) -> None:
    """Raise unless an agent of this definition would be shown what `work` was."""
    if isinstance(definition, GraphAgent):
        raise _RunAgain("it is a graph, and what it looked at is not known")
    if definition.check:
        raise _RunAgain("it has a check, and what that looked at is not known")
    evidence = Evidence.of(work.journal)
    equipment = execution.equipment
    stored = {root: m for root, m in above.mounts.items() if not root.startswith("/skills/")}
    tree = equipment.files.tree(definition.skills, stored, definition.allow)
    if above.workspace and above.workspace.draft:
        tree = tree.through(above.workspace.draft, above.workspace.writable)
    mcp_tools = await equipment.toolboxes.mcp_tools(definition)
    toolbox = equipment.toolboxes.of(definition, tree, mcp_tools)
    setup = equipment.setup(definition, toolbox, has_finding=True)
    hooks = equipment.hooks(definition)
    context = execution.tool_context(work.state.id, "reuse")
    setup = replace(setup, rules=await hooks.on_input(setup.rules, context))
    if not evidence.is_comparable or any(then != setup for then in evidence.setups):
        raise _RunAgain("its model, instructions, tools, rules or hooks differ")
    if definition.output:
        try:
            output_type(definition.output).valid_json(work.state.result["value"])
        except Misfit:
            raise _RunAgain("its result no longer fits its type") from None
    if rules := await asyncio.to_thread(next, changed_rules(evidence, tree), None):
        raise _RunAgain(f"{rules} has changed")
    await _verify_hooks(hooks, context, work, evidence)
    finding = evidence.task.parts.get("finding") or f"/findings/{work.state.finding}"
    own = [*PRIVATE, f"{finding}/"]
    if top.children:  # their findings are checked here too, and are not in this run yet
        own.append(f"/findings/{top.state.id}/")
    for number, call in enumerate(evidence.calls):
        if call.tool in toolbox.builtin:
            path = stored_path(call, tree)
            writes_its_finding = call.tool in WRITING and path.startswith("/findings/")
            if call.tool == DELEGATE or writes_its_finding or f"{path}/".startswith(tuple(own)):
                continue
        context = execution.tool_context(work.state.id, f"{work.state.id}:reuse:{number}")
        tools = program_toolbox(toolbox, tree) if call.by_program else toolbox
        if await difference(call, tools, context, definition.limits.tool_timeout, hooks):
            raise _RunAgain(f"a call of {call.tool:.64} has effects, or gives something else")
    for child in work.children:
        try:
            named = sub_agent_for(definition, SubAgentKind.of(child.state.task))
        except UsageError as error:
            raise _RunAgain(str(error)) from None
        await _verify_brief(equipment.hooks(named), context, child, evidence)
        await _verify(execution, above, named, child, top)


async def _verify_hooks(
    hooks: Hooks, context: ToolContext, work: AgentWork, evidence: Evidence
) -> None:
    """A hook's name says nothing of what it does today, so it is asked again."""
    for text in (*evidence.rules, *(rules.text for rules in evidence.rules.values())):
        if await hooks.on_input(text, context) != text:
            raise _RunAgain("a hook changes the rules that it was shown")
    if hooks.has("on_output"):
        try:
            passed = await hooks.on_output(evidence.last_message.strip("\n"), context)
        except ToolError:
            raise _RunAgain("a hook refuses its result") from None
        if passed.strip() != work.finding.strip():
            raise _RunAgain("the hooks do not make its finding of its last message")


async def _verify_brief(
    hooks: Hooks, context: ToolContext, child: AgentWork, of_parent: Evidence
) -> None:
    """Only the parent's calls have the brief as it was before the hooks."""
    if not hooks.has("on_input"):
        return
    stored = child.state.task["brief"]
    # The likeliest come first, so that a hook is seldom asked twice for one sub-agent.
    name = child.state.id.rpartition("/")[2]
    for task in sorted(of_parent.delegated(), key=lambda task: slug(str(task.get("name"))) != name):
        if await hooks.on_input(str(task.get("brief", "")), context) == stored:
            return
    raise _RunAgain(f"a hook changes the brief of {child.state.id}")


async def _verify_references(agent: ActiveAgent, tree: Tree, work: AgentWork) -> None:
    evidence = Evidence.of(work.journal)
    notes = agent.record.notes(agent.id)
    given = await agent.record.off_loop(lambda: dict(notes.scan()))
    paths = [(call.tool in WRITING, stored_path(call, tree)) for call in evidence.calls]
    inputs = ("/notes/inputs/", f"/notes/{INDEX}")
    if (
        agent.state.task.get("inputs", "") != work.state.task.get("inputs", "")
        or not given.items() <= work.notes.items()
        or (given and any(writes and path.startswith(inputs) for writes, path in paths))
    ):
        raise _RunAgain("its inputs differ")
    nameless = {"finding": ""}
    now = (await task_of(agent, tree)).parts
    if evidence.task.parts | nameless != now | nameless and evidence.went_by_the_map():
        raise _RunAgain("its references differ")
