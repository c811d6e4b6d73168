"""An agent's one chance to repair its citations. However it uses that, its result is not lost."""

from functools import partial

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.evidence.citations import OK, Checker, Citation
from jitney.agents.prompts import notice
from jitney.graphs.active import ActiveAgent
from jitney.graphs.lifecycle import Verdict

LIST_TOKENS = 500
_BEGIN_ANEW = (events.Tasked, events.Messaged, events.SentBack, events.Ended)


def open_draft(agent: ActiveAgent) -> events.Drafted | None:
    """The result that the agent is repairing, if it is."""
    journals = agent.record.journals
    if draft := journals.last(agent.id, events.Drafted.kind):
        others = (journals.last(agent.id, event.kind) for event in _BEGIN_ANEW)
        if not any(other and other.seq > draft.seq for other in others):
            return events.Drafted(**draft.data)
    return None


async def ask_to_repair(
    agent: ActiveAgent, verdict: Verdict, finding: str, citations: list[Citation]
) -> None:
    """`finding` is what the agent's file holds once its last message is added."""
    record, path, write = agent.record, "", None
    # A typed result is one value, so it is given again whole.
    if verdict.value is None and "edit" in agent.toolbox.builtin:
        root, folder, name = "/findings", record.findings, agent.state.finding
        if agent.is_lead:
            root, folder = "/notes", record.notes(agent.id)
            is_free = await record.off_loop(folder.read, "answer.md") is None
            name = "answer.md" if is_free else f"answer-{agent.view.turn}.md"
        path, write = f"{root}/{name}", partial(record.record_draft, folder, name, finding)
    bad = [f"{c.text}: {c.status}" for c in citations if c.status != OK]
    problems = sizes.listed(bad, LIST_TOKENS, "check the others too")
    await agent.journal.append(
        events.Drafted(verdict.text, verdict.value, path),
        events.Noticed(notice("citations", problems=problems, path=path), "citations"),
        write=write,
    )


def repaired(agent: ActiveAgent, draft: events.Drafted, reply: str, checker: Checker) -> str:
    """What stands for the agent's last message, given its `reply` to the notice."""
    if draft.path.startswith("/findings/"):
        return "" if reply == draft.text else reply  # the file holds the draft already
    if draft.path:
        edited = agent.record.notes(agent.id).read(draft.path.removeprefix("/notes/")) or ""
        if edited.strip() and edited != draft.text:
            return edited
    is_given_again = 2 * len(reply) >= len(draft.text) and checker.mark(reply)[1]
    return reply if is_given_again else draft.text
