"""Finding a child run's code, from that of its family's root.

A parent may make its child's agent as it goes, so no name could find it. A process that did not see
the call replays the parent.
"""

import asyncio
from itertools import pairwise

from jitney.agents.agent import Agent
from jitney.agents.redaction import without_secrets
from jitney.errors import StoreError, UsageError
from jitney.graphs.child_runs import ChildCall
from jitney.graphs.execution import Execution
from jitney.memory_store.family import line_of
from jitney.memory_store.run.state import RunState
from jitney.orchestrator.hosting.resources import Resources
from jitney.orchestrator.options import Target


async def accept_child(
    resources: Resources, child: RunState, root: Target
) -> tuple[RunState, Target]:
    """As `Resources.accept`, given the target of the root. Raises UsageError."""
    store = resources.store
    target = root
    for parent_id, id in pairwise(line_of(child.id)):
        parent = await store.off_loop(store.get, parent_id)
        found = resources.child_targets.of(parent, target).get(id)
        target = found or await _learn(resources, parent, target, id)
    return await asyncio.to_thread(resources.accept, child, target)


async def _learn(resources: Resources, parent: RunState, code: Target, id: str) -> Target:
    cause = ""
    calls = {}
    try:
        calls = await _replayed(resources, parent, code)
    except StoreError:
        raise
    except Exception as error:
        cause = f": {type(error).__name__}: {without_secrets(str(error)).rstrip('.')}"
    resources.child_targets.of(parent, code).update({id: c.target for id, c in calls.items()})
    if id not in calls:
        raise UsageError(
            f"On this worker, {code.name} does not come to its child {id}{cause}. Give all workers "
            "the same code, and keep in steps whatever may differ between them."
        )
    return calls[id].target


async def _replayed(resources: Resources, parent: RunState, code: Target) -> dict[str, ChildCall]:
    from jitney.graphs.agent.runner import Runner
    from jitney.graphs.workflows.play import child_calls

    assert not isinstance(code, Agent)
    store = resources.store
    check = resources.checked_equipment
    equipment = await asyncio.to_thread(check, code, parent.id, parent.spec, parent.max_tokens)
    async with resources.opened(equipment, parent) as deps:
        execution = Execution(store, store.record(parent.id), parent, equipment, deps)
        return await child_calls(Runner(execution, resources.gateway), code)
