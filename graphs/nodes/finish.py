"""The finish node: whether an agent is at its end, and saving what it leaves."""

import asyncio
from typing import NamedTuple

from jitney.agents.context import events
from jitney.agents.context.view import View
from jitney.agents.evidence.citations import OK, Checker
from jitney.agents.output import REPAIRS, Misfit, valid_json
from jitney.agents.prompts import notice
from jitney.graphs.active import ActiveAgent
from jitney.graphs.nodes.citation_repair import ask_to_mend, mended, open_draft
from jitney.graphs.retry import RETRIED
from jitney.log import log
from jitney.memory_store.codec import encode
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.record import Record

CUT_OFF = "its reply was cut off"
EMPTY = "its reply was empty"
REFUSED = "the model declined to answer"
OVERFLOW = "its reply filled the window"
_TRIES = {CUT_OFF: 2, EMPTY: 3, REFUSED: 1, OVERFLOW: 3}
LOOP_WARNING, LOOP_END, LOOP_WINDOW = 3, 6, 18


class Verdict(NamedTuple):
    status: str
    cause: str = ""
    """In the runtime's words alone, as the parent sees it."""
    text: str = ""
    detail: str = ""
    """Of the cause, in anyone's words. Only the finding has it."""
    value: str | None = None
    """The JSON of a typed result."""


async def finish(agent: ActiveAgent) -> None:
    found = verdict(agent)
    if found is None or agent.take_messages():
        return
    is_mending = open_draft(agent) is not None
    if found.status == "done" and agent.definition.output:
        try:
            found = found._replace(value=valid_json(found.text, agent.definition.output))
        except Misfit as misfit:
            if agent.view.notices["repair"] < REPAIRS and not is_mending:
                return agent.tell(notice("repair", problems=str(misfit)), "repair")
            found = Verdict("failed", "its result did not fit its type", found.text, str(misfit))
    checker = Checker(agent.record.journals, agent.id, agent.tree)
    if found.status == "done" and not is_mending and turns_left(agent) != 0:
        text = _whole(agent.record, agent.member, found)
        _, citations = await asyncio.to_thread(checker.mark, text, found.value)
        if any(citation.status != OK for citation in citations):
            return ask_to_mend(agent, found.text, found.value, text, citations)
    end(agent, found, checker)


def verdict(agent: ActiveAgent) -> Verdict | None:
    """How the agent ends, if it has come to an end."""
    view, last = agent.view, agent.view.turns[-1]
    if view.discards:
        why = view.discards[-1].why
        if sum(discard.why == why for discard in view.discards) >= _TRIES[why]:
            has_text = why in (CUT_OFF, OVERFLOW)
            return Verdict("partial" if has_text else "failed", why, view.discards[-1].text)
    if last.reply and not last.calls and not last.asides:
        return Verdict("done", text=last.text)
    if any(isinstance(a, events.Messaged) or getattr(a, "why", "") == RETRIED for a in last.asides):
        return None
    if repeats(view) >= LOOP_END:
        return Verdict("partial", "it kept repeating a call", latest_text(view))
    if (left := turns_left(agent)) is not None and left <= 0:
        return Verdict("partial", "it ran out of turns", latest_text(view))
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
    return next((turn.text for turn in reversed(view.turns) if turn.text), "")


def end(agent: ActiveAgent, found: Verdict, checker: Checker | None = None) -> None:
    checker = checker or Checker(agent.record.journals, agent.id, agent.tree)
    if (draft := open_draft(agent)) and found.value is None:
        # It was done before it was asked to mend, and stays so however that went.
        reply = found.text if found.status == "done" else ""
        found = Verdict("done", text=mended(agent, draft, reply, checker), value=draft.value)
    with agent.record.scope.write():
        agent.journal.append(events.Ended(found.status, found.cause))
        _save(agent, agent.member, found, checker)


def _save(agent: ActiveAgent, member: AgentState, found: Verdict, checker: Checker) -> None:
    """Write the finding, or the lead's answer, and close whatever the agent left open."""
    record = agent.record
    text, citations = checker.mark(_whole(record, member, found), found.value)
    result: dict[str, object] = {"cause": found.cause, "detail": found.detail, "value": found.value}
    result["citations"] = [{k: v for k, v in vars(c).items() if k != "agent"} for c in citations]
    if member.id == LEAD:
        result["text"] = text
    else:
        ending = f"[{found.status}: {'. '.join(_causes(found).values())}]" if found.cause else ""
        finding = "\n\n".join(filter(None, (text, ending))) + "\n"
        record.findings.write(member.finding, finding)
        result["size"] = len(encode(finding))
    record.agents.end(member.id, found.status, result)
    record.inbox.withdraw(member.id)
    for child in record.agents.unfinished(member.id):
        cut_short = Verdict("partial", "its parent ended")
        _save(
            agent, record.agents.get(child), cut_short, Checker(record.journals, child, agent.tree)
        )
    log.info("agent ended", run=record.id, agent=member.id, status=found.status, **_causes(found))


def _whole(record: Record, member: AgentState, found: Verdict) -> str:
    """The answer; or what a sub-agent has written to its finding, and then its last message."""
    if member.id == LEAD:
        return found.text
    parts = [(record.findings.read(member.finding) or "").strip("\n")]
    if found.text.strip() != parts[0].strip():
        parts.append(found.text.strip("\n"))
    return "\n\n".join(filter(None, parts))


def _causes(found: Verdict) -> dict[str, str]:
    return {name: text for name in ("cause", "detail") if (text := getattr(found, name))}
