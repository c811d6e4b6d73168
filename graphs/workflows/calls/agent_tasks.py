"""The briefs of a workflow's agents, and what each must match in a later pass."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from jitney.agents.agent import Agent
from jitney.agents.toolboxes import can_read
from jitney.errors import UsageError
from jitney.graphs.values.fingerprints import fingerprint
from jitney.graphs.workflows.calls.agent_inputs import as_references, as_text
from jitney.graphs.workflows.calls.unfinished import OnFailure
from jitney.graphs.workflows.history import History
from jitney.memory_store.run.agents import AgentState

MAX_MAP = 100_000
"""The most briefs in one map."""
_WITH_INPUTS = "inputs:"
"""Begins a fingerprint that holds that of the inputs. Formats 1 and 2 held the inputs whole."""


@dataclass(frozen=True)
class AgentCall:
    """The request that one call of `ctx` makes. That of `ctx.each` holds no briefs."""

    key: str
    agent: Agent
    briefs: Mapping[str, str] | str
    inputs: object
    retries: int
    on_failure: OnFailure
    concurrency: int | None = None

    def __post_init__(self) -> None:
        key = self.key
        if not isinstance(self.agent, Agent):
            raise UsageError(
                f"{key!r} takes an Agent. Call a function or a workflow with ctx.step."
            )
        if self.on_failure not in ("raise", "keep"):
            raise UsageError(f"on_failure is 'raise' or 'keep', not {self.on_failure!r}.")
        if self.concurrency is not None and self.concurrency < 1:
            raise UsageError(f"The concurrency of {key!r} must be 1 or more.")
        briefs = self.briefs if isinstance(self.briefs, Mapping) else {key: self.briefs}
        if len(briefs) > MAX_MAP:
            raise UsageError(
                f"{key!r} has {len(briefs):,} briefs, and a map takes up to {MAX_MAP:,}. Use "
                "ctx.each, or give each agent several items."
            )
        for name, brief in briefs.items():
            self.check_brief(name, brief)

    def check_brief(self, name: object, brief: object) -> None:
        key = self.key
        if not isinstance(name, str):
            raise UsageError(
                f"The names in the briefs of {key!r} must be strings, not {name!r:.60}. "
                "Put str() around them."
            )
        whose = repr(key) if isinstance(self.briefs, str) else f"{name!r:.60} in {key!r}"
        if not isinstance(brief, str):
            raise UsageError(f"The brief of {whose} must be a string, not {brief!r:.60}.")
        if not brief.strip():
            raise UsageError(f"{whose} has an empty task. Say what the agent is to do.")

    @cached_property
    def references(self) -> tuple[str, dict[str, str]]:
        """The index of the inputs and their files, as they were when this was first asked for."""
        try:
            return (
                as_references(self.inputs) if can_read(self.agent) else (as_text(self.inputs), {})
            )
        except ValueError as error:
            raise UsageError(
                f"The inputs of {self.key!r} must be findings, text or JSON: {error}"
            ) from error

    def has_work(self, state: AgentState) -> bool:
        return not state.ended or (state.status == "failed" and state.attempts <= self.retries)


class AgentTask(NamedTuple):
    """One brief. `label` is the key of its own row, and `arguments` what that row must hold."""

    origin: str
    label: str
    name: str
    brief: str
    arguments: str


def tasks_of(call: AgentCall, history: History) -> list[AgentTask]:
    task = task_maker(call, history)
    if isinstance(call.briefs, str):
        return [task(None, call.briefs)]
    return [task(name, brief) for name, brief in call.briefs.items()]


def task_maker(call: AgentCall, history: History) -> Callable[[str | None, str], AgentTask]:
    """A function from a name and a brief to a task. It looks through the call's inputs once."""
    shared = None if call.inputs is None else fingerprint(call.inputs)

    def task(name: str | None, brief: str) -> AgentTask:
        label = label_of(call.key, name)
        row = history.start(label)
        if shared and (not row or row.arguments.startswith(_WITH_INPUTS)):
            arguments = _WITH_INPUTS + fingerprint([call.agent.name, brief, shared])
        else:
            arguments = fingerprint([call.agent.name, brief, call.inputs])
        arguments = history.kept_arguments(label, arguments, call.key)
        origin = origin_of(call.key, name)
        return AgentTask(origin, label, call.key if name is None else name, brief, arguments)

    return task


def label_of(key: str, name: str | None) -> str:
    return key if name is None else f"{key}[{name}]"


def origin_of(key: str, name: str | None) -> str:
    return json.dumps([key, name])
