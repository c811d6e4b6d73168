"""What the page shows of a run: an overview, and details that it opens one agent at a time."""

import shlex
import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from jitney.agents.blocks import Json
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.ledger import Bill, Charge
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store
from jitney.orchestrator.report.excerpts import FINDING, JOURNAL_TEXT, Share, as_text
from jitney.orchestrator.report.happenings import Happenings
from jitney.orchestrator.report.prose import mentioned, tree_of
from jitney.orchestrator.report.transcript import Transcript
from jitney.orchestrator.showing import task_of

PROGRAMS = 3
"""The most that are shown for one citation."""


def contents_of(store: Store, id: str, *, full: bool) -> tuple[Json, Iterator[Json]]:
    """The overview, and the details of each of its agents in turn. It writes nothing."""
    state = store.get(id)
    record = store.record(id)
    members = record.agents.all()
    brief = Share(None) if full else Share.among(state.cursor, JOURNAL_TEXT)
    long = Share(None) if full else Share.among(len(members), FINDING)
    whole = Share(None) if full else Share.among(1, FINDING)

    transcripts: dict[str, Transcript] = defaultdict(lambda: Transcript(brief))
    happenings = Happenings(record, state, brief)
    for event in _events(record, state.cursor):
        transcripts[event.agent].add(event)
        happenings.add(event)
    happenings.close()

    by_agent: dict[str, list[Charge]] = defaultdict(list)
    by_model: dict[str, float] = defaultdict(float)
    for charge in (charges := record.ledger.charges()):
        by_agent[charge.agent].append(charge)
        by_model[charge.model] += charge.cost
    teams = {member.id: [transcripts[member.id]] for member in members}
    for member in members:
        teams.get(member.parent, []).append(transcripts[member.id])
    citations = {member.id: _with_programs(member, teams[member.id]) for member in members}
    cited = _answer_citations(state, members, citations)
    is_running = state.status == "running"
    overview = {
        "id": id,
        "task": whole.of(task_of(state)),
        "isWorkflow": state.spec.is_workflow,
        "status": state.status,
        "reason": state.reason,
        "isAbandoned": is_running and store.is_abandoned(id),
        "answer": _document(state.answer, cited, whole, brief) if state.status == "done" else None,
        "created": state.created,
        "updated": state.updated,
        "written": time.time(),
        "maxCost": state.max_cost,
        "unconfirmed": state.unconfirmed,
        "bill": _total(charge.bill for charge in charges),
        "costByModel": list(by_model.items()),
        "happenings": happenings.rows,
        "pauses": happenings.pauses,
        "requests": list(_requests(record, whole)),
        "agents": [_agent(m, transcripts[m.id], by_agent[m.id]) for m in members],
    }
    details = (
        {
            "brief": long.of(member.task["brief"]),
            "finding": _finding(record, member, citations[member.id], long, brief),
            "entries": transcripts[member.id].entries,
        }
        for member in members
    )
    return overview, details


def _events(record: Record, last: int) -> Iterator[StoredEvent]:
    """Up to the cursor `last`, so that a live run cannot keep the report from ending."""
    cursor = 0
    while cursor < last and (page := record.journals.after(cursor)):
        yield from (event for event in page if event.cursor <= last)
        cursor = page[-1].cursor


def _requests(record: Record, share: Share) -> Iterator[Json]:
    """What the run needs from outside, each with the command that gives it."""
    for asked in record.approvals.waiting():
        verb, more = ("reply", ["TEXT"]) if asked.is_question else ("approve", [])
        arguments = as_text(asked.arguments) if asked.tool and not asked.is_question else ""
        yield share.of(asked.diff or arguments) | {
            "title": f"{asked.agent}: {asked.question}" if asked.agent else asked.question,
            "command": shlex.join(["jitney", verb, record.id, asked.id, *more]),
        }
    for key in record.signals.awaited():
        command = shlex.join(["jitney", "signal", record.id, key, "JSON"])
        yield {"title": f"The signal {key}", "command": command}


def _agent(member: AgentState, transcript: Transcript, charges: list[Charge]) -> Json:
    kinds = Counter(entry["kind"] for entry in transcript.entries)
    return {
        "id": member.id,
        "parent": member.parent,
        "depth": member.depth,
        "status": member.status,
        "cause": ". ".join(filter(None, map(member.result.get, ("cause", "detail")))),
        "reused": member.result.get("reused"),
        "started": member.started,
        "ended": member.ended,
        "spans": transcript.spans,
        "model": transcript.model,
        "turns": kinds["turn"],
        "clearings": kinds["clear"],
        "summaries": kinds["summary"],
        "peak": transcript.peak,
        "budget": transcript.budget,
        "bill": _total(charge.bill for charge in charges),
        "citations": Counter(citation["status"] for citation in _citations(member)),
    }


def _total(bills: Iterable[Bill]) -> Bill:
    total: Bill = {}
    for bill in bills:
        for kind, (tokens, dollars) in bill.items():
            before = total.get(kind, (0, 0.0))
            total[kind] = before[0] + tokens, before[1] + dollars
    return total


def _citations(member: AgentState) -> list[Json]:
    return list(member.result.get("citations", ()))


def _with_programs(member: AgentState, team: list[Transcript]) -> list[Json]:
    """An agent's citations. One with no lines to show has the last programs that read its file.

    `team` has the agent's own transcript first, and then those of its sub-agents.
    """

    def programs(path: str) -> list[Json]:
        for transcript in team:
            calls = transcript.readers.get(path, ())
            if ran := [call for call in calls if "result" in call and not call["error"]]:
                return [{"code": c["arguments"], "output": c["result"]} for c in ran[-PROGRAMS:]]
        return []

    return [
        citation if citation["lines"] else citation | {"programs": programs(citation["path"])}
        for citation in _citations(member)
    ]


def _answer_citations(
    state: RunState, members: list[AgentState], citations: dict[str, list[Json]]
) -> list[Json]:
    """A workflow's answer is not checked, but may repeat citations that its agents made."""
    if not state.spec.is_workflow:
        return citations.get(LEAD, [])
    latest_first = sorted(members, key=lambda member: -(member.ended or 0))
    made = [citation for member in latest_first for citation in citations[member.id]]
    return mentioned(as_text(state.answer), made)


def _finding(
    record: Record, member: AgentState, citations: list[Json], share: Share, lines: Share
) -> Json | None:
    if text := record.findings.read(member.finding):
        return _document(text, citations, share, lines, f"/findings/{member.finding}")
    return None


def _document(
    value: object, citations: list[Json], share: Share, lines: Share, path: str = ""
) -> Json:
    """Text is rendered, and a typed result is shown as its JSON."""
    excerpt = share.of(as_text(value), path)
    text = excerpt.pop("text")
    is_prose = isinstance(value, str) and not value.lstrip().startswith(('{"', "{\n"))
    markdown = text if is_prose else textwrap.indent(text, "    ")
    return excerpt | {
        "tree": tree_of(markdown, citations),
        "citations": [
            citation | {"lines": lines.of(citation["lines"], citation["path"])}
            for citation in citations
        ],
    }
