"""An agent's one chance to mend its citations. However it uses that, its result is not lost."""

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.evidence.citations import OK, Checker, Citation
from jitney.agents.prompts import notice
from jitney.graphs.active import ActiveAgent

LIST_TOKENS = 500
_BEGIN_ANEW = (events.Tasked, events.Messaged, events.Ended)


def open_draft(agent: ActiveAgent) -> events.Drafted | None:
    """The result that the agent is mending, if it is."""
    journals = agent.record.journals
    if draft := journals.last(agent.id, events.Drafted.kind):
        others = (journals.last(agent.id, event.kind) for event in _BEGIN_ANEW)
        if not any(other and other.seq > draft.seq for other in others):
            return events.Drafted(**draft.data)
    return None


def ask_to_mend(
    agent: ActiveAgent, text: str, value: str | None, finding: str, citations: list[Citation]
) -> None:
    """`text` is its last message, and `finding` what its file holds once that is added."""
    record, path = agent.record, ""
    bad = [f"{c.text}: {c.status}" for c in citations if c.status != OK]
    with record.scope.write():
        # A typed result is one value, so it is given again whole.
        if value is None and "edit" in agent.definition.builtin_tools:
            if agent.is_lead:
                notes = record.notes(agent.id)
                is_free = notes.read("answer.md") is None
                name = "answer.md" if is_free else f"answer-{agent.view.turn}.md"
                notes.write(name, text)
                path = f"/notes/{name}"
            else:
                record.findings.write(agent.member.finding, finding)
                path = f"/findings/{agent.member.finding}"
        agent.journal.append(events.Drafted(text, value, path))
        problems = sizes.listed(bad, LIST_TOKENS, "check the others too")
        agent.tell(notice("citations", problems=problems, path=path), "citations")


def mended(agent: ActiveAgent, draft: events.Drafted, reply: str, checker: Checker) -> str:
    """What stands for the agent's last message, given its `reply` to the notice."""
    if draft.path.startswith("/findings/"):
        return "" if reply == draft.text else reply  # the file holds the draft already
    if draft.path:
        edited = agent.record.notes(agent.id).read(draft.path.removeprefix("/notes/")) or ""
        if edited.strip() and edited != draft.text:
            return edited
    is_given_again = 2 * len(reply) >= len(draft.text) and checker.mark(reply)[1]
    return reply if is_given_again else draft.text
