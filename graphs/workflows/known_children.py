"""A workflow's child runs, as one pass knows them."""

from collections.abc import Mapping
from typing import Any

from jitney.graphs.child_runs import ChildCall
from jitney.graphs.workflows.run_values import stored_answers
from jitney.memory_store.family import child_id
from jitney.memory_store.run.history import Ending, Start
from jitney.memory_store.run.record import Record
from jitney.memory_store.run.state import RunState
from jitney.memory_store.run.summary import RunSummary
from jitney.memory_store.run.waits import Arrival


class KnownChildren:
    """The children of one run. They are read together, as each may wake it for another pass."""

    def __init__(self) -> None:
        self.calls: dict[str, ChildCall] = {}
        """Of the children that the function has come to and that have been started, by id."""
        self.seen: dict[str, RunSummary] = {}
        """How those with no ending stood at the last look."""
        self.answers: dict[str, Arrival] = {}
        """Of those that were done by then."""

    def catch_up(
        self, record: Record, starts: Mapping[str, Start], endings: Mapping[str, Ending]
    ) -> None:
        """It blocks. With no child under way, it reads nothing."""
        ids = {
            child_id(record.id, name)
            for key, start in starts.items()
            if (name := name_in(start)) and not _has_answer(endings.get(key), start)
        }
        self.seen = {run.id: run for run in record.children.all() if run.id in ids} if ids else {}
        done = {id for id, run in self.seen.items() if run.status == "done"} - self.answers.keys()
        for child in record.children.states(list(done)):
            self.answers[child.id] = Arrival(child.updated, answer_of(record, child))


def start_detail(name: str) -> dict[str, str]:
    """It holds no id, so that a fork starts a child of its own."""
    return {"child": name}


def name_in(start: Start | None) -> str | None:
    return start.detail.get("child") if start and isinstance(start.detail, dict) else None


def answer_of(parent: Record, child: RunState) -> Any:
    """A done child's answer, as its parent's history keeps it. It blocks."""
    if child.spec.is_workflow:
        return stored_answers(parent.relative(child.id), child.answer)
    return child.answer


def _has_answer(ending: Ending | None, start: Start) -> bool:
    return (
        ending is not None and ending.outcome == "value" and ending.generation >= start.generation
    )
