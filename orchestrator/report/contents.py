"""What the page shows of a run: an overview, and details that it opens one agent at a time."""

import textwrap
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from jitney.agents.blocks import Json
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.ledger import Bill, Charge
from jitney.memory_store.run.record import Record
from jitney.memory_store.store import Store
from jitney.orchestrator.report.excerpts import FINDING, JOURNAL_TEXT, Share, as_text
from jitney.orchestrator.report.prose import tree_of
from jitney.orchestrator.report.transcript import Transcript
from jitney.orchestrator.showing import task_of


def contents_of(store: Store, id: str, *, full: bool) -> tuple[Json, Iterator[Json]]:
    """The overview, and the details of each of its agents in turn. It writes nothing."""
    state, record = store.get(id), store.record(id)
    members = record.agents.all()
    brief = Share(None) if full else Share.among(state.cursor, JOURNAL_TEXT)
    long = Share(None) if full else Share.among(len(members), FINDING)
    whole = Share(None) if full else Share.among(1, FINDING)

    transcripts: dict[str, Transcript] = defaultdict(lambda: Transcript(brief))
    happenings = []
    for event in _events(record, state.cursor):
        if event.seq:
            transcripts[event.agent].add(event)
        elif happening := _happening(record, event, brief):
            happenings.append(happening)

    charges: dict[str, list[Charge]] = defaultdict(list)
    for charge in record.ledger.charges():
        charges[charge.agent].append(charge)
    cited = next((_citations(member) for member in members if member.id == LEAD), [])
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
        "bill": _total(charge.bill for each in charges.values() for charge in each),
        "happenings": happenings,
        "approvals": [
            {"id": approval.id, "agent": approval.agent, "question": approval.question}
            | whole.of(as_text(approval.arguments) if approval.tool else "")
            for approval in record.approvals.waiting()
        ],
        "agents": [_agent(m, transcripts[m.id], charges[m.id]) for m in members],
    }
    details = (
        {
            "brief": long.of(member.task["brief"]),
            "finding": _finding(record, member, long, brief),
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


def _happening(record: Record, event: StoredEvent, share: Share) -> Json | None:
    data = event.data
    match event.kind:
        case "status":
            title, text = data["status"], data["reason"]
        case "step":
            step = record.steps.get(data["key"])
            title, text = data["key"], step and step.value
        case "approval":
            title, text = data["question"], data.get("arguments")
        case "decision":
            title = "approved" if data["approved"] else "rejected"
            text = data["reason"] or data["edit"]
        case _:
            return None
    head = {"kind": event.kind, "time": event.time, "title": title}
    return head | share.of("" if text is None else as_text(text))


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
        "waits": transcript.waits,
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


def _finding(record: Record, member: AgentState, share: Share, lines: Share) -> Json | None:
    if text := record.findings.read(member.finding):
        return _document(text, _citations(member), share, lines, f"/findings/{member.finding}")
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
