"""What the page shows of a run: an overview, and details that it opens one agent at a time."""

import heapq
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

from jitney.agents.blocks import Json
from jitney.graphs.agent.drafting import read_diffs
from jitney.graphs.forecast import forecast
from jitney.graphs.model_calls.caps import resumption
from jitney.memory_store.run.agents import LEAD, AgentState
from jitney.memory_store.run.batches import unconfirmed_cost
from jitney.memory_store.run.ledger import Bill
from jitney.memory_store.run.state import RunState
from jitney.memory_store.store import Store
from jitney.orchestrator.activity import Observer
from jitney.orchestrator.report.advice import advice_on
from jitney.orchestrator.report.excerpts import FINDING, JOURNAL_TEXT, Share, as_text
from jitney.orchestrator.report.exchanges import Exchange, Exchanges
from jitney.orchestrator.report.happenings import Happenings, RunEvents
from jitney.orchestrator.report.lanes import Lane
from jitney.orchestrator.report.prose import mentioned
from jitney.orchestrator.report.requests import requests_of
from jitney.orchestrator.report.texts import document, readings, with_programs
from jitney.orchestrator.report.turns import Turns
from jitney.orchestrator.showing import task_of


class PageContents:
    """The page's data for one run. It writes nothing, and reads each event for one overview only.

    With `full`, no text is cut. `is_whole` says that one page holds the details of all agents.
    """

    def __init__(self, store: Store, id: str, *, full: bool = False, is_whole: bool = True) -> None:
        self._store = store
        self._record = store.record(id)
        self._full = full
        self._is_whole = is_whole
        self._cursor = 0
        self._lanes: dict[str, Lane] = defaultdict(Lane)
        self._run_events = RunEvents()
        self._exchanges = Exchanges()
        self._members: dict[str, AgentState] = {}

    def overview(self, seconds: float = math.inf) -> Json:
        """If the new events take more than `seconds` to read, it `isBehind`."""
        store = self._store
        record = self._record
        state = store.get(record.id)
        is_behind = not self._read_events(state.cursor, time.monotonic() + seconds)
        self._members = {member.id: member for member in record.agents.all()}
        bills: dict[str, Bill] = defaultdict(dict)
        total: Bill = {}
        by_model: Counter[str] = Counter()
        for charge in record.ledger.charges():
            _add(bills[charge.agent], charge.bill)
            _add(total, charge.bill)
            by_model.update({charge.model: charge.cost})
        happenings = Happenings(record, state, self._share(self._cursor, JOURNAL_TEXT), bills)
        happenings.take(self._run_events, self._members.values())
        is_abandoned = state.status == "running" and store.is_abandoned(state.id)
        way_on = resumption(record)
        expected = None if state.status == "done" else forecast(record)
        observer = Observer(record, [*self._members.values()])
        whole = self._share(1, FINDING)
        return {
            "id": state.id,
            "task": whole.of(task_of(state)),
            "isWorkflow": state.spec.is_workflow,
            "parent": state.parent,
            "children": [
                {"id": child.id, "status": child.status, "cost": child.cost}
                for child in (record.children.all() if state.children else ())
            ],
            "status": state.status,
            "reason": state.reason,
            "isAbandoned": is_abandoned,
            "isBehind": is_behind,
            "advice": advice_on(store, state, way_on, is_abandoned=is_abandoned),
            "resumption": way_on._asdict(),
            "exchanges": self._shown_exchanges(state, whole),
            "created": state.created,
            "updated": state.updated,
            "written": time.time(),
            "cost": state.cost,
            "forecast": expected and expected.cost,
            "maxCost": state.max_cost,
            "unconfirmed": unconfirmed_cost(store.db, state),
            "bill": total,
            "costByModel": list(by_model.items()),
            "happenings": happenings.rows,
            "pauses": happenings.pauses,
            "requests": requests_of(store, record, whole),
            "agents": [
                _agent(member, self._lanes[id], bills[id], observer)
                for id, member in self._members.items()
            ],
        }

    def details(self, id: str) -> Json:
        """Of an agent, as of the last overview."""
        member = self._members.get(id) or self._record.agents.get(id)
        long = self._share(len(self._members) if self._is_whole else 1, FINDING)
        turns = cache(self._turns)
        finding = None
        if text := self._record.findings.read(member.finding):
            team = partial(self._team, id, turns)
            citations = [with_programs(each, team) for each in _citations(member)]
            lines = self._share(self._cursor if self._is_whole else 1, JOURNAL_TEXT)
            finding = document(text, citations, long, lines, f"/findings/{member.finding}")
        diff = read_diffs(self._record, [member]).get(id)
        return {
            "brief": long.of(member.task["brief"]),
            "finding": finding,
            "diff": diff and long.of(diff),
            "entries": turns(id).entries,
        }

    def _read_events(self, last: int, until: float) -> bool:
        """Up to the cursor `last`, so that a live run cannot keep the report from ending."""
        while self._cursor < last and (page := self._record.journals.after(self._cursor)):
            for event in page:
                self._lanes[event.agent].add(event)
                self._run_events.add(event)
                self._exchanges.add(event)
            self._cursor = page[-1].cursor
            if time.monotonic() > until:
                return self._cursor >= last
        return True

    def _share(self, texts: int, bounds: tuple[int, int]) -> Share:
        return Share(None) if self._full else Share.among(texts, bounds)

    def _turns(self, id: str) -> Turns:
        lane = self._lanes[id]
        events = self._cursor if self._is_whole else lane.counts.total()
        turns = Turns(self._share(events, JOURNAL_TEXT))
        for event in heapq.merge(self._record.journals.read(id), lane.setbacks):
            turns.add(event)
        return turns

    def _team(self, id: str, turns: Callable[[str], Turns]) -> Iterator[Turns]:
        yield turns(id)
        yield from (turns(child.id) for child in self._record.agents.children(id))

    def _shown_exchanges(self, state: RunState, share: Share) -> list[Json]:
        *earlier, last = self._exchanges.all
        if state.status == "done":
            last = Exchange(last.message, state.answer, True, self._answer_citations(state))
        elif last.is_answered:  # it has been given more to do, and has not begun
            earlier.append(last)
            last = Exchange()
        turns = cache(self._turns)
        lines = self._share(self._cursor, JOURNAL_TEXT)

        def answer_of(exchange: Exchange) -> Json:
            citations = [
                with_programs(each, partial(self._team, each.get("agent", LEAD), turns))
                for each in exchange.citations
            ]
            return document(exchange.answer, citations, share, lines)

        return [
            {
                "message": None if exchange.message is None else share.of(exchange.message),
                "answer": answer_of(exchange) if exchange.is_answered else None,
            }
            for exchange in [*earlier, last]
        ]

    def _answer_citations(self, state: RunState) -> list[Json]:
        """A workflow's answer is not checked, but may repeat citations that its agents made."""
        members = self._members
        if not state.spec.is_workflow:
            return _citations(members[LEAD]) if LEAD in members else []
        answer = as_text(state.answer)
        made = {
            member.id: [each for each in _citations(member) if each["text"] in answer]
            for member in sorted(members.values(), key=lambda member: -(member.ended or 0))
        }
        read = cache(lambda id: self._record.findings.read(members[id].finding) or "")
        return mentioned(answer, readings(made, read))


def _agent(member: AgentState, lane: Lane, bill: Bill, observer: Observer) -> Json:
    activity, since = observer.activity(member) if member.status == "running" else (None, None)
    return {
        "id": member.id,
        "parent": member.parent,
        "depth": member.depth,
        "status": member.status,
        "cause": ". ".join(filter(None, map(member.result.get, ("cause", "detail")))),
        "reused": member.result.get("reused"),
        "started": member.started,
        "ended": member.ended,
        "activity": activity,
        "since": since,
        "cursor": lane.cursor,
        "spans": lane.spans,
        "model": lane.model,
        "turns": lane.counts["reply"],
        "clearings": lane.counts["clear"],
        "summaries": lane.counts["summary"],
        "peak": lane.peak,
        "budget": lane.budget,
        "bill": bill,
        "citations": Counter(citation["status"] for citation in _citations(member)),
    }


def _add(total: Bill, bill: Bill) -> None:
    for kind, (tokens, dollars) in bill.items():
        before = total.get(kind, (0, 0.0))
        total[kind] = before[0] + tokens, before[1] + dollars


def _citations(member: AgentState) -> list[Json]:
    return list(member.result.get("citations", ()))
