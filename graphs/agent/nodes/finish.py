"""The finish node: whether the result of an agent that has come to its end will do."""

import asyncio

from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.evidence.citations import OK, Checker
from jitney.agents.evidence.mentions import may_cite
from jitney.agents.models.written_calls import is_written_call
from jitney.agents.output import REPAIRS, Misfit, output_type
from jitney.agents.prompts import notice
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.lifecycle import Verdict, end_agent, whole_text
from jitney.graphs.agent.nodes.check import checked, unless_unchecked, with_failed_check
from jitney.graphs.agent.nodes.citation_repair import ask_to_repair, open_draft, repaired
from jitney.graphs.agent.nodes.output_hooks import accepted
from jitney.graphs.agent.tools import AgentTools
from jitney.graphs.faults import AgentError
from jitney.graphs.waiting import Wait
from jitney.memory_store.run.agents import CANCELLED_AGENT
from jitney.memory_store.threads import to_completion

NO_TOOL_CALLS = "Check that the model, and the chat template of its server, can call tools"


async def finish(
    agent: ActiveAgent, tools: AgentTools, found: Verdict
) -> events.Ended | Wait | None:
    """Put a result through each check in turn, and save it. None if one sent the agent back."""
    draft = await agent.record.off_loop(open_draft, agent)
    checker = tools.checker()
    may_go_on = agent.turns_left != 0
    if found.status == "done":
        if not (formed := await _well_formed(agent, found, is_repairing=draft is not None)):
            return None
        found = formed
    # With no tools it can look nothing up, and could only drop what it has copied from its task.
    if found.status == "done" and not draft and may_go_on and tools.toolbox.tools:
        text = await agent.record.off_loop(whole_text, agent.record, agent.state, found.text)
        _, citations = await asyncio.to_thread(checker.mark, text, found.value)
        if any(citation.status != OK for citation in citations):
            await ask_to_repair(agent, tools.toolbox, found, text, citations, checker)
            return None
    tested = await checked(agent, tools, await _repaired(agent, found, draft, checker))
    if not isinstance(tested, Verdict):
        return tested
    final = await _accepted(agent, tested, may_go_on=may_go_on)
    return await _save(agent, final, checker, may_go_on=True) if final else None


async def _well_formed(agent: ActiveAgent, found: Verdict, *, is_repairing: bool) -> Verdict | None:
    """The verdict once the result's form is checked. None if the agent is to give it again."""
    if output := agent.definition.output:
        try:
            return found._replace(value=output_type(output).valid_json(found.text))
        except Misfit as misfit:
            if agent.view.notices["repair"] < REPAIRS and not is_repairing:
                await agent.tell(notice("repair", problems=str(misfit)), "repair")
                return None
            return Verdict("failed", "its result did not fit its type", found.text, str(misfit))
        except Exception as error:
            raise AgentError from error
    if is_repairing or not _is_a_call(found.text, agent.view):
        return found
    if agent.view.notices["written_call"] < REPAIRS and agent.turns_left != 0:
        await agent.tell(notice("written_call"), "written_call")
        return None
    return Verdict("failed", "it wrote its tool calls as text", found.text, NO_TOOL_CALLS)


def _is_a_call(text: str, view: View) -> bool:
    return is_written_call(text, [tool["name"] for tool in view.setup.tools])


async def end(agent: ActiveAgent, checker: Checker, found: Verdict) -> events.Ended:
    """End an agent that this process works on, and that cannot go on."""
    draft = await agent.record.off_loop(open_draft, agent)
    found = await unless_unchecked(agent, await _repaired(agent, found, draft, checker))
    return await _save(agent, await _accepted(agent, found) or found, checker)


async def _repaired(
    agent: ActiveAgent, found: Verdict, draft: events.Drafted | None, checker: Checker
) -> Verdict:
    if draft and found.value is None:
        # It was done before it was asked to repair, and stays so however that went.
        reply = found.text if found.status == "done" else ""
        text = await asyncio.to_thread(repaired, agent, draft, reply, checker)
        if found.cause == CANCELLED_AGENT:
            return found._replace(text=text)
        return Verdict("done", text=text, value=draft.value)
    return found


async def _accepted(
    agent: ActiveAgent, found: Verdict, *, may_go_on: bool = False
) -> Verdict | None:
    """What is to be saved. None if a hook has sent the agent back."""
    if agent.hooks.has("on_output"):
        return await accepted(agent, found, may_go_on=may_go_on)
    return found


async def _save(
    agent: ActiveAgent, final: Verdict, checker: Checker, *, may_go_on: bool = False
) -> events.Ended:
    final = await with_failed_check(agent, final)

    def save() -> events.Ended:
        ended = end_agent(agent.record, agent.state, final, checker, may_go_on=may_go_on)
        if agent.definition.draft and not agent.is_lead:  # a lead may be sent a message
            agent.execution.equipment.toolboxes.shells.forget(agent.id)
        return ended

    if agent.view.setup.tools or may_cite(final.text):  # checking a citation may read files
        return await to_completion(asyncio.to_thread(save))
    return await agent.record.off_loop(save)
