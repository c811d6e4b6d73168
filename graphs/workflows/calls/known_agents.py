"""The agents of a workflow that the store has, as one pass knows them."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.graphs.agent.drafting import read_diffs
from jitney.graphs.agent.finding import Finding, finding_of, read_findings, value_of
from jitney.graphs.values.stored import stale_result
from jitney.graphs.workflows.calls.agent_tasks import AgentTask, label_of, origin_of
from jitney.graphs.workflows.history import History
from jitney.memory_store.codec import digest
from jitney.memory_store.run.agents import AgentState, fan_out_of
from jitney.memory_store.run.fan_outs import workflow_agents
from jitney.memory_store.run.history import OPENING_ARGUMENTS, Start
from jitney.memory_store.run.record import Record


class BegunTask(NamedTuple):
    """A task that has been begun: its row in the history, and its agent."""

    row: Start
    state: AgentState


class KnownAgents:
    """The states and findings of a workflow's agents. Making it reads the store, and blocks."""

    def __init__(self, record: Record, history: History) -> None:
        self._history = history
        self._files = record.findings
        self._states: dict[str, str] = {}
        """By the digest of the origin. As JSON, they take a third of the memory."""
        self._texts: dict[str, str] = {}
        self._diffs: dict[str, str] = {}
        self.drafters: dict[str, tuple[Agent, int]] = {}
        """By id, the definition and the attempts of each agent whose finding has a draft."""
        self._attempts: dict[str, int] = {}
        """By id, of the agents that have had more than one."""
        self._readers: dict[str, AgentState] = {}
        """By id, those of which a retry has noted whose work they read."""
        self._statuses: dict[str, Counter[str]] = {}
        for page in workflow_agents(record.agents):
            self.remember(record, page)
            for state in page:
                self._statuses.setdefault(state.fan_out, Counter())[state.status] += 1

    def statuses(self, key: str) -> Counter[str]:
        """How many agents of a map had each status when the pass began."""
        return self._statuses.get(fan_out_of(key), Counter())

    def find(self, task: AgentTask, agent: Agent) -> BegunTask | None:
        """None if the task is to be begun afresh."""
        row = self._history.matching_start(task.label, task.arguments)
        if not (row and (kept := self._states.get(digest(task.origin)))):
            return None
        state = AgentState(*json.loads(kept))
        if self._has_read_replaced_work(state.id):
            return None
        is_retried = row.generation < self._history.generation
        return None if is_retried and _misfits(state, agent) else BegunTask(row, state)

    def take_finding(self, key: str, name: str | None, agent: Agent) -> Finding:
        """A pass asks for each finding once, so it is not kept."""
        state = AgentState(*json.loads(self._states.pop(digest(origin_of(key, name)))))
        if (diff := self._diffs.pop(state.id, "")) or agent.draft:
            self.drafters[state.id] = (agent, state.attempts)
        try:
            _check_has_value(state, agent)
            return finding_of(self._files, state, self._texts.pop(state.id), agent.output, diff)
        except ValueError as error:
            raise stale_result(label_of(key, name), error) from error

    def remember(self, record: Record, states: Sequence[AgentState]) -> None:
        """It blocks. The briefs are left out, as the workflow's code makes them again."""
        ended = [state for state in states if state.ended]
        self._texts.update(read_findings(record, ended))
        self._diffs.update(read_diffs(record, ended))
        for state in states:
            self._states[state.origin] = json.dumps([*(vars(state) | {"task": {}}).values()])
            if state.attempts > 1:
                self._attempts[state.id] = state.attempts
            if "authors" in state.task:
                self._readers[state.id] = state
            else:
                self._readers.pop(state.id, None)

    def _has_read_replaced_work(self, id: str) -> bool:
        """As when the arguments of its author have changed since the retry."""
        if not (reader := self._readers.get(id)):
            return False
        task = reader.task
        is_each = self._history.ending("agents", task["key"], OPENING_ARGUMENTS)
        is_given = self._history.is_in_order(task["label" if is_each else "key"])
        authors = task["authors"].items()
        return not is_given and any(self._attempts.get(a, 1) > attempt for a, attempt in authors)


def _check_has_value(state: AgentState, agent: Agent) -> None:
    if agent.output and state.status == "done" and state.result.get("value") is None:
        raise ValueError("it is plain text")


def _misfits(state: AgentState, agent: Agent) -> bool:
    """Whether new code has given the agent an output type that its result does not fit."""
    try:
        _check_has_value(state, agent)
        value_of(state, agent.output)
    except ValueError:
        return True
    return False
