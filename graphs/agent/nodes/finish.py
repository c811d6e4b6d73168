"""The finish node: whether an agent has come to its end, and whether its result will do."""

import asyncio
import math

from jitney.agents.context import events, summary
from jitney.agents.context.view import View
from jitney.agents.evidence.citations import OK, Checker
from jitney.agents.models.written_calls import is_written_call
from jitney.agents.output import REPAIRS, Misfit, output_type
from jitney.agents.prompts import notice
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.lifecycle import RETRIED, Verdict, end_agent, whole_text
from jitney.graphs.agent.nodes import GO_ON, GoOn
from jitney.graphs.agent.nodes.citation_repair import (
    ask_to_repair,
    has_had_its_turn,
    is_left_alone,
    open_draft,
    repaired,
)
from jitney.graphs.agent.nodes.output_hooks import accepted
from jitney.graphs.faults import AgentError
from jitney.memory_store.threads import to_completion

CUT_OFF = "its reply was cut off"
EMPTY = "its reply was empty"
REFUSED = "the model declined to answer"
OVERFLOW = "its reply filled the window"
CAPPED = "its reply was cut off by the run's cap"
NO_TOOL_CALLS = "Check that the model, and the chat template of its server, can call tools"
_TRIES = {CUT_OFF: 2, EMPTY: 3, OVERFLOW: 3, CAPPED: math.inf}
LOOP_WARNING = 3
LOOP_END = 6
LOOP_WINDOW = 18


async def finish(agent: ActiveAgent) -> GoOn | events.Ended:
    found = verdict(agent)
    if found is None or await agent.take_messages():
        return GO_ON
    is_repairing = await agent.record.off_loop(open_draft, agent) is not None
    if found.status == "done" and agent.definition.output:
        try:
            found = found._replace(
                value=output_type(agent.definition.output).valid_json(found.text)
            )
        except Misfit as misfit:
            if agent.view.notices["repair"] < REPAIRS and not is_repairing:
                await agent.tell(notice("repair", problems=str(misfit)), "repair")
                return GO_ON
            found = Verdict("failed", "its result did not fit its type", found.text, str(misfit))
        except Exception as error:
            raise AgentError from error
    elif found.status == "done" and not is_repairing and _is_a_call(found.text, agent.view):
        if agent.view.notices["written_call"] < REPAIRS and turns_left(agent) != 0:
            await agent.tell(notice("written_call"), "written_call")
            return GO_ON
        found = Verdict("failed", "it wrote its tool calls as text", found.text, NO_TOOL_CALLS)
    checker = agent.checker()
    if found.status == "done" and not is_repairing and turns_left(agent) != 0:
        text = await agent.record.off_loop(whole_text, agent.record, agent.state, found.text)
        _, citations = await asyncio.to_thread(checker.mark, text, found.value)
        if any(citation.status != OK for citation in citations):
            await ask_to_repair(agent, found, text, citations, checker)
            return GO_ON
    final = await _final(agent, found, checker, may_go_on=turns_left(agent) != 0)
    return await _save(agent, final, checker) if final else GO_ON


def _is_a_call(text: str, view: View) -> bool:
    return is_written_call(text, [tool["name"] for tool in view.setup.tools])


async def end(agent: ActiveAgent, found: Verdict) -> events.Ended:
    """End an agent that this process works on, and that cannot go on."""
    checker = agent.checker()
    return await _save(agent, await _final(agent, found, checker) or found, checker)


async def _final(
    agent: ActiveAgent, found: Verdict, checker: Checker, *, may_go_on: bool = False
) -> Verdict | None:
    """What is to be saved. None if a hook has sent the agent back."""
    if (draft := await agent.record.off_loop(open_draft, agent)) and found.value is None:
        # It was done before it was asked to repair, and stays so however that went.
        reply = found.text if found.status == "done" else ""
        text = await asyncio.to_thread(repaired, agent, draft, reply, checker)
        found = Verdict("done", text=text, value=draft.value)
    if agent.hooks.has("on_output"):
        return await accepted(agent, found, may_go_on=may_go_on)
    return found


async def _save(agent: ActiveAgent, final: Verdict, checker: Checker) -> events.Ended:
    saving = asyncio.to_thread(end_agent, agent.record, agent.state, final, checker)
    return await to_completion(saving)


def verdict(agent: ActiveAgent) -> Verdict | None:
    """How the agent ends, if it has come to an end."""
    view = agent.view
    last = agent.view.turns[-1]
    if view.discards:
        discard = view.discards[-1]
        why = discard.why
        tries = len(agent.endpoint.chain) if why == REFUSED else _TRIES[why]
        if sum(each.why == why for each in view.discards) >= tries:
            has_text = why in (CUT_OFF, OVERFLOW)
            return Verdict("partial" if has_text else "failed", why, discard.text, discard.detail)
    if last.reply and not last.calls and not last.asides:
        return Verdict("done", text=last.text)
    if any(isinstance(a, events.Messaged) or getattr(a, "why", "") == RETRIED for a in last.asides):
        return None
    if has_had_its_turn(view):
        return Verdict("done")
    if (answer := _answer_of_tools(agent)) is not None:
        return Verdict("done", text=answer)
    if repeats(view) >= LOOP_END:
        return Verdict("partial", "it kept repeating a call", latest_text(view))
    if (left := turns_left(agent)) is not None and left <= 0:
        return Verdict("partial", "it ran out of turns", latest_text(view))
    return None


def _answer_of_tools(agent: ActiveAgent) -> str | None:
    """The last turn's results, if each came from a tool that gives the agent's answer."""
    last = agent.view.turns[-1]
    results = [last.results[call["id"]].event for call in last.calls if call["id"] in last.results]
    if not results or last.pending or any(result.error for result in results):
        return None
    tools = map(agent.toolbox.called_by, last.calls)
    if all(tool and tool.gives_answer for tool in tools) and is_left_alone(last):
        return "\n\n".join(result.text for result in results)
    return None


def repeats(view: View) -> int:
    """How many recent turns made the last turn's calls, and got its results."""
    last = view.turns[-1]
    recent = (turn for turn in view.turns[-LOOP_WINDOW:] if turn.number > view.since)
    return sum(turn.signature == last.signature for turn in recent) if last.calls else 0


def turns_left(agent: ActiveAgent) -> int | None:
    limit = agent.definition.limits.turns
    return limit and limit - (agent.view.turn - agent.view.since)


def latest_text(view: View) -> str:
    """What an agent that is stopped leaves: its last words, and what it did after them.

    Some models say nothing between their calls, or say it in thinking that the service hides.
    """
    spoken = max((n for n, turn in enumerate(view.turns) if turn.text), default=0)
    said = view.turns[spoken].text or (view.summary.text if view.summary else "")
    return "\n\n".join(filter(None, [said, summary.last_steps(view, view.turns[spoken + 1 :])]))
