"""What happened to a run as a whole: its steps, what it waited for, and when it had no process."""

from jitney.agents.blocks import Json
from jitney.graphs.values.stored import as_json
from jitney.graphs.workflows.calls.timers import TIMER_ARGUMENTS
from jitney.memory_store.codec import digest
from jitney.memory_store.run.journals import StoredEvent
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.report.excerpts import Share, as_text


class Happenings:
    """The rows of a run's steps and waits. `add` each of its events in order, then `close`."""

    def __init__(self, record: Record, state: RunState, share: Share) -> None:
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
        self._status = ""
        self._last_time = state.created

    def add(self, event: StoredEvent) -> None:
        data = event.data
        time = event.time
        match event.kind:
            case "status":
                self._change_status(data["status"], data["reason"], time)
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
        if event.seq or event.kind == "status":
            self._last_time = time

    def close(self) -> None:
        waiting = {approval.id for approval in self._record.approvals.waiting()}
        for id, row in self._undecided.items():
            if id not in waiting:  # it was taken back, at a time that is not stored
                ends = (end for _, end in self.pauses if end and end > row["since"])
                row |= {"outcome": "withdrawn", "until": next(ends, row["since"])}
        since = self._paused_since() or self._last_time
        for key in self._record.signals.awaited():
            self._row("signal", since, key, since=since, outcome="waiting")

    def _change_status(self, status: str, reason: str | None, time: float) -> None:
        before = self._status
        self._status = status
        if status == "running" and before == "running":
            self.pauses.append([self._last_time, time])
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
        elif not start:  # a timeout whose block ended in time leaves no trace
            return
        elif start.arguments != TIMER_ARGUMENTS:
            self._row("step", time, key)
        elif has_value:
            self._row("timer", time, key, since=time, until=start.detail, outcome="ran out")
        else:
            wait = {"since": time} if start.detail == self._state.wake_at else {}
            outcome = "waiting" if wait else "set"
            self._row("timer", time, key, due=start.detail, outcome=outcome, **wait)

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
