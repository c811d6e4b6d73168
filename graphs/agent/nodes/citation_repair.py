"""An agent's one turn to repair its citations. However it uses that, its result is not lost."""

import asyncio
from functools import partial

from jitney.agents import sizes
from jitney.agents.context import events
from jitney.agents.evidence.citations import NO_FILE, OK, Checker, Citation, Problem
from jitney.agents.evidence.shown import REPAIR_NOTICE
from jitney.agents.files.paths import printable
from jitney.agents.files.web import is_url
from jitney.agents.prompts import notice
from jitney.agents.tool_output import FileLine, shown_lines
from jitney.agents.tools.toolbox import Toolbox
from jitney.graphs.agent.active import ActiveAgent
from jitney.graphs.agent.executor import ToolCall
from jitney.graphs.agent.lifecycle import Verdict
from jitney.graphs.agent.nodes.restating import joined
from jitney.graphs.reuse.recheck import look

LIST_TOKENS = 1_000
MAX_DESCRIBED = 12
MAX_LINES = 4
MAX_COLUMNS = 200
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
    agent: ActiveAgent,
    toolbox: Toolbox,
    verdict: Verdict,
    finding: str,
    citations: list[Citation],
    checker: Checker,
) -> None:
    """`finding` is what the agent's file holds once its last message is added."""
    record = agent.record
    path = ""
    write = None
    # A typed result is one value, so it is given again whole.
    if verdict.value is None and "edit" in toolbox.builtin:
        root = "/findings"
        folder = record.findings
        name = agent.state.finding
        if agent.is_lead:
            root = "/notes"
            folder = record.notes(agent.id)
            is_free = await record.off_loop(folder.read, "answer.md") is None
            name = "answer.md" if is_free else f"answer-{agent.view.turn}.md"
        path = f"{root}/{name}"
        write = partial(record.record_file, folder, name, finding)
    bad = [citation for citation in citations if citation.status != OK]
    found = await asyncio.to_thread(list, map(checker.problem, bad[:MAX_DESCRIBED]))
    lines = [await _real_lines(agent, toolbox, problem) for problem in found]
    entries = list(map(_described, found, lines))
    entries += [f"{citation.text}: {citation.status}" for citation in bad[MAX_DESCRIBED:]]
    problems = sizes.listed(entries, LIST_TOKENS, "check the others too")
    given = [[*line[:2]] for each in lines[: sizes.fitting(entries, LIST_TOKENS)] for line in each]
    await agent.journal.append(
        events.Drafted(verdict.text, verdict.value, path),
        events.Noticed(notice("citations", problems=problems, path=path), REPAIR_NOTICE, given),
        write=write,
    )


def _described(problem: Problem, lines: list[FileLine]) -> str:
    """The citation and its quote as they were written, then the lines as they are."""
    citation, quote, quoted_line, length = problem
    rows = [f"{citation.text}: {citation.status}"]
    if quote:
        rows.append(f"  You quoted: {' '.join(quote.split())[:MAX_COLUMNS]}")
    if quoted_line:
        rows.append(f"  That is at line {quoted_line}.")
    if length is not None and citation.end > length:
        rows.append(f"  The file ends at line {length}.")
    rows += [f"  {printable(line.path)}:{line.number}:{line.text[:MAX_COLUMNS]}" for line in lines]
    return "\n".join(rows)


async def _real_lines(agent: ActiveAgent, toolbox: Toolbox, problem: Problem) -> list[FileLine]:
    citation, _, quoted_line, length = problem
    lines = []
    # A finding must not reach an agent that has not read it, nor a notice fetch a page.
    may_show = not (citation.path.startswith("/") or is_url(citation.path))
    if may_show and citation.status != NO_FILE and "read" in toolbox.builtin:
        start = citation.start
        end = min(citation.end, length or 0)
        numbers = {*range(start, min(end, start + MAX_LINES - 1)), end, quoted_line or 0}
        for number in sorted(numbers - {0}):
            lines += await _real_line(agent, toolbox, citation.path, number)
    return lines


async def _real_line(
    agent: ActiveAgent, toolbox: Toolbox, path: str, number: int
) -> list[FileLine]:
    """It is read as the agent would read it, so that its hooks and approvals hold."""
    call = ToolCall("citation", "read", {"path": path, "offset": number, "limit": 1})
    context = agent.tool_context(agent.origin(f"citation:{path}:{number}"))
    seconds = agent.definition.limits.tool_timeout
    output = await look(call, toolbox, context, seconds, agent.hooks)
    return list(shown_lines(output.text, output.shown).values())


def repaired(agent: ActiveAgent, draft: events.Drafted, reply: str, checker: Checker) -> str:
    """What stands for the agent's last message, given its `reply` to the notice."""
    if draft.path.startswith("/findings/"):
        return "" if reply == draft.text else reply  # the file holds the draft already
    if draft.path:
        edited = agent.record.notes(agent.id).read(draft.path.removeprefix("/notes/")) or ""
        if edited.strip() and edited != draft.text:
            return edited
    cited_now = checker.mark(reply)[1]
    citations = [citation.text for citation in (*checker.mark(draft.text)[1], *cited_now)]
    return joined(draft.text, reply, citations, reply_cites=bool(cited_now))
