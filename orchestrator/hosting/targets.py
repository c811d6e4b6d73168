"""Finding agents and workflows by name. Stored data only ever picks among those given."""

from collections.abc import Iterable, Mapping
from types import ModuleType

from jitney.agents.agent import DEFAULT_NAME, Agent, from_data
from jitney.errors import UsageError
from jitney.graphs.workflows.context import Workflow
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.options import Target


def by_name(sources: Iterable[object]) -> dict[str, Target]:
    """Each source is an agent, a workflow, or a module or list that holds some."""
    found: dict[str, Target] = {}
    for source in sources:
        if not isinstance(source, Agent | Workflow | ModuleType | list | tuple):
            raise UsageError(f"A worker serves agents, workflows and modules, not {source!r:.60}.")
        held = vars(source).values() if isinstance(source, ModuleType) else source
        for item in [held] if isinstance(held, Agent | Workflow) else held:
            is_named = isinstance(item, Agent | Workflow) and item.name != DEFAULT_NAME
            if is_named and found.setdefault(item.name, item) is not item:
                raise UsageError(f"Two agents or workflows are named {item.name!r}. Rename one.")
    return found


def target_of(run: RunState, targets: Mapping[str, Target]) -> Target | None:
    """An unnamed agent that holds no code is rebuilt from its settings, unless it is a child."""
    if run.name == DEFAULT_NAME:
        return None if run.parent else from_data(run.spec.agent or {})
    target = targets.get(run.name)
    return target if isinstance(target, Workflow) == run.spec.is_workflow else None
