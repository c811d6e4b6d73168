"""What happened to a run as a whole: its steps, what it waited for, and when it had no process."""

from collections.abc import Iterable, Mapping

from jitney.agents.blocks import Json
from jitney.graphs.values.stored import as_json
from jitney.graphs.workflows.calls.timers import TIMER_ARGUMENTS
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState, slug
from jitney.memory_store.run.history import Ending
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.ledger import Bill
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.report.excerpts import Share, as_text

_KINDS = (
    *("status", "step", "kept", "signal", "batch", "redo", "fork"),
    *("approval", "decision", "withdrawn"),
)


class RunEvents:
    """The events that are about a run as a whole, picked from all its events in order."""

    def __init__(self) -> None:
        self.picked: list[tuple[StoredEvent, float]] = []
        """Each with the time at which the run was last seen at work before it."""
        self.last_time = 0.0

    def add(self, event: StoredEvent) -> None:
        if event.kind in _KINDS:
            self.picked.append((event, self.last_time))
        if event.seq or event.kind in ("status", "step"):
            self.last_time = event.time


class Happenings:
    """The rows of a run's steps and waits. `bills` are by the ledger's name for each spender."""

    def __init__(
        self, record: Record, state: RunState, share: Share, bills: Mapping[str, Bill]
    ) -> None:
        self.rows: list[Json] = []
        """A row that is a wait has a `since`, and an `until` once that is known."""
        self.pauses: list[list[float | None]] = []
        """From when to when no process had the run. The last may have no end."""
        self._record = record
        self._state = state
        self._share = share
        self._starts, self._endings = record.history.read()
        self._signals = record.signals.arrivals()
        self._undecided: dict[str, Json] = {}
        self._bills = bills
        self._steps: dict[str, Json] = {}
        """The last row of each step, by the id of its key."""
        self._batches: dict[str, Json] = {}
        self._status = ""

    def take(self, events: RunEvents, agents: Iterable[AgentState]) -> None:
        """The start of an agent is a step too, but has no row, as the timeline shows it."""
        labels = {agent.task.get("label") for agent in agents}
        for event, last_time in events.picked:
            if not (event.kind == "step" and event.data["key"] in labels):
                self._add(event, last_time)
        self._close(events.last_time)
        self._add_setbacks()
        for key, since in self._record.running_steps.all().items():
            self._row("step", since, key, since=since, outcome="running")
        self.rows.sort(key=lambda row: row["time"])

    def _add(self, event: StoredEvent, last_time: float) -> None:
        data = event.data
        time = event.time
        match event.kind:
            case "status":
                self._change_status(data["status"], data["reason"], time, last_time)
            case "step":
                self._step(data["key"], time)
            case "kept":
                self._row("step", time, data["key"], outcome="kept, though its arguments changed")
            case "approval":
                self._ask(event)
            case "decision" if row := self._undecided.pop(data["id"], None):
                self._decide(row, event)
            case "signal":
                arrival = self._signals.get(digest(data["key"]))
                since = self._paused_since() or time  # when it began to wait is not stored
                wait = {"since": since, "until": time, "outcome": "received"}
                self._row("signal", since, data["key"], arrival and arrival.value, **wait)
            case "batch":
                self._batch(data, time)
            case "redo":
                self._row("run", time, f"Retried {', '.join(data['names']) or 'what had failed'}")
            case "fork":
                self._row("run", time, f"Forked from run {data['source']}")
            case "withdrawn" if row := self._undecided.pop(data["id"], None):
                row |= {"outcome": "withdrawn", "until": time}

    def _close(self, last_time: float) -> None:
        waiting = {approval.id for approval in self._record.approvals.waiting()}
        for id, row in self._undecided.items():
            if id not in waiting:  # it was taken back, at a time that is not stored
                ends = (end for _, end in self.pauses if end and end > row["since"])
                row |= {"outcome": "withdrawn", "until": next(ends, row["since"])}
        since = self._paused_since() or last_time
        for key in self._record.signals.awaited():
            self._row("signal", since, key, since=since, outcome="waiting")

    def _add_setbacks(self) -> None:
        """The steps that raised, and asyncio's timeouts that fired. They have no events."""
        keys = self._record.history.keys()
        for id, ending in self._endings.items():
            time = ending.time or self._state.updated
            if ending.outcome == "error" and ending.kind in ("step", "graph"):
                row = self._steps.get(id) or self._row("step", time, keys.get(id, "(unnamed)"))
                row |= self._share.of(_error_text(ending.detail))
                row |= {"since": row["time"], "until": time, "outcome": "failed"}
            elif ending.kind == "timer" and "limit" in (ending.detail or ()):
                since = time - ending.detail["seconds"]
                title = f"asyncio's timeout {ending.detail['limit']}"
                self._row("timer", since, title, since=since, until=time, outcome="ran out")

    def _change_status(self, status: str, reason: str | None, time: float, last: float) -> None:
        before = self._status
        self._status = status
        if status == "running" and before == "running":
            self.pauses.append([last, time])
            self._row("run", time, "Taken up again, as its process had gone")
        elif status == "running" and self._paused_since():
            self.pauses[-1][1] = time
        elif before == "running":
            self.pauses.append([time, None])
        if status in ("stopped", "failed", "cancelled"):
            self._row("run", time, reason or "", reason, outcome=status)

    def _paused_since(self) -> float | None:
        return self.pauses[-1][0] if self.pauses and self.pauses[-1][1] is None else None

    def _step(self, key: str, time: float) -> None:
        start = self._starts.get(digest(key))
        ending = self._endings.get(digest(key))
        has_value = ending is not None and ending.outcome == "value"
        if ending and has_value and ending.kind == "step":
            self._row("step", time, key, as_json(ending.detail))
        elif ending and has_value and ending.kind == "timer" and not start:  # a timeout that fired
            self._row("timer", time, key, since=time, until=ending.time, outcome="ran out")
        elif not start:  # a timeout whose block ended in time leaves no trace
            return
        elif start.arguments != TIMER_ARGUMENTS:
            result = _output_of(ending) if ending and has_value and ending.kind == "graph" else None
            earlier = self._steps.get(digest(key))
            row = self._steps[digest(key)] = self._row("step", time, key, result)
            row["bill"] = self._bills.get(f"step:{slug(key)}")
            if earlier:  # the result and the bill are those of all its attempts
                earlier |= {"text": "", "bill": None}
        elif has_value:
            self._row("timer", time, key, since=time, until=start.detail, outcome="ran out")
        else:
            wait = {"since": time} if start.detail == self._state.wake_at else {}
            outcome = "waiting" if wait else "set"
            self._row("timer", time, key, due=start.detail, outcome=outcome, **wait)

    def _batch(self, batch: Json, time: float) -> None:
        title = f"{batch['requests']:,} requests to {batch['model']}"
        if batch["stage"] == "sent":
            wait = {"since": time, "outcome": "waiting"}
            self._batches[batch["id"]] = self._row("batch", time, title, batch["id"], **wait)
        elif row := self._batches.get(batch["id"]):
            row |= {"until": time, "outcome": batch["stage"]}
        else:
            self._row("batch", time, title, outcome=batch["stage"])

    def _ask(self, event: StoredEvent) -> None:
        data = event.data
        if self.rows and (self.rows[-1]["kind"], self.rows[-1]["title"]) == (
            "step",
            data.get("key"),
        ):
            self.rows.pop()  # a workflow's approval is a step too
        kind = "question" if data.get("is_question") else "approval"
        wait = {"since": event.time, "outcome": "waiting", "agent": event.agent}
        asked = self._row(kind, event.time, data["question"], data.get("arguments"), **wait)
        asked["key"] = data.get("key")
        self._undecided[data["id"]] = asked

    def _decide(self, row: Json, event: StoredEvent) -> None:
        data = event.data
        accepted = "answered" if row["kind"] == "question" else "approved"
        row |= {"until": event.time, "outcome": accepted if data["approved"] else "rejected"}
        if (said := data["reason"] or data["edit"]) is not None:
            row["decision"] = self._share.of(as_text(said))

    def _row(
        self, kind: str, time: float, title: str, value: object = None, **more: object
    ) -> Json:
        text = self._share.of("" if value is None else as_text(value))
        self.rows.append({"kind": kind, "time": time, "title": title} | text | more)
        return self.rows[-1]


def _error_text(error: Json) -> str:
    return f"{error['types'][0].rpartition('.')[2]}: {error['text']}"


def _output_of(graph: Ending) -> object:
    from jitney.graphs.workflows.calls.graphs import output_as_json  # it imports LangGraph

    return output_as_json(graph.detail)
