"""The run that another one reuses."""

from collections import defaultdict
from functools import cached_property

from jitney.agents.blocks import Json
from jitney.errors import UsageError
from jitney.graphs.execution import Execution
from jitney.log import log
from jitney.memory_store.run.agents import LEAD, AgentState, slug
from jitney.memory_store.run.state import AT_REST, RunState
from jitney.memory_store.store import Store


def check_reusable(store: Store, id: str | None, tenant: str | None) -> RunState | None:
    """Raise UsageError unless the run that `id` names, if any, is this tenant's and at rest."""
    if id is None:
        return None
    run = store.find(id)
    if run is None or run.tenant != tenant:
        raise UsageError(
            f"There is no run {id!r} to reuse in this store. `jitney runs` lists them."
        )
    if run.status not in AT_REST:
        raise UsageError(
            f"Run {id} cannot be reused yet: it is {run.status}. Let it finish, or name another."
        )
    return run


class PreviousRun:
    """The earlier run whose findings this one may reuse."""

    def __init__(self, execution: Execution, run: RunState) -> None:
        self.run = run
        self.record = execution.store.record(run.id)
        self.children: dict[str, list[AgentState]] = defaultdict(list)
        self._by_brief: dict[str, list[AgentState]] = defaultdict(list)
        for member in self.record.agents.all():
            if member.id != LEAD:
                self.children[member.parent].append(member)
                self._by_brief[member.task["brief"]].append(member)

    @classmethod
    def of(cls, execution: Execution) -> "PreviousRun | None":
        """If the earlier run has gone since, a run stops only if it named it and has not begun."""
        spec = execution.run.spec
        try:
            run = check_reusable(execution.store, spec.reuse, execution.run.tenant)
        except UsageError:
            if spec.reuses_latest or any(each.started for each in execution.record.agents.all()):
                return None
            raise
        if run and (was := run.spec.access.dir) != execution.equipment.access.dir:
            log.warning("the run to reuse had another workspace; comparing with this one", was=was)
        return cls(execution, run) if run else None

    def counterpart(self, member: AgentState) -> AgentState | None:
        """The agent that had the same brief: of several, the one with the same name."""
        same = self._by_brief.get(member.task["brief"], [])
        named = (other for other in same if other.id == member.id)
        return next(named, same[0] if len(same) == 1 else None)

    def with_brief(self, task: Json) -> Json:
        """A lead's task, with the earlier brief and agent of its name if it gives no brief."""
        if task.get("brief", "").strip():
            return task
        known = self._delegated.get(task["name"]) or self._delegated.get(slug(task["name"]))
        return known.task | {"name": task["name"]} if known else task

    @cached_property
    def _delegated(self) -> dict[str, AgentState]:
        return {member.id: member for member in self.children[LEAD]}
