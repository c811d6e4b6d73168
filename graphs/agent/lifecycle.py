"""The one way in which an agent ends.

These functions need none of an agent's code. They block, so async code calls them on a thread.
"""

from collections.abc import Iterator
from typing import NamedTuple

from jitney.agents.context import events
from jitney.agents.context.journal import as_next
from jitney.agents.evidence.citations import Checker
from jitney.log import log
from jitney.memory_store.run.agents import CANCELLED_AGENT, LEAD, AgentEnd, AgentState
from jitney.memory_store.run.record import Record

RETRIED = "retried"
PARENT_ENDED = "its parent ended"
NOT_AWAITED = "the workflow ended without it"
"""The cause of an agent that its workflow cancelled, or left at work."""


class Verdict(NamedTuple):
    """The way in which an agent is to end."""

    status: str
    cause: str = ""
    """In the runtime's words alone, as the parent sees it."""
    text: str = ""
    detail: str = ""
    """Of the cause, in anyone's words. Only the finding has it."""
    value: str | None = None
    """The JSON of a typed result."""
    is_whole: bool = False
    """`text` takes the place of what the agent has written to its finding."""

    @property
    def causes(self) -> dict[str, str]:
        return {name: text for name in ("cause", "detail") if (text := getattr(self, name))}


class Overtaken(Exception):
    """The exception for an agent that was about to end, and has been sent a message or a cancel."""


def end_agent(
    record: Record,
    agent: AgentState,
    verdict: Verdict,
    checker: Checker | None = None,
    *,
    may_go_on: bool = False,
) -> events.Ended:
    """End an agent and any below it that have not ended. With a `checker`, mark their citations.

    If it `may_go_on` and has just been steered, this raises Overtaken, so that no message is lost.
    """
    is_steered = record.scope.seen.steering
    if verdict.status == "failed" and is_steered and record.steering.is_cancelled(agent.id):
        verdict = verdict._replace(status="partial", cause=CANCELLED_AGENT, detail="")
    ending = list(_with_unfinished_below(record, agent, verdict))
    ends = [_end(record, each, how, checker and checker.of(each.id)) for each, how in ending]
    with record.scope.write():
        if may_go_on and record.scope.seen.steering and record.steering.has_unheard(agent.id):
            raise Overtaken
        last_events = [
            as_next(record.journals, each.id, events.Ended(how.status, how.cause))
            for each, how in ending
        ]
        record.agents.end(ends, last_events)
    for each, how in ending:
        log.info("agent ended", run=record.id, agent=each.id, status=how.status, **how.causes)
    return events.Ended(verdict.status, verdict.cause)


def whole_text(record: Record, agent: AgentState, last_message: str) -> str:
    """The answer; or what a sub-agent has written to its finding, and then its last message."""
    if agent.id == LEAD:
        return last_message
    parts = [(record.findings.read(agent.finding) or "").strip("\n")]
    if last_message.strip() != parts[0].strip():
        parts.append(last_message.strip("\n"))
    return "\n\n".join(filter(None, parts))


def _with_unfinished_below(
    record: Record, agent: AgentState, verdict: Verdict
) -> Iterator[tuple[AgentState, Verdict]]:
    yield agent, verdict
    for child in record.agents.unfinished(agent.id):
        yield from _with_unfinished_below(record, child, Verdict("partial", PARENT_ENDED))


def _end(record: Record, agent: AgentState, verdict: Verdict, checker: Checker | None) -> AgentEnd:
    text = verdict.text if verdict.is_whole else whole_text(record, agent, verdict.text)
    text, citations = checker.mark(text, verdict.value) if checker else (text, [])
    result = {
        "cause": verdict.cause,
        "detail": verdict.detail,
        "value": verdict.value,
        "citations": [{k: v for k, v in vars(c).items() if k != "agent"} for c in citations],
    }
    if agent.id == LEAD:
        return AgentEnd(LEAD, verdict.status, result | {"text": text}, None)
    ending = f"[{verdict.status}: {'. '.join(verdict.causes.values())}]" if verdict.cause else ""
    finding = "\n\n".join(filter(None, (text, ending))) + "\n"
    return AgentEnd(agent.id, verdict.status, result, finding)
